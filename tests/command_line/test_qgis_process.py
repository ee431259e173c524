import json
import re
import shlex
import shutil

import pytest
from osgeo import gdal_array

from massing.engine.runtime.errors import MassingError
from massing.scripts.qgis_process import ROOT
from support.buildings import create_box, read_layer, write_labelme

EXAMPLES = ROOT / "resources" / "examples"
SAMPLE_TILE_COUNT = 200
CONTEST_TILE_COUNT = 4444
MAX_SUBMISSION_BYTES = 15 * 2**20


def test_every_algorithm_has_documented_command_that_runs(qgis_process, sample_files, tmp_path):
    for source, name in zip(sample_files, ("town.tif", "town.laz", "truth.geojson"), strict=True):
        shutil.copy(source, tmp_path / name)
    write_labelme(tmp_path / "truth" / "a.json", [create_box(10, 10, 30, 30, 6)])
    (tmp_path / "images").mkdir()
    gdal_array.SaveArray(gdal_array.LoadFile(str(sample_files.image)), str(tmp_path / "images" / "a.png"), "PNG")
    (tmp_path / "f1.csv").write_text("train,test,f1\nNADIR,NADIR,0.8\nNADIR,OFF,0.3\nOFF,NADIR,0.2\nOFF,OFF,0.6\n")
    lines = re.findall(
        r"^qgis_process (run massing:.*)", (ROOT / "docs/algorithms.md").read_text(encoding="utf-8"), re.MULTILINE
    )
    for line in lines:
        result = qgis_process.run_command(
            *shlex.split(line.replace("MINUTES=10", "MINUTES=0.1")), working_directory=tmp_path
        )
        assert result.returncode == 0, f"{line}\n{result.stderr}"
        assert all((tmp_path / name).exists() for name in re.findall(r"(?:OUTPUT|REPORT|MATCHES)=(\S+)", line))
    assert {line.split()[1] for line in lines} == set(
        re.findall(r"massing:\w+", qgis_process.run_command("list").stdout)
    )


def test_invalid_image_raises_without_traceback_or_output(qgis_process, tmp_path):
    invalid_image = tmp_path / "bad.tif"
    invalid_image.write_text("no image")
    with pytest.raises(MassingError, match=r"bad\.tif cannot be read as an image") as exception_info:
        qgis_process.run_algorithm("extractfromimagery", INPUT=invalid_image, OUTPUT=tmp_path / "a.gpkg")
    assert "Traceback" not in str(exception_info.value)
    assert list(tmp_path.iterdir()) == [invalid_image]


def test_extraction_writes_no_sidecar_files(qgis_process, sample_files, tmp_path):
    qgis_process.run_algorithm(
        "extractfromimagery", INPUT=shutil.copy(sample_files.image, tmp_path), OUTPUT=tmp_path / "a.gpkg"
    )
    assert {file.name for file in tmp_path.iterdir()} == {sample_files.image.name, "a.gpkg"}


def test_image_to_report_model(qgis_process, sample_files, tmp_path):
    outputs = {"buildings": tmp_path / "a.gpkg", "report": tmp_path / "a.html"}
    qgis_process.run_algorithm(
        str(EXAMPLES / "image_to_report.model3"), image=sample_files.image, truth=sample_files.ground_truth, **outputs
    )
    assert len(read_layer(outputs["buildings"])) > 20
    assert "<svg" in outputs["report"].read_text(encoding="utf-8")


def test_lidar_to_cityjson_model(qgis_process, sample_files, tmp_path):
    cloud = shutil.copy(sample_files.point_cloud, tmp_path)
    qgis_process.run_algorithm(str(EXAMPLES / "lidar_to_cityjson.model3"), point_cloud=cloud, city=tmp_path / "a.json")
    assert len(json.loads((tmp_path / "a.json").read_text())["CityObjects"]) > 20
    assert len(list(tmp_path.iterdir())) == 2


def test_footprints_with_lidar_heights_model(qgis_process, sample_files, tmp_path):
    model = EXAMPLES / "footprints_with_lidar_heights.model3"
    output = tmp_path / "a.gpkg"
    qgis_process.run_algorithm(
        str(model),
        image=sample_files.image,
        point_cloud=shutil.copy(sample_files.point_cloud, tmp_path),
        buildings=output,
    )
    assert qgis_process.run_algorithm("score", INPUT=output, TRUTH=sample_files.ground_truth)["HEIGHT_MAE"] < 0.6


def test_delft_accuracy_with_classified_points(qgis_process, data_directory, tmp_path):
    qgis_process.run_algorithm(
        "extractfromlidar", INPUT=data_directory / "lidar/check/nl-delft.laz", OUTPUT=tmp_path / "a.gpkg"
    )
    qgis_process.run_algorithm("exportgeojson", INPUT=tmp_path / "a.gpkg", OUTPUT=tmp_path / "a.geojson")
    assert (
        qgis_process.run_algorithm(
            "score", INPUT=tmp_path / "a.geojson", TRUTH=data_directory / "lidar/check/nl-delft.geojson"
        )["JACCARD"]
        >= 0.9
    )


def test_contest_submission_is_valid_and_within_size_limit(qgis_process, data_directory, tmp_path):
    tiles = data_directory / "imagery/check/contest-china"
    output = tmp_path / "a.zip"
    qgis_process.run_algorithm("extractfromfolder", INPUT=tiles, PIXEL_SIZE=0.45, OUTPUT=output)
    scores = qgis_process.run_algorithm("scorefolders", INPUT=output, TRUTH=tiles)
    assert scores["PROBLEM_FILES"] == 0
    assert scores["AREA_PRECISION"] + scores["AREA_RECALL"] >= 170
    assert output.stat().st_size / SAMPLE_TILE_COUNT * CONTEST_TILE_COUNT < MAX_SUBMISSION_BYTES
