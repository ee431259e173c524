from itertools import repeat

import numpy as np
import pytest
import torch
from torch import nn

from massing.training.data.samples import TrainingSample
from massing.training.data.targets import Targets
from massing.training.finetune.worker import compute_blend_weight
from massing.training.optimization.losses import compute_imagery_losses
from massing.training.optimization.trainer import DEPTHWISE_UPDATE_INTERVAL, Trainer, blend_weights


def test_unlabeled_edges_and_heights_have_no_gradient():
    logits = torch.zeros(2, 2, 8, 8, requires_grad=True)
    log_heights = torch.zeros(2, 3, 2, 2, requires_grad=True)
    targets = Targets(*(torch.ones(2, 8, 8) for _ in range(5)), torch.zeros(2))
    targets.edge_weight[0] = targets.height_m[0] = 0
    sum(compute_imagery_losses((logits, log_heights), targets).values()).backward()
    assert not logits.grad[0, 1].any()
    assert not log_heights.grad[0].any()
    assert (logits.grad[0, 0] < 0).all()
    assert (logits.grad[1] < 0).all()
    assert (log_heights.grad[1] < 0).all()


def test_resumed_run_matches_uninterrupted_run(tmp_path):
    def create_trainer():
        torch.manual_seed(0)
        network = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.Conv2d(16, 16, 1), nn.BatchNorm2d(16))
        return Trainer(network, lambda outputs, targets: {"error": (outputs - targets).abs().mean()}, 0.01)

    def run_steps(trainer):
        return [trainer.run_step((inputs, inputs.flip(1)), 0)["error"].item() for _ in range(DEPTHWISE_UPDATE_INTERVAL)]

    original = create_trainer()
    resumed = create_trainer()
    inputs = torch.randn(2, 16, 8, 8)
    early_losses = run_steps(original)
    assert not torch.equal(original.network[0].weight, resumed.network[0].weight)
    original.save_checkpoint(tmp_path / "checkpoint.pt")
    resumed.load_checkpoint(tmp_path / "checkpoint.pt")
    late_losses = run_steps(original)
    assert late_losses[-1] < early_losses[0]
    assert run_steps(resumed) == pytest.approx(late_losses)
    torch.testing.assert_close(resumed.ema_network.state_dict(), original.ema_network.state_dict())


def test_blend_interpolates_parameters_and_buffers():
    initial = nn.BatchNorm2d(1)
    trained = nn.BatchNorm2d(1)
    trained.weight.data.fill_(5)
    trained.running_mean.fill_(8)
    blend_weights(initial, trained, 0.25)
    assert (initial.weight.item(), initial.running_mean.item()) == (2, 2)


@pytest.mark.parametrize(("measured_count", "expected_weight"), [(0, 1), (20, 0.5), (1800, 0.9)])
def test_blend_weight_depends_on_measured_height_count(measured_count, expected_weight):
    labels = np.arange(2001)[None]
    heights = np.where(labels[0] > 0, 10, np.nan)
    sample = TrainingSample(
        np.zeros((3, 1, 2001)), labels >= 0, labels, heights, log_height_std=0.3 * (labels[0] > measured_count)
    )
    assert compute_blend_weight([sample]) == pytest.approx(expected_weight)


@pytest.mark.parametrize("freezes_batch_norm", [True, False])
def test_frozen_batch_norm_keeps_its_statistics(freezes_batch_norm):
    network = nn.Sequential(nn.Conv2d(16, 16, 1), nn.BatchNorm2d(16))
    trainer = Trainer(
        network,
        lambda outputs, targets: {"error": (outputs - targets).abs().mean()},
        0.01,
        freezes_batch_norm=freezes_batch_norm,
    )
    inputs = torch.randn(2, 16, 8, 8)
    list(trainer.run(repeat((inputs, inputs)), 0.001, 1))
    assert bool(network[1].running_mean.any()) != freezes_batch_norm
