"""The same scene gives the same buildings in every file format, CRS, unit and tiling."""

import json
import struct
import subprocess

import laspy
import numpy as np
import pyproj
import pytest
import shapely
from laspy.vlrs import VLR
from laspy.vlrs.vlrlist import VLRList

from massing.engine.core.building import get_geometries, replace_geometries
from massing.engine.core.crs import is_same_crs, reproject_geometries
from massing.engine.elevation.resolution import CELL_SIZE_M
from massing.engine.formats.geojson import read_geojson
from massing.engine.lidar.dataset import MIN_POINTS_PER_M2, PointCloudDataset, PointCloudOptions
from massing.engine.lidar.detector import LidarDetector
from massing.engine.pipeline.extraction import extract_buildings
from massing.engine.runtime.errors import InputError
from massing.engine.runtime.progress import Progress
from massing.training.synthetic.landscape import LANDSCAPE_CELL_SIZE_M
from massing.training.synthetic.lidar_scan import simulate_scan
from massing.training.synthetic.writers import CRS, NORTH, WEST, write_point_cloud
from support.buildings import compute_metrics
from support.scenes import create_building_spec, create_landscape, extract_from_point_cloud, load_model

US_FOOT_M = 1200 / 3937
US_FOOT_CRS = "+proj=utm +zone=31 +datum=WGS84 +units=us-ft +type=crs"


@pytest.fixture(scope="module")
def expected_buildings(sample_files):
    return extract_from_point_cloud(sample_files.point_cloud)


@pytest.fixture
def las(sample_files):
    return laspy.read(sample_files.point_cloud)


def write_reprojected(las, path, crs=CRS, z_unit=1.0, declare_crs=True, geo_keys=None):
    """Write `las` in `crs` and `z_unit`: as LAS 1.2 with `geo_keys` if they are given, else as LAS 1.4."""
    transformer = pyproj.Transformer.from_crs(CRS, pyproj.CRS(crs).to_2d(), always_xy=True)
    x, y = transformer.transform(np.array(las.x), np.array(las.y))
    if geo_keys:
        header = laspy.LasHeader(point_format=1, version="1.2")
        entries = [(1, 1, 0, len(geo_keys)), *((key, 0, 1, value) for key, value in geo_keys.items())]
        directory = b"".join(struct.pack("<4H", *entry) for entry in entries)
        header.vlrs.append(VLR("LASF_Projection", 34735, "", directory))
    else:
        header = laspy.LasHeader(point_format=6, version="1.4")
        if declare_crs:
            header.add_crs(pyproj.CRS(crs))
    xy_scale = 1e-8 if pyproj.CRS(crs).is_geographic else 1e-3
    header.scales = (xy_scale, xy_scale, 1e-3)
    header.offsets = (x[0], y[0], 0)
    reprojected = laspy.LasData(header)
    reprojected.x, reprojected.y, reprojected.z = x, y, np.array(las.z) / z_unit
    for name in ("return_number", "number_of_returns", "classification"):
        reprojected[name] = np.array(las[name])
    reprojected.write(path)
    return path


def assert_same_buildings(buildings, expected_buildings, crs=CRS):
    metrics = compute_metrics(
        replace_geometries(buildings, reproject_geometries(get_geometries(buildings), crs, CRS)), expected_buildings
    )
    assert metrics["F1"] > 0.94
    assert metrics["JACCARD"] > 0.93
    assert metrics["HEIGHT_MAE"] < 0.15
    assert sum(building.attributes["area"] for building in buildings) == pytest.approx(
        sum(building.attributes["area"] for building in expected_buildings), rel=0.03
    )


@pytest.mark.parametrize(
    ("crs", "z_unit"),
    [(US_FOOT_CRS, US_FOOT_M), ("EPSG:32631+6360", US_FOOT_M), ("EPSG:4326+5703", 1), ("EPSG:3857", 1)],
)
def test_units_are_read_from_wkt(crs, z_unit, las, expected_buildings, tmp_path):
    assert_same_buildings(
        extract_from_point_cloud(write_reprojected(las, tmp_path / "a.las", crs, z_unit)), expected_buildings, crs
    )


def test_z_unit_is_read_from_geotiff_keys(las, expected_buildings, tmp_path):
    assert_same_buildings(
        extract_from_point_cloud(
            write_reprojected(las, tmp_path / "a.las", z_unit=US_FOOT_M, geo_keys={1024: 1, 3072: 32631, 4099: 9003})
        ),
        expected_buildings,
    )


def test_unknown_unit_raises_unless_unit_or_crs_is_given(las, expected_buildings, tmp_path):
    path = write_reprojected(las, tmp_path / "a.las", US_FOOT_CRS, US_FOOT_M, declare_crs=False)
    for ambiguous_path in (path, write_reprojected(las, tmp_path / "b.las", "EPSG:4326")):
        with pytest.raises(InputError, match="metres or feet"):
            extract_from_point_cloud(ambiguous_path)
    assert_same_buildings(extract_from_point_cloud(path, unit=US_FOOT_M), expected_buildings, US_FOOT_CRS)
    assert_same_buildings(extract_from_point_cloud(path, crs=US_FOOT_CRS), expected_buildings, US_FOOT_CRS)


