"""Outputs never destroy data: target checks, containers, full disks, locks and cancellation."""

import json
import os
import resource
import shutil
import signal
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from osgeo import gdal, ogr
from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsExpressionContext,
    QgsProcessingException,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingFeedback,
    QgsProcessingOutputLayerDefinition,
    QgsProject,
    QgsProperty,
    QgsRasterLayer,
    QgsRemappingSinkDefinition,
    QgsVectorLayer,
)

from massing.engine.core.building import Building
from massing.engine.core.grid import Window
from massing.engine.formats.geotiff import open_geotiff_writer
from massing.engine.runtime.errors import MassingError
from massing.training.synthetic.writers import CRS, NORTH, WEST, create_grid
from support.buildings import create_box

pytestmark = pytest.mark.usefixtures("qgis_application")
VECTOR_SUFFIXES = ["gpkg", "shp", "geojson", "json", "fgb", "kml", "sqlite", "parquet", "xlsx", "ods", "csv", "gml"]
VECTOR_SUFFIXES += ["tab", "gdb", "geojsonl"]
CONTAINER_DRIVERS = {"gpkg": "GPKG", "sqlite": "SQLite", "gdb": "OpenFileGDB"}


def read_tree(directory):
    return {path.relative_to(directory): path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def count_features(path):
    dataset = ogr.Open(str(path))
    return {layer.GetName(): sum(1 for _ in layer) for layer in dataset}


def write_container(path, source, layer_names):
    for name in layer_names:
        options = {"accessMode": "update"} if path.exists() else {"format": CONTAINER_DRIVERS[path.suffix[1:]]}
        gdal.VectorTranslate(str(path), str(source), layerName=name, **options)
    return path


def format_layer_destination(path, layer_name):
    return f"ogr:dbname='{path}' table=\"{layer_name}\" (geom)"


@contextmanager
def limit_file_size(max_bytes):
    """Emulate a full disk."""
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.fixture
def build_layer(create_memory_layer):
    def build(count, crs=CRS):
        corners = [(WEST + 20.37 * (index % 50), NORTH - 20.11 * (index // 50)) for index in range(count)]
        return create_memory_layer([Building(create_box(x, y, x + 10, y + 10).geometry, 7.0) for x, y in corners], crs)

    return build


@pytest.fixture
def project():
    yield QgsProject.instance()
    QgsProject.instance().clear()


@pytest.fixture
def assert_rejected(run_algorithm, tmp_path):
    """The run fails before it reports any progress, and no file changes."""

    def check(message, algorithm, **parameters):
        before = read_tree(tmp_path)
        feedback = QgsProcessingFeedback()
        with pytest.raises(QgsProcessingException, match=message):
            run_algorithm(algorithm, feedback, **parameters)
        assert feedback.progress() == 0
        assert read_tree(tmp_path) == before

    return check


@pytest.fixture
def locked_paths(monkeypatch):
    """Emulate Windows, where an open file can be neither renamed nor replaced."""
    paths = set()
    replace = os.replace

    def replace_unless_locked(source, destination):
        if paths & {Path(source), Path(destination)}:
            raise PermissionError(13, "The process cannot access the file because it is being used by another process")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", replace_unless_locked)
    monkeypatch.setattr(os, "rename", replace_unless_locked)
    return paths


def test_output_on_input_raster_is_rejected(assert_rejected, sample_files, tmp_path):
    image = tmp_path / "ortho.gpkg"
    gdal.Translate(str(image), str(sample_files.image))
    assert_rejected(r"is an input too \(INPUT\)", "extractfromimagery", INPUT=image, OUTPUT=image)
    destination = format_layer_destination(image, "ortho")
    assert_rejected("would be lost", "extractfromimagery", INPUT=image, OUTPUT=destination)


@pytest.mark.parametrize("form", ["path", "link", "uri", "id", "name", "object", "definition", "property"])
def test_output_on_input_layer_is_rejected(assert_rejected, sample_files, tmp_path, project, form):
    path = tmp_path / "truth.shp"
    gdal.VectorTranslate(str(path), str(sample_files.ground_truth))
    (tmp_path / "link").symlink_to(tmp_path)
    layer = project.addMapLayer(QgsVectorLayer(str(path), "cadastre"))
    value = {
        "path": path,
        "link": tmp_path / "link" / path.name,
        "uri": f"{path}|layername=truth",
        "id": layer.id(),
        "name": "cadastre",
        "object": layer,
        "definition": QgsProcessingFeatureSourceDefinition(layer.id(), featureLimit=3),
        "property": QgsProperty.fromExpression("'cada' || 'stre'"),
    }[form]
    assert_rejected(r"input too \(TRUTH\)", "score", INPUT=sample_files.ground_truth, TRUTH=value, MATCHES=path)
    assert_rejected(r"input too \(AREA\)", "extractfromlidar", INPUT=sample_files.point_cloud, AREA=value, OUTPUT=path)
    assert_rejected(r"input too \(INPUT\)", "exportpinnacle", INPUT=value, OUTPUT=path.with_suffix(".dbf"))


def test_output_on_archive_of_input_is_rejected(assert_rejected, sample_files, tmp_path):
    path = tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(sample_files.ground_truth, "a.geojson")
    assert_rejected("input too", "exportgeojson", INPUT=f"/vsizip/{path}/a.geojson", OUTPUT=path)


@pytest.mark.parametrize("is_layer", [False, True])
def test_raster_on_tile_of_nested_vrt_is_rejected(assert_rejected, sample_files, tmp_path, project, is_layer):
    tile = shutil.copy(sample_files.image, tmp_path / "tile.tif")
    gdal.BuildVRT(str(tmp_path / "inner.vrt"), [str(tile)])
    gdal.BuildVRT(outer := str(tmp_path / "outer.vrt"), [str(tmp_path / "inner.vrt")])
    # The project deletes the layer. A VRT that is still open when QGIS exits crashes the interpreter.
    value = project.addMapLayer(QgsRasterLayer(outer)) if is_layer else outer
    assert_rejected("tile.tif is an input too", "extractfromimagery", INPUT=value, RASTER=tile)


def test_output_on_point_cloud_tile_is_rejected(assert_rejected, sample_files, tmp_path):
    tile = shutil.copy(sample_files.point_cloud, tmp_path / "tile.laz")
    index = tmp_path / "a.vpc"
    index.write_text(json.dumps({"features": [{"assets": {"data": {"href": "./tile.laz"}}}]}))
    assert_rejected("tile.laz is an input too", "extractfromlidar", INPUT=index, OUTPUT=tile)
    assert_rejected("tile.laz is an input too", "extractfromlidar", FOLDER=tmp_path, RASTER=tile)


def test_input_directory_protects_its_inputs_but_not_earlier_results(
    run_algorithm, assert_rejected, sample_files, tmp_path
):
    labels = shutil.copy(sample_files.ground_truth, tmp_path / "a.geojson")
    assert_rejected("a.geojson is an input too", "scorefolders", INPUT=tmp_path, TRUTH=tmp_path, REPORT=labels)
    for _ in range(2):
        assert run_algorithm("scorefolders", INPUT=tmp_path, TRUTH=tmp_path, REPORT=tmp_path / "report.html")["F1"] == 1


def test_two_outputs_on_one_path_are_rejected(assert_rejected, sample_files, tmp_path):
    paths = {"MATCHES": tmp_path / "out.shp", "REPORT": tmp_path / "OUT.cpg"}
    assert_rejected(
        "MATCHES and REPORT would both write",
        "score",
        INPUT=sample_files.ground_truth,
        TRUTH=sample_files.ground_truth,
        **paths,
    )


@pytest.mark.skipif(os.geteuid() == 0, reason="root ignores permissions")
def test_unwritable_directory_is_rejected(assert_rejected, sample_files, tmp_path):
    directory = tmp_path / "read-only"
    directory.mkdir(mode=0o555)
    assert_rejected(
        "a.tif cannot be written", "extractfromlidar", INPUT=sample_files.point_cloud, RASTER=directory / "a.tif"
    )


@pytest.mark.parametrize("suffix", CONTAINER_DRIVERS)
def test_container_keeps_its_other_layers(run_algorithm, build_layer, sample_files, tmp_path, suffix):
    path = write_container(tmp_path / f"city.{suffix}", sample_files.ground_truth, ["footprints", "roads"])
    expected = count_features(path)
    for count in (5, 3):
        source = run_algorithm("regularize", INPUT=build_layer(count), OUTPUT=path)["OUTPUT"]
        assert count_features(path) == expected | {"city": count}
        layer = QgsVectorLayer(source)
        assert ([feature["height"] for feature in layer.getFeatures()], layer.crs().authid()) == ([7] * count, CRS)
        del layer
    footprints = f"{path}|layername=footprints"
    # A geodatabase is replaced as a whole, so it cannot be an input too.
    source = sample_files.ground_truth if suffix == "gdb" else footprints
    run_algorithm("regularize", INPUT=source, OUTPUT=format_layer_destination(path, "regularized"))
    assert count_features(path) == expected | {"city": 3, "regularized": expected["footprints"]}
    for destination in (path, format_layer_destination(path, "Footprints"), footprints):
        with pytest.raises(QgsProcessingException, match="is an input too"):
            run_algorithm("regularize", INPUT=footprints, OUTPUT=destination)
    assert count_features(path) == expected | {"city": 3, "regularized": expected["footprints"]}


def test_geopackage_keeps_its_raster_tables(run_algorithm, assert_rejected, build_layer, sample_files, tmp_path):
    path = tmp_path / "ortho.gpkg"
    gdal.Translate(str(path), str(sample_files.image))
    expected = gdal.Open(str(path)).ReadRaster()
    assert_rejected("raster or other table named 'ortho'", "regularize", INPUT=build_layer(3), OUTPUT=path)
    path = path.rename(tmp_path / "city.gpkg")
    run_algorithm("regularize", INPUT=build_layer(3), OUTPUT=path)
    assert (count_features(path), gdal.Open(str(path)).ReadRaster()) == ({"city": 3}, expected)


def test_file_that_cannot_keep_its_layers_is_rejected(assert_rejected, build_layer, sample_files, tmp_path):
    database = write_container(tmp_path / "city.gpkg", sample_files.ground_truth, ["footprints", "roads"])
    workbook = tmp_path / "city.xlsx"
    gdal.VectorTranslate(str(workbook), str(database))
    assert_rejected("has several layers", "regularize", INPUT=build_layer(3), OUTPUT=workbook)
    assert_rejected("is a database", "exportgeojson", INPUT=build_layer(3), OUTPUT=database.rename(tmp_path / "a.v2"))


@pytest.mark.parametrize("suffix", VECTOR_SUFFIXES)
def test_full_disk_keeps_existing_vector_output(run_algorithm, build_layer, tmp_path, suffix):
    layer = build_layer(600)
    path = tmp_path / f"out.{suffix}"
    source = run_algorithm("regularize", INPUT=layer, OUTPUT=path)["OUTPUT"]
    assert (source, list(count_features(path).values())) == (str(path), [600])
    before = read_tree(tmp_path)
    size = max(len(content or b"") for content in before.values())
    for max_bytes in (size // 2, size - 40):
        with limit_file_size(max_bytes), pytest.raises(QgsProcessingException, match="cannot be written"):
            run_algorithm("regularize", INPUT=layer, OUTPUT=path)
        assert read_tree(tmp_path) == before
    run_algorithm("regularize", INPUT=build_layer(3), OUTPUT=path)
    assert list(count_features(path).values()) == [3]


@pytest.mark.parametrize("suffix", ["gpkg", "sqlite"])
@pytest.mark.parametrize("free_bytes", [0, 60_000])
def test_full_disk_keeps_existing_layer_of_a_container(run_algorithm, build_layer, tmp_path, suffix, free_bytes):
    path = tmp_path / f"city.{suffix}"
    run_algorithm("regularize", INPUT=build_layer(3000), OUTPUT=format_layer_destination(path, "roads"))
    run_algorithm("regularize", INPUT=build_layer(3), OUTPUT=path)
    layer = build_layer(600)
    with limit_file_size(path.stat().st_size + free_bytes), pytest.raises(QgsProcessingException, match="is in"):
        run_algorithm("regularize", INPUT=layer, OUTPUT=path)
    assert count_features(path) == {"roads": 3000, "city": 3}
    (recovered,) = tmp_path.glob(f"massing-recovered-*/new/city.{suffix}")
    assert count_features(recovered) == {"city": 600}


def test_full_disk_leaves_a_geodatabase_unchanged(run_algorithm, build_layer, tmp_path):
    path = tmp_path / "city.gdb"
    run_algorithm("regularize", INPUT=build_layer(3000), OUTPUT=format_layer_destination(path, "roads"))
    before = read_tree(tmp_path)
    layer = build_layer(3)
    with limit_file_size(150_000), pytest.raises(QgsProcessingException, match="cannot be written"):
        run_algorithm("regularize", INPUT=layer, OUTPUT=path)
    assert read_tree(tmp_path) == before


@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.999])
def test_full_disk_keeps_existing_raster(tmp_path, fraction):
    path = tmp_path / "a.tif"
    window = Window(0, 0, 512, 512)
    values = np.random.default_rng(0).random((2, *window.shape))

    def write_raster():
        with open_geotiff_writer(path, create_grid(0, 0.5), window, ["probability", "height"]) as write:
            write(window, values)

    write_raster()
    before = read_tree(tmp_path)
    with limit_file_size(int(path.stat().st_size * fraction)), pytest.raises(MassingError, match="cannot be written"):
        write_raster()
    assert read_tree(tmp_path) == before


def test_full_disk_in_the_raster_step_replaces_no_output(run_algorithm, sample_files, tmp_path):
    paths = {"OUTPUT": tmp_path / "a.csv", "RASTER": tmp_path / "a.tif"}
    run_algorithm("extractfromimagery", INPUT=sample_files.image, **paths)
    paths["OUTPUT"].write_text("earlier")
    before = read_tree(tmp_path)
    with limit_file_size(paths["RASTER"].stat().st_size // 2), pytest.raises(QgsProcessingException, match=r"a\.tif"):
        run_algorithm("extractfromimagery", INPUT=sample_files.image, **paths)
    assert read_tree(tmp_path) == before


def test_cancel_in_the_raster_step_replaces_no_output(run_algorithm, sample_files, tmp_path):
    paths = {"OUTPUT": tmp_path / "a.geojson", "RASTER": tmp_path / "a.tif"}
    for path in paths.values():
        path.write_text("earlier")
    before = read_tree(tmp_path)
    feedback = QgsProcessingFeedback()

    def cancel_if_raster_is_staged(_):
        if any(tmp_path.glob(".massing-*/**/a.tif")):
            feedback.cancel()

    feedback.progressChanged.connect(cancel_if_raster_is_staged)
    assert run_algorithm("extractfromlidar", feedback, INPUT=sample_files.point_cloud, **paths) == {}
    assert read_tree(tmp_path) == before


def test_locked_file_is_detected_before_processing(run_algorithm, assert_rejected, build_layer, tmp_path, locked_paths):
    path = tmp_path / "a.shp"
    run_algorithm("regularize", INPUT=build_layer(3), OUTPUT=path)
    locked_paths.add(path.with_suffix(".dbf"))
    assert_rejected("a.dbf is locked", "regularize", INPUT=build_layer(5), OUTPUT=path)


def test_loaded_geopackage_is_updated_in_place(run_algorithm, build_layer, tmp_path, locked_paths, project):
    path = tmp_path / "a.gpkg"
    run_algorithm("regularize", INPUT=build_layer(3), OUTPUT=path)
    assert len(list(project.addMapLayer(QgsVectorLayer(str(path))).getFeatures())) == 3
    locked_paths.add(path)
    run_algorithm("regularize", INPUT=build_layer(5), OUTPUT=path)
    assert count_features(path) == {"a": 5}


def test_lock_taken_during_processing_rolls_back_and_keeps_the_result(
    run_algorithm, build_layer, tmp_path, locked_paths
):
    paths = {"MATCHES": tmp_path / "a.shp", "REPORT": tmp_path / "a.html"}
    run_algorithm("score", INPUT=build_layer(3), TRUTH=build_layer(3), **paths)
    before = read_tree(tmp_path)
    feedback = QgsProcessingFeedback()
    feedback.progressChanged.connect(lambda _: locked_paths.add(paths["REPORT"]))
    with pytest.raises(QgsProcessingException, match="The finished result is in") as raised:
        run_algorithm("score", feedback, INPUT=build_layer(5), TRUTH=build_layer(5), **paths)
    assert before.items() <= read_tree(tmp_path).items()
    (recovered,) = tmp_path.glob("massing-recovered-*/new/a.shp")
    assert count_features(recovered) == {"a": 5}
    assert str(recovered.parent) in str(raised.value)


def test_stale_sidecar_files_are_removed(run_algorithm, sample_files, tmp_path):
    for name in ("a.tif", "a.tif.ovr", "a.tif.aux.xml", "a.tif.msk", "a.shp", "a.qix", "a.qml"):
        (tmp_path / name).write_text("earlier")
    run_algorithm(
        "extractfromlidar", INPUT=sample_files.point_cloud, OUTPUT=tmp_path / "a.shp", RASTER=tmp_path / "a.tif"
    )
    assert {path.name for path in tmp_path.iterdir()} == {
        f"a.{suffix}" for suffix in ("tif", "shp", "shx", "dbf", "prj", "cpg", "qml")
    }


def test_partial_result_replaces_no_earlier_partial_result(run_algorithm, sample_files, tmp_path):
    shutil.copy(sample_files.point_cloud, tmp_path)
    (tmp_path / "bad.laz").write_bytes(b"LASF")
    for name in ("out.shp", "out.incomplete.shp", "out.tif"):
        (tmp_path / name).write_text("earlier")
    before = read_tree(tmp_path)
    with pytest.raises(QgsProcessingException, match=r"out\.incomplete-2\.shp"):
        run_algorithm("extractfromlidar", FOLDER=tmp_path, OUTPUT=tmp_path / "out.shp", RASTER=tmp_path / "out.tif")
    assert before.items() <= read_tree(tmp_path).items()
    assert count_features(tmp_path / "out.incomplete-2.shp")["out.incomplete-2"] > 20


@pytest.mark.parametrize(("name", "expected"), [("town.v2", "town.v2.gpkg"), ("a.SHP", "a.shp"), ("a", "a.gpkg")])
def test_result_is_the_real_path_and_loads_styled(build_layer, tmp_path, project, sample_files, name, expected):
    import processing

    parameters = {
        "INPUT": str(sample_files.ground_truth),
        "TRUTH": str(sample_files.ground_truth),
        "MATCHES": str(tmp_path / name),
    }
    assert processing.runAndLoadResults("massing:score", parameters)["MATCHES"] == str(tmp_path / expected)
    (layer,) = project.mapLayers().values()
    assert layer.renderer().type() == "categorizedSymbol"


@pytest.mark.parametrize("name", ["x.glb", "x.gml", "x.gpkg"])
def test_suffix_of_another_format_is_rejected(assert_rejected, sample_files, tmp_path, name):
    assert_rejected("written as .json", "exportcityjson", INPUT=sample_files.ground_truth, OUTPUT=tmp_path / name)


def test_append_adds_to_the_existing_layer(run_algorithm, build_layer, tmp_path):
    path = tmp_path / "a.gpkg"
    run_algorithm("regularize", INPUT=build_layer(3), OUTPUT=path)
    remapping = QgsRemappingSinkDefinition()
    destination = QgsProcessingOutputLayerDefinition(str(path))
    remapping.setDestinationFields(QgsVectorLayer(str(path)).fields())
    remapping.setDestinationWkbType(QgsVectorLayer(str(path)).wkbType())
    destination.setRemappingDefinition(remapping)
    run_algorithm("regularize", INPUT=build_layer(5), OUTPUT=destination)
    assert count_features(path) == {"a": 8}


@pytest.mark.parametrize(
    ("layer_crs", "project_crs", "expected"),
    [("EPSG:2246", "", 22.966), (CRS, "", 7), ("EPSG:2246", CRS, 7), ("EPSG:4326", "EPSG:2246", 22.966)],
)
def test_extrusion_is_in_the_unit_of_the_scene(build_layer, project, layer_crs, project_crs, expected):
    from qgis._3d import QgsPolygon3DSymbol

    from massing.algorithms.adapters.styles import apply_height_renderer

    project.setCrs(QgsCoordinateReferenceSystem(project_crs))
    layer = build_layer(1, layer_crs)
    apply_height_renderer(layer, "height")
    context = QgsExpressionContext()
    context.setFields(layer.fields())
    context.setFeature(next(layer.getFeatures()))
    properties = layer.renderer3D().symbol().dataDefinedProperties()
    assert properties.value(QgsPolygon3DSymbol.Property.ExtrusionHeight, context) == pytest.approx(expected, abs=1e-3)
