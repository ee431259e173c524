"""`addheights` writes its measurement as `height`, and keeps the input's own values under other names."""

import pytest
from qgis.core import (
    NULL,
    QgsProcessingModelAlgorithm,
    QgsProcessingModelChildAlgorithm,
    QgsProcessingModelChildParameterSource,
    QgsVectorLayer,
)

from massing.algorithms.adapters.field_names import rename_colliding_fields
from massing.engine.core.building import Building, get_geometries
from massing.engine.core.crs import reproject_geometries
from massing.engine.formats.geojson import read_geojson
from massing.training.synthetic.writers import CRS


@pytest.fixture
def footprints(sample_files, create_memory_layer):
    buildings = read_geojson(sample_files.ground_truth)[0]
    return create_memory_layer([Building(building.geometry, 99.0, {"HEIGHT_EAVE": 98.0}) for building in buildings])


@pytest.mark.parametrize(
    ("input_names", "max_length", "expected"),
    [
        (["id", "HEIGHT"], None, ["id", "height_previous"]),
        (["height_previous", "height"], None, ["height_previous_2", "height_previous"]),
        (
            ["height_previous_2", "height_previous", "height"],
            None,
            ["height_previous_2", "height_previous_3", "height_previous"],
        ),
        (["height_pre", "height", "height_eav"], 10, ["height_p_2", "height_pre", "height_e_2"]),
        (["height_eaves_ft"], 10, ["height_e_2"]),
    ],
)
def test_rename_colliding_fields(input_names, max_length, expected):
    assert rename_colliding_fields(input_names, ["height", "height_eave"], max_length=max_length) == expected


@pytest.mark.parametrize(
    ("suffix", "eave_name", "previous_name"),
    [("gpkg", "height_eave", "height_previous"), ("shp", "height_eav", "height_pre")],
)
def test_measurement_is_height_in_each_run(
    run_algorithm, sample_files, footprints, tmp_path, suffix, eave_name, previous_name
):
    first = run_algorithm(
        "addheights", INPUT=footprints, POINT_CLOUD=sample_files.point_cloud, OUTPUT=tmp_path / f"a.{suffix}"
    )["OUTPUT"]
    assert run_algorithm("score", INPUT=first, TRUTH=sample_files.ground_truth)["HEIGHT_MAE"] < 0.6
    assert {feature[previous_name] for feature in QgsVectorLayer(first).getFeatures()} == {99}
    second = run_algorithm(
        "addheights", INPUT=first, POINT_CLOUD=sample_files.point_cloud, OUTPUT=tmp_path / f"b.{suffix}"
    )["OUTPUT"]
    feature = next(QgsVectorLayer(second).getFeatures())
    assert feature[eave_name] <= feature["height"] == feature[previous_name] < 90
    assert 98 in feature.attributes()
    assert 99 in feature.attributes()


def test_height_field_accepts_legacy_name(run_algorithm, sample_files, footprints):
    measured = run_algorithm("addheights", INPUT=footprints, POINT_CLOUD=sample_files.point_cloud)["OUTPUT"]
    assert "height_2" not in measured.fields().names()
    assert (
        run_algorithm("score", INPUT=measured, HEIGHT_FIELD="height_2", TRUTH=sample_files.ground_truth)["HEIGHT_MAE"]
        < 0.6
    )


def test_saved_model_can_use_legacy_name_in_an_expression(qgis_application, sample_files, tmp_path):
    import processing

    source = QgsProcessingModelChildParameterSource
    model = QgsProcessingModelAlgorithm("saved")
    measure_parameters = {"INPUT": source.fromStaticValue(str(sample_files.ground_truth))}
    measure_parameters["POINT_CLOUD"] = source.fromStaticValue(str(sample_files.point_cloud))
    extract_parameters = {"INPUT": source.fromChildOutput("massing:addheights", "OUTPUT")}
    extract_parameters["EXPRESSION"] = source.fromStaticValue('"height_2" > 0')
    extract_parameters["OUTPUT"] = source.fromStaticValue(str(tmp_path / "a.gpkg"))
    for algorithm_id, parameters in (
        ("massing:addheights", measure_parameters),
        ("native:extractbyexpression", extract_parameters),
    ):
        child = QgsProcessingModelChildAlgorithm(algorithm_id)
        child.setChildId(algorithm_id)
        for name, value in parameters.items():
            child.addParameterSources(name, [value])
        model.addChildAlgorithm(child)
    model_path = str(tmp_path / "saved.model3")
    model.toFile(model_path)
    model.setSourceFilePath(model_path)
    (result,) = (
        outputs["OUTPUT"]
        for child_id, outputs in processing.run(model, {})["CHILD_RESULTS"].items()
        if child_id.startswith("native")
    )
    assert len(read_geojson(sample_files.ground_truth)[0]) == QgsVectorLayer(result).featureCount()


@pytest.mark.parametrize(("suffix", "crs"), [("gpkg", CRS), ("shp", "EPSG:4326"), ("geojson", "EPSG:3857")])
def test_storey_fields_are_appended_and_input_values_kept(
    run_algorithm, sample_files, create_memory_layer, tmp_path, suffix, crs
):
    ground_truth = read_geojson(sample_files.ground_truth)[0]
    geometries = [*reproject_geometries(get_geometries(ground_truth), CRS, crs), None]
    attributes = {"Storeys": "two", "floor_area": 97.0, "volume": 96.0}
    layer = create_memory_layer([Building(geometry, 99.0, attributes) for geometry in geometries], crs)
    output = QgsVectorLayer(
        run_algorithm(
            "addheights",
            INPUT=layer,
            POINT_CLOUD=sample_files.point_cloud,
            STOREY_HEIGHT=4,
            OUTPUT=tmp_path / f"a.{suffix}",
        )["OUTPUT"]
    )
    assert output.fields().names()[-4:] == ["coverage", "storeys", "floor_area", "volume"]
    *features, feature_without_geometry = output.getFeatures()
    assert feature_without_geometry.attributes()[-3:] == [NULL] * 3
    for feature, building in zip(features, ground_truth, strict=True):
        assert all(value in feature.attributes() for value in attributes.values())
        assert isinstance(feature["storeys"], int)
        assert feature["storeys"] == 1 or abs(feature["storeys"] - building.height / 4) < 1
        assert feature["volume"] == pytest.approx(building.geometry.area * building.height, rel=0.2)


@pytest.mark.parametrize(("name", "input_name"), [("extractfromlidar", "point_cloud"), ("extractfromimagery", "image")])
def test_extractors_apply_storey_height(run_algorithm, sample_files, name, input_name):
    layer = run_algorithm(name, INPUT=getattr(sample_files, input_name), STOREY_HEIGHT=2)["OUTPUT"]
    features = list(layer.getFeatures())
    for feature in features:
        assert feature["volume"] == pytest.approx(feature["area"] * feature["height"], rel=0.25)
    tallest = max(features, key=lambda feature: feature["height"])
    assert abs(tallest["storeys"] - tallest["height"] / 2) < 1.5
    assert tallest["floor_area"] == pytest.approx(tallest["area"] * tallest["storeys"], rel=0.2)