def test_missing_return_numbers_are_accepted(las, expected_buildings, tmp_path):
    las.return_number[:], las.number_of_returns[:] = 0, 0
    las.write(tmp_path / "a.las")
    assert compute_metrics(extract_from_point_cloud(tmp_path / "a.las"), expected_buildings)["JACCARD"] > 0.9


@pytest.mark.parametrize("has_ground_class", [False, True])
def test_height_normalized_cloud_has_zero_ground_and_true_heights(has_ground_class, tmp_path):
    houses = [create_building_spec(15, 15, 35, 27, 6), create_building_spec(55, 50, 75, 70, 12)]
    landscape = create_landscape(houses, steepness=0.2)
    points = simulate_scan(landscape, 6, np.random.default_rng(0))
    terrain = landscape.terrain[
        (points.y / LANDSCAPE_CELL_SIZE_M).astype(int), (points.x / LANDSCAPE_CELL_SIZE_M).astype(int)
    ]
    assert np.ptp(terrain) > 3
    # Normalization subtracts the terrain under each point, which tilts flat roofs: level them again.
    is_roof = points.classes == 6
    heights = np.where(is_roof, np.where(points.x < 45, 6, 12), points.z - terrain)
    write_point_cloud(points._replace(z=heights), tmp_path / "a.las", has_ground_class)
    buildings = extract_from_point_cloud(tmp_path / "a.las")
    assert sorted(building.height for building in buildings) == pytest.approx([6, 12], abs=0.2)
    assert [building.attributes["ground_z"] for building in buildings] == pytest.approx([0, 0], abs=0.2)


def test_withheld_and_noise_points_are_excluded_and_overlap_is_kept(las, expected_buildings, tmp_path):
    point_count = len(las)
    las = las[np.r_[:point_count, :point_count]]
    las.Z[point_count:] += 3000
    # Group 0 is the original points. Their raised duplicates are withheld (1), low noise (2) or high noise (3).
    group = np.r_[np.zeros(point_count, int), 1 + np.arange(point_count) % 3]
    las.withheld = group == 1
    las.overlap = group == 0
    las.classification = np.array([1, 1, 7, 18], np.uint8)[group]
    las.write(tmp_path / "a.las")
    assert_same_buildings(extract_from_point_cloud(tmp_path / "a.las"), expected_buildings)


def test_partial_building_class_keeps_unclassified_buildings(las, expected_buildings, sample_files, tmp_path):
    roofs = shapely.union_all(get_geometries(read_geojson(sample_files.ground_truth)[0]))
    las.classification[shapely.contains_xy(roofs, las.x, las.y) & (las.x < WEST + 100)] = 6
    las.write(tmp_path / "a.las")
    assert compute_metrics(extract_from_point_cloud(tmp_path / "a.las"), expected_buildings)["F1"] > 0.94


@pytest.mark.parametrize("use_vpc", [False, True])
def test_tiled_files_match_single_file(use_vpc, las, expected_buildings, tmp_path):
    quadrant = (las.x > WEST + 125) + 2 * (las.y > NORTH - 150)
    for index in range(4):
        las[quadrant == index].write(tmp_path / f"{index}.laz")
    items = [{"assets": {"data": {"href": f"./{index}.laz"}}} for index in range(4)]
    (tmp_path / "all.vpc").write_text(json.dumps({"features": items}))
    buildings = extract_from_point_cloud(tmp_path / "all.vpc" if use_vpc else tmp_path)
    assert compute_metrics(buildings, expected_buildings)["JACCARD"] > 0.999
    assert len(buildings) == len(expected_buildings)


def test_buildings_are_merged_across_tile_boundaries(las, expected_buildings, tmp_path):
    x_offset = 512 - WEST % 512 + 400
    copies = las[np.r_[: len(las), : len(las)]]
    copies.X[len(las) :] += round(100 * x_offset)
    copies.Y[len(las) :] -= 30000
    copies.write(tmp_path / "a.las")
    buildings = [
        building
        for building in extract_from_point_cloud(tmp_path / "a.las")
        if building.geometry.bounds[0] > WEST + x_offset - 5
    ]
    assert_same_buildings(
        replace_geometries(
            buildings, shapely.transform(get_geometries(buildings), lambda xy: xy - np.array([x_offset, -300]))
        ),
        expected_buildings,
    )


def test_outlier_1000_km_away_adds_no_empty_tiles(las, expected_buildings, tmp_path):
    las.X[500] += 100_000_000
    las.Y[500] -= 100_000_000
    las.write(tmp_path / "a.las")
    detector = LidarDetector.open(PointCloudDataset.open(tmp_path / "a.las"), load_model("lidar"))
    assert len(detector.list_tiles()) < 6
    assert_same_buildings(list(extract_buildings(detector)), expected_buildings)


