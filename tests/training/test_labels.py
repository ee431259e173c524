import numpy as np
import pytest
import torch
from scipy import ndimage

from massing.training.data.pseudo_labels import replace_stale_heights
from massing.training.data.samples import TrainingSample
from massing.training.data.scene_encoding import Channel, compute_edges_and_weights, encode_heights, encode_scene
from massing.training.data.storeys import has_storeys, read_sample_with_storeys
from massing.training.data.teacher_labeling import label_scene
from massing.training.networks.teacher import CROP_SIZE_CELLS, TeacherNetwork


def test_edges_separate_touching_buildings_and_widen_with_area():
    labels = np.zeros((80, 100), np.uint8)
    labels[4:16, 38:50] = 1
    labels[4:16, 50:62] = 2
    labels[30:70, 10:50] = 3
    labels[30:70, 50:90] = 4
    edge, weight = compute_edges_and_weights(labels)
    assert ndimage.label((labels > 0) & ~edge)[1] == 4
    assert (edge[10, 42:58].sum(), edge[50, 42:58].sum()) == (4, 8)
    assert weight[10, 43] > weight[50, 30] == weight[78, 2] == 1


def predict_white_roofs(images):
    """A teacher that predicts a 12 m building for white pixels."""
    logits = 40 * (images[:, :2] - 0.7)
    return logits, torch.tensor([12.0, 10.0, 14.0]).log().view(1, 3, 1, 1).expand(len(images), 3, 96, 96)


def test_teacher_registers_labels_and_fills_only_missing_values():
    image = np.full((3, 200, 700), 50, np.uint8)
    image[:, 40:80, 40:80] = image[:, 40:80, 340:380] = image[:, 40:80, 640:680] = 255
    image[:, 150:] = 0
    labels = np.zeros((200, 700), int)
    labels[43:83, 42:82] = 1
    labels[43:83, 342:382] = 2
    is_labeled = np.zeros((200, 700), bool)
    is_labeled[:140, :500] = True
    sample = TrainingSample(image, is_labeled, labels, np.array([np.nan, 30, np.nan], np.float32))
    scene = label_scene(predict_white_roofs, encode_scene(sample), 4, torch.device("cpu"))
    assert np.array_equal(scene[..., Channel.BUILDING] > 200, image[0] == 255)
    measured, without_height, unlabeled = scene[60, [60, 360, 660]]
    height_codes = [cell[Channel.LOG_HEIGHT] for cell in (measured, without_height, unlabeled)]
    assert height_codes == encode_heights(np.array([30.0, 12.0, 12.0])).tolist()
    assert measured[Channel.LOG_HEIGHT_STD] == 0 < without_height[Channel.LOG_HEIGHT_STD]
    assert 0 < unlabeled[Channel.WEIGHT] < measured[Channel.WEIGHT]
    assert not scene[150:, :, Channel.WEIGHT].any()


def test_teacher_has_the_outputs_of_the_imagery_network():
    with torch.device("meta"):
        logits, log_quantiles = TeacherNetwork()(torch.empty(2, 3, CROP_SIZE_CELLS, CROP_SIZE_CELLS))
    assert logits.shape == (2, 2, CROP_SIZE_CELLS, CROP_SIZE_CELLS)
    assert log_quantiles.shape == (2, 3, CROP_SIZE_CELLS // 4, CROP_SIZE_CELLS // 4)


@pytest.mark.parametrize("scale", [1, 0.25])
def test_stale_height_detection_is_scale_invariant(scale):
    predicted_heights = np.array([10, 10, 10, 10, 120, 120, 10], np.float32)
    label_heights = np.array([9, 10, 11, 90, 110, 6, np.nan], np.float32) * scale
    labels = np.arange(1, 8)[None]
    sample = TrainingSample(np.zeros((3, 1, 7)), labels > 0, labels, np.append(np.nan, label_heights))
    outputs = [np.ones((2, 1, 7)), predicted_heights * np.array([1, 0.8, 1.25])[:, None, None]]
    (corrected,), stale_count = replace_stale_heights([(sample, outputs)])
    assert stale_count == 1
    assert corrected.heights[1:6] == pytest.approx(label_heights[:5])
    assert corrected.heights[6:] == pytest.approx([120 * scale, 10], rel=0.1)


def test_storey_counts_set_heights_of_large_contest_buildings(data_directory):
    image_paths = list(filter(has_storeys, sorted((data_directory / "imagery/train/contest-china").glob("*.webp"))))
    assert len(image_paths) > 300
    for sample in map(read_sample_with_storeys, image_paths[::20]):
        areas = np.bincount(sample.labels.ravel(), minlength=len(sample.heights))
        has_height = sample.heights > 0
        assert np.median(areas[has_height]) > 700
        assert not (sample.heights[has_height] % 3).any()
