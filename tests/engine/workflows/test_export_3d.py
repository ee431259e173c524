import json
import struct
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import shapely
import trimesh
from osgeo import gdal, gdal_array
from PIL import Image

from massing.engine.core.building import Building
from massing.engine.core.crs import create_spatial_reference, reproject_geometries
from massing.engine.core.shells import reproject_solids
from massing.engine.dsm.elevation_raster import ElevationRaster
from massing.engine.imagery.raster import RasterFile
from massing.engine.reports.viewer import VIEWER_DIRECTORY
from massing.engine.runtime.errors import CanceledError, InputError, ParameterError
from massing.engine.runtime.progress import Progress
from massing.engine.workflows import export_3d
from massing.engine.workflows.export_3d import SceneOptions, export_scene
from massing.engine.workflows.scene_terrain import ImageSource
from support.node_tools import TOOLS_DIRECTORY, drive_page, install_node_packages, list_gltf_issues
from support.solids import SOLID_NAMES, create_solid

CRS = "EPSG:32631"
X, Y = 500_000, 4_000_000
MARKUP = "</script><img src=x onerror=document.title='changed'> $title \u2028 \u6771\u4eac\nusemtl a\nf 1 2 3"
# The quadrants of `open_image`: northwest, northeast, southwest and southeast.
QUADRANT_COLORS = np.array([[[200, 0, 0], [0, 200, 0]], [[0, 0, 200], [200, 0, 200]]])


def create_prism(left, bottom, right, top, height, **attributes):
    return Building(shapely.box(X + left, Y + bottom, X + right, Y + top), height, attributes)


def create_town():
    """Return buildings of every kind, and their volumes."""
    solids = [create_solid(name, (X + 40 * index, Y, 30)) for index, name in enumerate(SOLID_NAMES)]
    buildings = [Building(solid.footprint, None, {"name": MARKUP}, solid.geometry) for solid in solids]
    outlines = {
        "POLYGON((0 0,0 20,10 20,10 10,20 10,20 0,10 0,0 0))": 300,
        "POLYGON((0 0,20 0,20 20,0 20,0 0),(0 10,10 5,10 15,0 10))": 350,
        "MULTIPOLYGON(((0 0,10 0,10 10,0 10,0 0)),((10 10,20 10,20 20,10 20,10 10)))": 200,
        "POLYGON((0 0,20 20,20 0,0 20,0 0))": 200,
    }
    for index, wkt in enumerate(outlines):
        footprint = shapely.affinity.translate(shapely.from_wkt(wkt), X + 40 * index, Y + 40)
        buildings.append(Building(footprint, 10, {"ground_z": 31.5}))
    return buildings, [solid.volume for solid in solids] + [10 * area for area in outlines.values()]


def export(buildings, path, crs=CRS, warnings=None, **options):
    progress = Progress(warn=pytest.fail if warnings is None else warnings.append)
    return export_scene(buildings, crs, path, SceneOptions(**{"title": "Town", **options}), progress)


def read_gltf_json(path):
    data = path.read_bytes()
    return json.loads(data[20 : 20 + struct.unpack_from("<I", data, 12)[0]])


def load_meshes(path):
    """Return the meshes by name, in the coordinates of the CRS, by the origin that the file states."""
    scene = trimesh.load_scene(path, split_objects=True, group_material=False)
    is_gltf = path.suffix == ".glb"
    metadata = (
        read_gltf_json(path)["scenes"][0]["extras"] if is_gltf else json.loads(path.read_text().split("\n")[0][2:])
    )
    meshes = {}
    for node in scene.graph.nodes_geometry:
        transform, name = scene.graph[node]
        mesh = meshes[name] = scene.geometry[name].copy().apply_transform(transform)
        if is_gltf:
            mesh.apply_transform(trimesh.transformations.rotation_matrix(np.pi / 2, (1, 0, 0)))
        mesh.apply_translation(metadata["origin"])
    return meshes


def get_volume(mesh):
    return mesh.copy().apply_translation(-mesh.bounds[0]).volume