def test_buildings_crossing_the_extent_are_marked_truncated(sample_files, expected_buildings):
    point_cloud = PointCloudDataset.open(sample_files.point_cloud)
    edge = expected_buildings[0].geometry.centroid.x
    point_cloud = point_cloud.crop((WEST, NORTH - 256, edge, NORTH))
    buildings = list(extract_buildings(LidarDetector.open(point_cloud, load_model("lidar"))))
    assert {building.attributes["truncated"] for building in buildings if building.geometry.bounds[2] > edge - 0.3} == {
        True
    }
    assert not any(building.attributes["truncated"] for building in buildings if building.geometry.bounds[2] < edge - 3)


@pytest.mark.parametrize("size_fraction", [0, 0.0001, 0.5, 0.99])
def test_truncated_laz_error_names_the_file(size_fraction, sample_files, tmp_path):
    content = sample_files.point_cloud.read_bytes()
    (tmp_path / "truncated.laz").write_bytes(content[: int(size_fraction * len(content))])
    with pytest.raises(InputError, match=r"^truncated\.laz "):
        extract_from_point_cloud(tmp_path / "truncated.laz")


def test_public_files_are_decoded_and_dense_ones_are_extracted(data_directory):
    root = data_directory / "formats/points"
    paths = [path for path in root.rglob("*") if path.suffix in (".las", ".laz") or path.name == "ept.json"]
    extracted_count = 0
    for path in paths:
        if path.name == "no-points.las":
            with pytest.raises(InputError, match=r"no-points\.las has no points"):
                PointCloudDataset.open(path)
            continue
        point_cloud = PointCloudDataset.open(path, PointCloudOptions(unit=1.0))
        sources = [laspy.read(file.path) for file in point_cloud.files]
        expected_count = sum(
            np.sum(~np.isin(source.classification, (7, 18)) & (np.asarray(source.withheld) == 0)) for source in sources
        )
        store = point_cloud.read_points().store
        assert store.point_count == expected_count, path
        if store.point_count and store.point_count / (store.window.size * CELL_SIZE_M**2) >= MIN_POINTS_PER_M2:
            extract_from_point_cloud(path, unit=1.0)
            extracted_count += 1
    assert extracted_count >= 10


@pytest.mark.parametrize(("suffix", "is_extended"), [("las", False), ("laz", False), ("laz", True)])
def test_vlr_user_id_that_is_not_utf8_is_read(suffix, is_extended, las, expected_buildings, tmp_path):
    path = tmp_path / f"a.{suffix}"
    record = VLR("VendorXX", 1, "", b"payload")
    if is_extended:
        las.evlrs = VLRList([record])
    else:
        las.vlrs.insert(0, record)
    las.write(path)
    path.write_bytes(path.read_bytes().replace(b"VendorXX", b"Vendor\xdf\xff"))
    assert_same_buildings(extract_from_point_cloud(path), expected_buildings)


@pytest.mark.parametrize(
    ("srs", "z_unit"),
    [
        ({"authority": "EPSG", "horizontal": "32631"}, 1),
        ({"authority": "EPSG", "horizontal": "32631", "vertical": "6360"}, US_FOOT_M),
        ({"wkt": pyproj.CRS(CRS).to_wkt()}, 1),
    ],
)
def test_ept_crs_is_read_from_metadata(srs, z_unit, las, expected_buildings, tmp_path):
    (tmp_path / "ept-data").mkdir()
    write_reprojected(las, tmp_path / "ept-data/0-0-0-0.laz", z_unit=z_unit, declare_crs=False)
    (tmp_path / "ept.json").write_text(json.dumps({"srs": srs}))
    assert is_same_crs(PointCloudDataset.open(tmp_path).crs, CRS)
    assert_same_buildings(extract_from_point_cloud(tmp_path / "ept.json"), expected_buildings)


@pytest.mark.parametrize(
    ("crs", "unit", "warning_count"), [(CRS, None, 1), (CRS, US_FOOT_M, 0), ("EPSG:32631+6360", None, 0)]
)
def test_assumed_z_unit_logs_a_warning(crs, unit, warning_count, las, tmp_path):
    warnings = []
    point_cloud = PointCloudDataset.open(
        write_reprojected(las, tmp_path / "a.las", crs, US_FOOT_M), PointCloudOptions(unit=unit)
    )
    LidarDetector.open(point_cloud, load_model("lidar"), progress=Progress(warn=warnings.append))
    assert sum("assumed" in warning and "UNIT" in warning for warning in warnings) == warning_count


def test_real_tiles_without_buildings_give_empty_results(data_directory):
    assert [
        extract_from_point_cloud(path, ignore_classes=True) for path in data_directory.glob("lidar/check/empty-*.laz")
    ] == [[], []]


def test_copc_with_an_extent_decodes_only_part_of_the_file(sample_files, expected_buildings, tmp_path):
    path = tmp_path / "a.copc.laz"
    strip = (WEST, NORTH - 256, WEST + 60, NORTH)
    subprocess.run(["pdal", "translate", sample_files.point_cloud, path, "--writers.copc.forward=all"], check=True)
    assert_same_buildings(extract_from_point_cloud(path), expected_buildings)
    (file,) = PointCloudDataset.open(path).files
    assert sum(map(len, file.read_chunks(strip))) < file.point_count / 3
