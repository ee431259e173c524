"""Writing a submission from a directory of images."""

import shutil
import zipfile

import numpy as np

from massing.engine.workflows.contest_submission import write_submission
from support.scenes import load_model, write_mosaic


def test_corrupt_image_is_reported_and_omitted(sample_files, tmp_path):
    directory = tmp_path / "images"
    directory.mkdir()
    shutil.copy(sample_files.image, directory / "good.tif")
    content = bytearray(write_mosaic(sample_files.image, directory / "bad.tif", 3, 3).read_bytes())
    content[len(content) // 2 : len(content) // 2 + 5000] = np.random.default_rng(0).bytes(5000)
    (directory / "bad.tif").write_bytes(content)
    _, read_errors = write_submission(directory, tmp_path / "a.zip", load_model("imagery"), None)
    assert [error.split()[0] for error in read_errors] == ["bad.tif"]
    assert zipfile.ZipFile(tmp_path / "a.zip").namelist() == ["good.json"]
