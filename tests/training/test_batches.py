import numpy as np
import pytest
import torch

from massing.training.data.augmentation import augment_batch
from massing.training.data.crop_sampler import CropOptions, CropSampler, SceneGroup
from massing.training.data.samples import TrainingSample
from massing.training.data.scene_encoding import encode_scene
from massing.training.data.targets import Targets, register_targets
from massing.training.optimization.muon import Muon

CPU = torch.device("cpu")


def create_scene(height_m=9.0, size=200, has_party_walls=True):
    """A dark, noisy image whose one building is white."""
    image = np.random.default_rng(0).integers(1, 100, (3, size, size), np.uint8)
    labels = np.zeros((size, size), int)
    labels[20:60, 30:110] = 1
    image[:, labels > 0] = 255
    sample = TrainingSample(image, np.ones((size, size), bool), labels, np.array([np.nan, height_m], np.float32))
    return encode_scene(sample, has_party_walls=has_party_walls)


def sample_batch(groups, count, **options):
    sampler = CropSampler(groups, CropOptions(size_cells=96, **{"open_ground_fraction": 0} | options), CPU)
    return sampler.sample_batch(count, np.random.default_rng(0))


def test_image_and_targets_get_the_same_transform():
    images, targets = sample_batch([SceneGroup(scenes=[create_scene(), create_scene(size=120)])], 40, log_scale_std=0)
    assert 0.1 < targets.building.mean() < 0.5
    assert images[:, 0][targets.building > 0.999].min() > 0.99
    assert images[:, 0][targets.building == 0].max() < 0.4
    assert targets.height_m[targets.building > 0.999].numpy() == pytest.approx(9, rel=0.015)
    assert not targets.height_m[targets.building == 0].any()


def test_groups_are_drawn_by_sampling_weight_and_not_by_area():
    groups = [
        SceneGroup(scenes=[create_scene(5, 120)], sampling_weight=3),
        SceneGroup(scenes=[create_scene(50, 120)] * 5, sampling_weight=1),
    ]
    _, targets = sample_batch(groups, 100)
    assert (targets.height_m.amax(dim=(1, 2)) > 20).sum().item() == pytest.approx(25, abs=2)


def test_set_without_party_walls_has_no_edge_loss_inside_buildings():
    _, targets = sample_batch([SceneGroup(scenes=[create_scene(has_party_walls=False)])], 20)
    is_interior = (targets.building > 0.999) & (targets.edge == 0)
    assert targets.building_weight[is_interior].min() > 0
    assert not targets.edge_weight[is_interior].any()
    assert targets.edge_weight[targets.edge > 0.999].min() > 0


def test_open_ground_crops_are_magnified_and_have_no_building_weight():
    images, targets = sample_batch([SceneGroup(scenes=[create_scene()])], 100, open_ground_fraction=1)
    assert images.diff().abs().mean() < 0.04
    assert not (targets.building * targets.building_weight).any()
    assert targets.building_weight.mean() > 0.8


@pytest.mark.parametrize(("max_shift_cells", "is_registered"), [(4, True), (0, False)])
def test_labels_are_registered_only_within_the_allowed_shift(max_shift_cells, is_registered):
    labels = torch.zeros(1, 64, 64)
    labels[:, 20:40, 20:44] = 1
    probability = labels.roll((2, -3), (1, 2))
    weight = torch.ones_like(labels)
    targets = Targets(labels, labels, weight, weight, 9 * labels, torch.tensor([max_shift_cells]))
    registered = register_targets(targets, probability)
    expected = probability if is_registered else labels
    assert torch.equal(registered.building, expected)
    assert torch.equal(registered.height_m, 9 * expected)


@pytest.mark.parametrize("seed", range(3))
def test_augmentation_differs_by_crop_and_changes_labels_only_under_cloud(seed):
    torch.manual_seed(seed)
    images = torch.rand(1, 3, 48, 48).repeat(200, 1, 1, 1)
    targets = Targets(*(torch.ones(200, 48, 48) for _ in range(5)), torch.zeros(200))
    images[..., :8] = targets.building_weight[..., :8] = 0
    weights = targets.building_weight.clone()
    augmented, targets = augment_batch(images, targets, np.random.default_rng(seed))
    assert 0 <= augmented.min() < augmented.max() <= 1
    assert not augmented[..., :8].any()
    assert len(augmented.mean(dim=(1, 2, 3)).unique()) > 190
    is_hidden = targets.building == 0
    assert 0 < is_hidden.float().mean() < 0.05
    assert augmented.amin(dim=1)[..., 8:][is_hidden[..., 8:]].min() > 0.6
    assert torch.equal(targets.height_m == 0, is_hidden)
    assert torch.equal(targets.building_weight, weights)


@pytest.mark.parametrize("shape", [(16, 40), (40, 16), (16, 16, 3, 3)])
def test_muon_orthogonalizes_stacked_matrices_independently(shape):
    torch.manual_seed(0)
    stack = [torch.zeros(shape, requires_grad=True) for _ in range(2)]
    for weights, scale in zip(stack, (1e-3, 1e3), strict=True):
        weights.grad = torch.randn(shape) * scale
    Muon([{"params": stack, "lr": 1.0}], 0, torch.float32).step()
    for weights in stack:
        singular_values = torch.linalg.svdvals(weights.flatten(1))
        assert singular_values.max() < 2 * singular_values.min()
        assert weights.std().item() == pytest.approx(0.2, rel=0.25)
        assert torch.cosine_similarity(weights.flatten(), weights.grad.flatten(), dim=0) < -0.8
