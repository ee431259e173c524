from dataclasses import replace

import numpy as np
import pytest

from massing.engine.core.building import get_geometries, get_heights, replace_geometries
from massing.engine.core.onnx_model import BUNDLED_MODEL_DIRECTORY
from massing.engine.formats.geojson import read_geojson
from massing.engine.imagery.raster import RasterFile
from massing.engine.pipeline.zonal_heights import measure_footprints
from massing.training import calibration
from massing.training.data.samples import create_sample
from massing.training.finetune.validation import get_ground_truth, open_sample_detector


@pytest.fixture(scope="module")
def sample(sample_files):
    raster = RasterFile(sample_files.image)
    buildings, _ = read_geojson(sample_files.ground_truth)
    return create_sample(raster, replace_geometries(buildings, raster.grid.to_cells(get_geometries(buildings))), None)


@pytest.fixture
def model():
    return calibration.CachedModel(BUNDLED_MODEL_DIRECTORY / "imagery.onnx")


def test_threshold_fit_recovers_from_a_bad_value(model, sample, monkeypatch):
    monkeypatch.setattr(calibration, "CANDIDATE_VALUES", {"min_confidence": (1.0, 0.6, 0.999)})
    model.calibration = replace(model.calibration, min_confidence=1.0)
    calibration.fit_thresholds(model, {"town": [sample]})
    assert model.calibration.min_confidence == 0.6


def test_fitted_interval_contains_four_heights_in_five(model, sample):
    sample = replace(sample, heights=2 * sample.heights)
    calibration.fit_interval_scale(model, {"town": [sample]})
    ground_truth = get_ground_truth(sample)
    columns = measure_footprints(open_sample_detector(model, sample), get_geometries(ground_truth))
    heights = get_heights(ground_truth)
    is_covered = (columns["height_low"] <= heights) & (heights <= columns["height_high"])
    assert np.mean(is_covered) == pytest.approx(0.8, abs=0.06)
