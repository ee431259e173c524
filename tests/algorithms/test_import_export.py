import json
import shutil

import numpy as np
import pytest
from osgeo import gdal, gdal_array
from qgis.core import QgsProcessingException, QgsProcessingFeedback

from massing.training.synthetic.writers import NORTH, WEST
from support.buildings import create_box, write_labelme


@pytest.mark.parametrize("transform", [None, (WEST - 100, 0.8, 0.3, NORTH - 10, 0.3, -0.8)])
def test_labelme_round_trip_opens_in_labelme(transform, run_algorithm, sample_files, tmp_path):
    from labelme import LabelFile

    image = shutil.copy(sample_files.image, tmp_path)
    path = tmp_path / "labels" / "a.json"
    if transform:
        with gdal.Open(image, gdal.GA_Update) as dataset:
            dataset.SetGeoTransform(transform)
    geographic_path = run_algorithm("exportgeojson", INPUT=sample_files.ground_truth)["OUTPUT"]
    run_algorithm("exportlabelme", INPUT=geographic_path, IMAGE=image, OUTPUT=path)
    metrics = run_algorithm(
        "score",
        INPUT=run_algorithm("importlabelme", INPUT=path, IMAGE=image)["OUTPUT"],
        TRUTH=sample_files.ground_truth,
    )
    assert metrics["JACCARD"] > 0.995
    assert metrics["HEIGHT_MAE"] == 0
    assert len(LabelFile(str(path)).shapes) == metrics["TRUE_POSITIVES"]


def test_import_without_image_negates_rows(run_algorithm, tmp_path):
    path = write_labelme(tmp_path / "a.json", [create_box(10, 20, 30, 50, 9)])
    layer = run_algorithm("importlabelme", INPUT=path)["OUTPUT"]
    assert layer.extent().toString(0) == "10,-50 : 30,-20"
    with pytest.raises(QgsProcessingException, match="no CRS"):
        run_algorithm("exportgeojson", INPUT=layer)


def test_cityjson_export_reprojects_geographic_crs_to_utm(run_algorithm, sample_files, tmp_path):
    run_algorithm(
        "exportcityjson",
        INPUT=run_algorithm("exportgeojson", INPUT=sample_files.ground_truth)["OUTPUT"],
        OUTPUT=tmp_path / "a.json",
    )
    document = json.loads((tmp_path / "a.json").read_text())
    assert document["metadata"]["referenceSystem"].endswith("/32631")
    assert len(document["CityObjects"]) == len(json.loads(sample_files.ground_truth.read_text())["features"])


def test_pinnacle_export_writes_row_id_and_multipolygon(run_algorithm, sample_files, tmp_path):
    run_algorithm("exportpinnacle", INPUT=sample_files.ground_truth, ROW_ID=23, OUTPUT=tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().startswith('row_id,geometry\n23,"MULTIPOLYGON (((33')


def test_export_to_input_path_is_rejected(run_algorithm, sample_files):
    with pytest.raises(QgsProcessingException, match="is an input too"):
        run_algorithm("exportgeojson", INPUT=sample_files.ground_truth, OUTPUT=sample_files.ground_truth)


def test_import_reads_an_uppercase_suffix_and_counts_skipped_shapes(run_algorithm, tmp_path):
    shapes = [{"label": "building", "points": points} for points in ([[0, 0], [9, 0], [0, 9]], [[0, 0], [5, 5]])]
    path = tmp_path / "labels.JSON"
    path.write_text(json.dumps({"shapes": shapes}))
    feedback = QgsProcessingFeedback()
    assert run_algorithm("importlabelme", feedback, INPUT=path)["OUTPUT"].featureCount() == 1
    assert "Skipped 1 of the 2 shapes" in feedback.textLog()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.tif", "-ot UInt16 -scale 0 255 0 2040"),
        ("a.tif", "-ot UInt16 -b 1 -b 3 -b 2 -b 2 -b 1 -b 1 -b 1 -b 1 -colorinterp " + ",".join(["undefined"] * 8)),
        ("a.tif", "-ot Float32"),
        ("a.vrt", ""),
    ],
)
def test_labelme_opens_an_export_for_any_raster(name, options, run_algorithm, sample_files, tmp_path):
    from labelme import LabelFile
    from labelme.utils import img_data_to_arr

    gdal.Translate(str(tmp_path / name), str(sample_files.image), options=options)
    run_algorithm("exportlabelme", INPUT=sample_files.ground_truth, IMAGE=tmp_path / name, OUTPUT=tmp_path / "a.json")
    displayed = img_data_to_arr(LabelFile(str(tmp_path / "a.json")).imageData)
    assert (displayed.shape, displayed.dtype) == ((512, 512, 3), np.uint8)
    for band, expected in enumerate(gdal_array.LoadFile(str(sample_files.image))):
        assert np.corrcoef(displayed[..., band].ravel(), expected.ravel())[0, 1] > 0.97