def write_raster(path, array, crs=CRS):
    """Write a raster that covers 200 m around (X, Y)."""
    dataset = gdal_array.OpenArray(array)
    dataset.SetGeoTransform((X - 100, 200 / array.shape[-1], 0, Y + 100, 0, -200 / array.shape[-2]))
    dataset.SetProjection(create_spatial_reference(CRS).ExportToWkt())
    gdal.Warp(str(path), dataset, dstSRS=crs, resampleAlg="bilinear")
    return str(path)


def open_dtm(directory, crs=CRS):
    """The elevation is 100 m at (X, Y), and rises by 0.1 to the east and by 0.05 to the north."""
    rows, columns = np.mgrid[:200, :200] - 99.5
    return ElevationRaster.open(write_raster(directory / "dtm.tif", 100 + 0.1 * columns - 0.05 * rows, crs), None, 1)


def open_image(directory, crs=CRS, dtype=np.uint8):
    pixels = np.kron(QUADRANT_COLORS.transpose(2, 0, 1), np.ones((200, 200)))
    pixels += np.random.default_rng(0).integers(0, 10, pixels.shape)
    raster = RasterFile(
        write_raster(directory / "image.tif", (pixels * np.dtype(dtype).itemsize ** 4).astype(dtype), crs)
    )
    return ImageSource(raster.grid.crs, lambda *_: raster)


@pytest.mark.parametrize("suffix", [".glb", ".obj"])
@pytest.mark.parametrize("crs", [CRS, "EPSG:4326", "EPSG:3857", "+proj=utm +zone=31 +datum=WGS84 +units=us-ft"])
def test_each_building_is_a_closed_mesh_with_its_volume_and_position(suffix, crs, tmp_path, monkeypatch):
    # The batches are all solids, mixed, and all prisms.
    monkeypatch.setattr(export_3d, "MESH_BATCH_SIZE", 3)
    buildings, volumes = create_town()
    reprojected = [
        replace(
            building,
            geometry=reproject_geometries(building.geometry, CRS, crs),
            solid=reproject_solids(np.array([building.solid]), CRS, crs)[0],
        )
        for building in buildings
    ]
    path = tmp_path / f"town{suffix}"
    assert export(reprojected, path, crs).crs == CRS
    meshes = load_meshes(path)
    assert len(meshes) == len(buildings)
    for number, (building, volume) in enumerate(zip(buildings, volumes, strict=True), start=1):
        mesh = meshes[f"building-{number}"]
        assert mesh.is_watertight
        assert mesh.is_winding_consistent
        assert get_volume(mesh) == pytest.approx(volume, rel=0.003)
        assert mesh.bounds[:, :2].ravel() == pytest.approx(building.geometry.bounds, abs=0.01)
        assert mesh.bounds[0, 2] == pytest.approx(30 if building.solid else 31.5, abs=0.001)


def test_glb_passes_khronos_validator_and_keeps_attributes(tmp_path):
    buildings, _ = create_town()
    path = tmp_path / "town.glb"
    export(buildings, path, warnings=[], dtm=open_dtm(tmp_path), image=open_image(tmp_path))
    nodes = read_gltf_json(path)["nodes"]
    assert nodes[0]["extras"] == {"name": MARKUP}
    assert nodes[-2]["extras"] == {"ground_z": 31.5, "height": 10}
    assert list_gltf_issues(path) == []


def test_obj_comments_hold_attributes(tmp_path):
    path = tmp_path / "town.obj"
    export([create_prism(0, 0, 10, 10, 5, name=MARKUP)], path)
    lines = path.read_text().splitlines()
    assert json.loads(lines[lines.index("o building-1") + 1][2:]) == {"name": MARKUP, "height": 5}


@pytest.mark.parametrize("crs", [None, 'LOCAL_CS["site",UNIT["foot",0.3048]]'])
def test_local_coordinates_in_feet_are_scaled_to_meters(crs, tmp_path):
    path = tmp_path / "town.glb"
    export([Building(shapely.box(100, 0, 200, 100), 5)], path, crs, unit=None if crs else 0.3048)
    assert load_meshes(path)["building-1"].bounds.ravel() == pytest.approx([30.48, 0, 0, 60.96, 30.48, 5], abs=1e-3)


