import numpy as np
import pytest
import shapely
import trimesh
from osgeo import gdal_array
from qgis.core import QgsProcessingException

from massing.engine.core.building import Building
from massing.training.synthetic.writers import NORTH, WEST, create_grid
from support.buildings import create_box, read_layer
from support.node_tools import drive_page, list_gltf_issues
from support.solids import SOLID_NAMES, create_solid


def get_volumes(path):
    meshes = trimesh.load_scene(path, split_objects=True, group_material=False).geometry
    return {name: mesh.volume for name, mesh in meshes.items()}


@pytest.mark.parametrize("suffix", [".glb", ".obj"])
def test_solids_and_footprints_keep_their_volumes(suffix, run_algorithm, create_memory_layer, tmp_path):
    solids = [create_solid(name) for name in SOLID_NAMES]
    draped_footprint = shapely.force_3d(shapely.multipolygons([solids[0].footprint]), 30)
    buildings = [
        *(Building(solid.geometry, 99.0) for solid in solids),
        Building(None, 5),
        Building(draped_footprint, 4),
    ]
    layer = create_memory_layer(buildings, geometry_type="MultiPolygonZ")
    path = tmp_path / f"town{suffix}"
    run_algorithm("export3d", INPUT=layer, OUTPUT=path)
    expected = {f"building-{number}": solid.volume for number, solid in enumerate(solids, start=1)}
    assert get_volumes(path) == pytest.approx(expected | {"building-7": 800}, rel=1e-3)


def test_height_field_sets_extrusion(run_algorithm, create_memory_layer, tmp_path):
    layer = create_memory_layer([create_box(WEST, NORTH, WEST + 10, NORTH + 10, 5, ridge="12 m")])
    run_algorithm("export3d", INPUT=layer, HEIGHT_FIELD="ridge", OUTPUT=tmp_path / "a.glb")
    assert get_volumes(tmp_path / "a.glb") == pytest.approx({"building-1": 1200})


def test_dtm_in_feet_and_image_form_terrain(run_algorithm, sample_files, tmp_path):
    dtm = gdal_array.SaveArray(np.full((256, 256), 100, np.float32), str(tmp_path / "dtm.tif"))
    dtm.SetGeoTransform(create_grid(256).transform)
    del dtm
    path = tmp_path / "a.glb"
    parameters = {"INPUT": sample_files.ground_truth, "IMAGE": sample_files.image, "DTM": tmp_path / "dtm.tif"}
    with pytest.raises(QgsProcessingException, match="set UNIT"):
        run_algorithm("export3d", **parameters, OUTPUT=path)
    run_algorithm("export3d", **parameters, UNIT=2, OUTPUT=path)
    scene = trimesh.load_scene(path)
    # The origin is the whole meter below 100 feet.
    assert scene.bounds[0, 1] == pytest.approx(0.48, abs=0.001)
    assert min(scene.geometry["terrain"].visual.material.baseColorTexture.size) > 400
    assert list_gltf_issues(path) == []


def test_default_output_is_a_page_that_opens(run_algorithm, sample_files):
    (state,) = drive_page(run_algorithm("export3d", INPUT=sample_files.ground_truth)["OUTPUT"])
    assert state["status"] == f"{len(read_layer(sample_files.ground_truth))} buildings"


@pytest.mark.parametrize(("name", "height", "message"), [("a.gltf", 5, r"\.glb"), ("a.glb", None, "HEIGHT_FIELD")])
def test_invalid_request_writes_nothing(name, height, message, run_algorithm, create_memory_layer, tmp_path):
    layer = create_memory_layer([create_box(WEST, NORTH, WEST + 10, NORTH + 10, height)])
    with pytest.raises(QgsProcessingException, match=message):
        run_algorithm("export3d", INPUT=layer, OUTPUT=tmp_path / name)
    assert not list(tmp_path.iterdir())
