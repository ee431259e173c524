import gc
import json
import shutil
import time
import zipfile
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import shapely
from osgeo import gdal_array
from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsPointCloudLayer,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProject,
    QgsRasterLayer,
)

from massing.engine.core.building import Building, get_heights
from massing.engine.formats.height_contest import read_submission
from massing.training.synthetic.writers import CRS, NORTH, WEST
from support.buildings import compute_metrics, create_box, read_layer
from support.scenes import extract_from_image, extract_from_point_cloud

COMMON_FIELDS = ["height", "area", "confidence", "truncated"]
STOREY_FIELDS = ["storeys", "floor_area", "volume"]
DISJOINT_EXTENT = "4,4.01,52,52.01 [EPSG:4326]"
TRUNCATED_SIZE_BYTES = 20_000


class Extractor(NamedTuple):
    algorithm: str
    input_path: Path
    specific_fields: list[str]
    extract_with_engine: Callable


@pytest.fixture(params=["imagery", "lidar"])
def extractor(request, sample_files):
    if request.param == "imagery":
        return Extractor("extractfromimagery", sample_files.image, ["height_low", "height_high"], extract_from_image)
    specific_fields = ["ground_z", "height_eave", "height_max"]
    return Extractor("extractfromlidar", sample_files.point_cloud, specific_fields, extract_from_point_cloud)


def test_output_has_documented_fields(run_algorithm, extractor):
    layer = run_algorithm(extractor.algorithm, INPUT=extractor.input_path)["OUTPUT"]
    assert (layer.fields().names(), layer.crs().authid()) == (
        COMMON_FIELDS + extractor.specific_fields + STOREY_FIELDS,
        CRS,
    )
    assert layer.featureCount() > 20


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson"])
def test_file_output_is_overwritten_and_input_directory_is_unchanged(run_algorithm, extractor, suffix, tmp_path):
    initial_files = sorted(extractor.input_path.parent.iterdir())
    output = tmp_path / f"mes bâtiments.{suffix}"
    for _ in range(2):
        run_algorithm(extractor.algorithm, INPUT=extractor.input_path, OUTPUT=output)
    expected = extractor.extract_with_engine(extractor.input_path)
    assert compute_metrics(read_layer(output), expected)["F1"] == 1
    assert sorted(extractor.input_path.parent.iterdir()) == initial_files


def test_results_load_styled_and_extruded(qgis_application, extractor):
    import processing

    processing.runAndLoadResults(
        f"massing:{extractor.algorithm}", {"INPUT": str(extractor.input_path), "OUTPUT": "TEMPORARY_OUTPUT"}
    )
    (layer,) = QgsProject.instance().mapLayers().values()
    style = layer.renderer().type(), layer.attributeAlias(0), layer.renderer3D().type()
    QgsProject.instance().clear()
    assert style == ("graduatedSymbol", "Height (m)", "vector")


def test_area_selects_unclipped_buildings(run_algorithm, extractor, create_memory_layer, tmp_path):
    area = create_box(WEST, NORTH - 256, WEST + 120, NORTH)
    run_algorithm(extractor.algorithm, INPUT=extractor.input_path, OUTPUT=tmp_path / "all.gpkg")
    run_algorithm(
        extractor.algorithm,
        INPUT=extractor.input_path,
        AREA=create_memory_layer([area]),
        OUTPUT=tmp_path / "subset.gpkg",
    )
    expected = [
        building
        for building in read_layer(tmp_path / "all.gpkg")
        if area.geometry.contains(building.geometry.point_on_surface())
    ]
    assert compute_metrics(read_layer(tmp_path / "subset.gpkg"), expected)["F1"] > 0.9


def test_disjoint_extent_is_rejected(run_algorithm, extractor):
    with pytest.raises(QgsProcessingException, match="extent"):
        run_algorithm(extractor.algorithm, INPUT=extractor.input_path, EXTENT=DISJOINT_EXTENT)


def test_cancel_and_corrupt_input_preserve_existing_output(run_algorithm, extractor, tmp_path):
    output = tmp_path / "out.gpkg"
    output.write_text("earlier")
    feedback = QgsProcessingFeedback()
    feedback.progressChanged.connect(feedback.cancel)
    assert run_algorithm(extractor.algorithm, feedback, INPUT=extractor.input_path, OUTPUT=output) == {}
    corrupt_path = tmp_path / f"bad{extractor.input_path.suffix}"
    corrupt_path.write_bytes(extractor.input_path.read_bytes()[:TRUNCATED_SIZE_BYTES])
    with pytest.raises(QgsProcessingException, match=rf"^{corrupt_path.name} [^\n]*$"):
        run_algorithm(extractor.algorithm, INPUT=corrupt_path, OUTPUT=output)
    assert (output.read_text(), sorted(tmp_path.iterdir())) == ("earlier", [corrupt_path, output])