def test_buildings_without_volume_are_omitted_with_a_warning(tmp_path):
    buildings = [create_prism(0, 0, 9, 9, None), Building(shapely.Polygon(), 5), create_prism(0, 20, 9, 29, 0)]
    with pytest.raises(InputError, match="height above zero"):
        export(buildings, tmp_path / "a.glb")
    with pytest.raises(InputError, match="no polygons"):
        export([], tmp_path / "a.glb")
    assert not list(tmp_path.iterdir())
    warnings = []
    assert export([*buildings, create_prism(20, 0, 29, 9, 4)], tmp_path / "a.glb", warnings=warnings).names == [
        "building-4"
    ]
    assert warnings[0].startswith("3 of 4 buildings are omitted")


@pytest.mark.parametrize("suffix", [".glb", ".obj"])
@pytest.mark.parametrize("dtm_crs", [CRS, "EPSG:4326"])
def test_buildings_stand_on_dtm(suffix, dtm_crs, tmp_path):
    path = tmp_path / f"town{suffix}"
    buildings = [create_prism(-50, -50, -30, -30, 8), create_prism(30, 10, 50, 30, 8, ground_z=104.5)]
    export(buildings, path, dtm=open_dtm(tmp_path, dtm_crs))
    meshes = load_meshes(path)
    assert meshes["building-1"].bounds[:, 2] == pytest.approx([94, 102], abs=0.02)
    assert meshes["building-2"].bounds[:, 2] == pytest.approx([104.5, 112.5], abs=0.001)
    x, y, z = meshes["terrain"].vertices.T
    assert z == pytest.approx(100 + 0.1 * (x - X) + 0.05 * (y - Y), abs=0.02)
    assert (meshes["terrain"].face_normals[:, 2] > 0.9).all()


def test_buildings_in_another_vertical_datum_are_moved_onto_dtm(tmp_path):
    warnings = []
    path = tmp_path / "town.glb"
    export([create_prism(-5, -5, 5, 5, 8, ground_z=55)], path, warnings=warnings, dtm=open_dtm(tmp_path))
    assert load_meshes(path)["building-1"].bounds[:, 2] == pytest.approx([100, 108], abs=0.01)
    assert "+45.0 m" in warnings[0]


@pytest.mark.parametrize(("image_crs", "dtype"), [(CRS, np.uint8), ("EPSG:4326", np.uint8), ("EPSG:3857", np.uint16)])
def test_texture_is_aligned_with_terrain(image_crs, dtype, tmp_path):
    path = tmp_path / "town.glb"
    buildings = [create_prism(-60, -20, -50, -10, 8), create_prism(10, 50, 20, 60, 8)]
    export(buildings, path, dtm=open_dtm(tmp_path), image=open_image(tmp_path, image_crs, dtype))
    terrain = load_meshes(path)["terrain"]
    colors = trimesh.visual.uv_to_color(terrain.visual.uv.clip(0.001, 0.999), terrain.visual.material.baseColorTexture)
    offsets = terrain.vertices[:, :2] - (X, Y)
    is_interior = (np.abs(offsets) > 1.5).all(axis=1)
    expected = QUADRANT_COLORS[(offsets[:, 1] < 0).astype(int), (offsets[:, 0] > 0).astype(int)]
    assert ((colors[:, :3] > 128) == (expected > 128))[is_interior].all()


@pytest.mark.parametrize(("option", "open_raster"), [("dtm", open_dtm), ("image", open_image)])
def test_raster_must_cover_buildings(option, open_raster, tmp_path):
    options = {option: open_raster(tmp_path)}
    outside = create_prism(900, 0, 910, 10, 5)
    with pytest.raises(InputError, match=f"{option.upper()}=.* has no data under the buildings"):
        export([outside], tmp_path / "a.html", **options)
    warnings = []
    export([outside, create_prism(0, 0, 10, 10, 5)], tmp_path / "a.html", warnings=warnings, **options)
    assert warnings == [f"1 of 2 buildings lie outside {option.upper()}={option}.tif."]


def test_unsupported_output_is_rejected(tmp_path):
    with pytest.raises(ParameterError, match=r"a\.txt must end in one of \.glb"):
        export([create_prism(0, 0, 9, 9, 5)], tmp_path / "a.txt")
    with pytest.raises(ParameterError, match="cannot embed IMAGE"):
        export([create_prism(0, 0, 9, 9, 5)], tmp_path / "a.obj", image=open_image(tmp_path))


