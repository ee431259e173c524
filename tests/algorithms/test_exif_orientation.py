"""LabelMe's pixel coordinates, for files with an EXIF orientation. LabelMe's own loader is the reference."""

import json
import zipfile

import numpy as np
import pytest
import shapely
from osgeo import gdal_array
from PIL import Image

from massing.engine.core.building import Building
from massing.engine.imagery.orientation import ORIENTATION_TAG
from massing.training.data.samples import read_labelme_sample
from support.buildings import compute_metrics, create_box, write_labelme


def save_image(pixels, path, orientation):
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = orientation
    Image.fromarray(pixels).save(path, exif=exif, quality=95)
    return path


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_import_export_and_training_use_the_labelme_orientation(orientation, suffix, run_algorithm, tmp_path):
    from labelme import LabelFile
    from labelme.utils import img_data_to_arr

    pixels = np.random.default_rng(0).integers(20, 60, (96, 160, 3), np.uint8)
    pixels[16:32, 24:64] = 220
    image = save_image(pixels, tmp_path / f"a.{suffix}", orientation)
    displayed = img_data_to_arr(LabelFile.load_image_file(str(image)))
    rows, columns = np.nonzero(displayed[..., 1] > 140)
    bounds = [int(value) for value in (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)]
    labels = write_labelme(tmp_path / "a.json", [create_box(*bounds, 9)])
    size = {"imageHeight": displayed.shape[0], "imageWidth": displayed.shape[1]}
    labels.write_text(json.dumps(json.loads(labels.read_text()) | size))

    layer = run_algorithm("importlabelme", INPUT=labels, IMAGE=image)["OUTPUT"]
    assert layer.extent().toString(0) == "24,-32 : 64,-16"

    run_algorithm("exportlabelme", INPUT=layer, IMAGE=image, OUTPUT=tmp_path / "b.json")
    exported = json.loads((tmp_path / "b.json").read_text())
    assert shapely.Polygon(exported["shapes"][0]["points"]).bounds == tuple(bounds)
    assert exported.items() >= size.items()

    assert ((read_labelme_sample(image, 0.5).labels > 0) == (pixels[..., 0] == 220)).all()


@pytest.mark.parametrize(("orientation", "quarter_turns"), [(3, 2), (6, 1)])
def test_directory_extraction_uses_the_labelme_orientation(
    orientation, quarter_turns, run_algorithm, sample_files, tmp_path
):
    upright = np.moveaxis(gdal_array.LoadFile(str(sample_files.image)), 0, 2)[:384]
    directory = tmp_path / "images"
    directory.mkdir()
    save_image(upright, directory / "upright.jpg", 1)
    save_image(np.rot90(upright, quarter_turns), directory / "rotated.jpg", orientation)
    with zipfile.ZipFile(run_algorithm("extractfromfolder", INPUT=directory, PIXEL_SIZE=0.5)["OUTPUT"]) as archive:
        documents = [json.loads(archive.read(f"{name}.json")) for name in ("rotated", "upright")]
    assert (documents[0]["imageHeight"], documents[0]["imageWidth"]) == (384, 512)
    predicted, expected = (
        [Building(shapely.Polygon(shape["points"]), shape["group_id"]) for shape in document["shapes"]]
        for document in documents
    )
    assert compute_metrics(predicted, expected)["F1"] > 0.8