@pytest.mark.parametrize("outcome", ["success", "cancel", "invalid_extent", "corrupt_input"])
def test_input_file_is_closed_after_any_outcome(run_algorithm, extractor, outcome, tmp_path, request):
    """An open file is locked on Windows, and crashes a script after QGIS exits."""
    request.addfinalizer(gc.enable)
    gc.disable()
    source = tmp_path / extractor.input_path.name
    source.write_bytes(
        extractor.input_path.read_bytes()[: TRUNCATED_SIZE_BYTES if outcome == "corrupt_input" else None]
    )
    feedback = QgsProcessingFeedback()
    if outcome == "cancel":
        feedback.progressChanged.connect(feedback.cancel)
    with pytest.raises(QgsProcessingException) if outcome in ("invalid_extent", "corrupt_input") else nullcontext():
        run_algorithm(
            extractor.algorithm, feedback, INPUT=source, EXTENT=DISJOINT_EXTENT if outcome == "invalid_extent" else None
        )
    # After Cancel, a worker finishes its window.
    deadline = time.monotonic() + 20
    while source in map(Path.resolve, Path("/proc/self/fd").iterdir()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_unwritable_output_error_names_the_path(run_algorithm, extractor):
    with pytest.raises(QgsProcessingException, match=r"out\.gpkg"):
        run_algorithm(extractor.algorithm, INPUT=extractor.input_path, OUTPUT=extractor.input_path / "out.gpkg")


def test_raster_output_matches_building_volume(run_algorithm, extractor, tmp_path):
    run_algorithm(
        extractor.algorithm, INPUT=extractor.input_path, OUTPUT=tmp_path / "a.gpkg", RASTER=tmp_path / "a.tif"
    )
    heights = gdal_array.LoadFile(str(tmp_path / "a.tif"))
    buildings = read_layer(tmp_path / "a.gpkg")
    volume = sum(building.height * building.geometry.area for building in buildings)
    assert (heights if heights.ndim == 2 else heights[1]).clip(0).sum() / 4 == pytest.approx(volume, rel=0.15)


def test_layer_crs_overrides_file_crs(run_algorithm, extractor):
    options = QgsPointCloudLayer.LayerOptions()
    options.skipIndexGeneration = True
    layer = (
        QgsRasterLayer(str(extractor.input_path))
        if extractor.input_path.suffix == ".tif"
        else QgsPointCloudLayer(str(extractor.input_path), "a", "pdal", options)
    )
    layer.setCrs(QgsCoordinateReferenceSystem("EPSG:32633"))
    assert run_algorithm(extractor.algorithm, INPUT=layer)["OUTPUT"].crs().authid() == "EPSG:32633"


def test_corrupt_tile_raises_and_writes_partial_output(run_algorithm, sample_files, tmp_path):
    tiles = tmp_path / "tiles"
    tiles.mkdir()
    shutil.copy(sample_files.point_cloud, tiles)
    (tiles / "bad.laz").write_bytes(b"LASF")
    (tmp_path / "out.gpkg").write_text("earlier")
    with pytest.raises(QgsProcessingException, match=r"bad\.laz is corrupt.*out\.incomplete\.gpkg"):
        run_algorithm("extractfromlidar", FOLDER=tiles, OUTPUT=tmp_path / "out.gpkg")
    assert len(read_layer(tmp_path / "out.incomplete.gpkg")) == len(extract_from_point_cloud(sample_files.point_cloud))
    assert (tmp_path / "out.gpkg").read_text() == "earlier"


def test_reference_heights_calibrate_the_scene(run_algorithm, sample_files, create_memory_layer, tmp_path):
    uncalibrated = extract_from_image(sample_files.image)
    references = [
        Building(shapely.point_on_surface(building.geometry), 2 * building.height) for building in uncalibrated[::5]
    ]
    run_algorithm(
        "extractfromimagery",
        INPUT=sample_files.image,
        KNOWN_HEIGHTS=create_memory_layer(references, geometry_type="Point"),
        OUTPUT=tmp_path / "a.gpkg",
    )
    assert np.median(get_heights(read_layer(tmp_path / "a.gpkg")) / get_heights(uncalibrated)) == pytest.approx(
        2, abs=0.25
    )


def test_directory_extraction_skips_unreadable_image(run_algorithm, sample_files, tmp_path):
    for name in "ab":
        gdal_array.SaveArray(gdal_array.LoadFile(str(sample_files.image)), str(tmp_path / f"{name}.png"), "PNG")
    (tmp_path / "c.png").write_text("no image")
    results = run_algorithm("extractfromfolder", INPUT=tmp_path, PIXEL_SIZE=0.5)
    with zipfile.ZipFile(results["OUTPUT"]) as archive:
        assert (archive.namelist(), results["FAILED_IMAGES"]) == (["a.json", "b.json"], 1)
        assert len(read_submission(json.loads(archive.read("a.json")), "a.json")) == len(
            extract_from_image(sample_files.image)
        )