@pytest.mark.parametrize("suffix", [".glb", ".obj", ".html"])
def test_cancellation_during_write_leaves_no_file(suffix, tmp_path):
    fractions = [0]
    progress = Progress(fractions.append, lambda: fractions[-1] > 0.75)
    with pytest.raises(CanceledError):
        export_scene(create_town()[0], CRS, tmp_path / f"a{suffix}", SceneOptions(title="Town"), progress)
    assert not list(tmp_path.iterdir())


def test_page_supports_selection_orbit_and_zoom(tmp_path):
    path = tmp_path / "town.html"
    tower = create_prism(-12, -12, 12, 12, 30, **{MARKUP: MARKUP, "id": 2**62 + 1, "note": None})
    buildings = [create_prism(-50, -50, -40, -40, 3), tower, create_prism(40, 40, 50, 50, 3)]
    export(buildings, path, title=MARKUP, dtm=open_dtm(tmp_path), image=open_image(tmp_path))
    loaded, _, selected, _, _, _, orbited, aligned, deselected, _ = drive_page(
        path,
        ("screenshot", tmp_path / "loaded.png"),
        ("click", 450, 300),
        ("screenshot", tmp_path / "selected.png"),
        ("scroll", 450, 300, 600),
        ("screenshot", tmp_path / "zoomed.png"),
        ("drag", 300, 450, 450, 450),
        ("press", "#north"),
        ("click", 200, 560),
        ("screenshot", tmp_path / "north.png"),
    )
    assert (loaded["title"], loaded["status"], loaded["selection"]) == (MARKUP, "3 buildings", None)
    assert loaded["legend"] == ["25 to 50 m", "0 to 4 m"]
    assert selected["selection"] == orbited["selection"] == "building-2"
    assert selected["attributes"] == {MARKUP: MARKUP, "id": str(2**62 + 1), "note": "\u2013", "Height (m)": "30"}
    # A drag to the right by a quarter of the page's height turns the scene counterclockwise by 90 degrees.
    assert orbited["northArrowDegrees"] == pytest.approx(loaded["northArrowDegrees"] - 90, abs=0.2)
    assert aligned["northArrowDegrees"] == 0
    assert deselected["selection"] is None

    def find_pixels(name, color):
        pixels = np.array(Image.open(tmp_path / name).convert("RGB"), float)
        cosines = pixels @ color / np.linalg.norm(color) / np.maximum(np.linalg.norm(pixels, axis=2), 1)
        return np.argwhere(cosines > 0.995)

    before, selected_count, zoomed_count = (
        len(find_pixels(f"{name}.png", np.array([0x1E, 0x88, 0xE5]))) for name in ("loaded", "selected", "zoomed")
    )
    assert before < 200
    assert 2000 < zoomed_count < 0.7 * selected_count
    centers = np.array([[find_pixels("north.png", color + 5).mean(axis=0) for color in row] for row in QUADRANT_COLORS])
    assert (centers[0, :, 0] < centers[1, :, 0]).all()
    assert (centers[:, 0, 1] < centers[:, 1, 1]).all()


def test_north_angle_includes_meridian_convergence(tmp_path):
    # 3 degrees east of the central meridian at 60 degrees north, true north is 3 sin(60) degrees west of grid north.
    footprint = reproject_geometries(shapely.box(6, 60, 6.0002, 60.0001), "EPSG:4326", CRS)
    assert export([Building(footprint, 5)], tmp_path / "a.html").north_angle_degrees == pytest.approx(-2.598, abs=0.01)


def test_bundled_library_matches_its_build(tmp_path):
    install_node_packages()
    command = json.loads((TOOLS_DIRECTORY / "package.json").read_text())["scripts"]["build"]
    command = command.replace("../../resources/viewer", str(tmp_path))
    subprocess.run(["npm", "exec", "--call", command], cwd=TOOLS_DIRECTORY, check=True)
    assert len(list(tmp_path.iterdir())) == 2
    for path in tmp_path.iterdir():
        assert path.read_text() == (VIEWER_DIRECTORY / path.name).read_text()
    assert (tmp_path / "three.min.js").stat().st_size < 1_000_000
