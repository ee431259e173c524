"""The training losses."""

import torch
from torch import Tensor
from torch.nn import functional

from ..data.targets import Targets, register_targets

# Of the height outputs, in their order.
HEIGHT_QUANTILES = (0.5, 0.1, 0.9)
HEIGHT_STRIDE = 4
MIN_HEIGHT_M = 2.0
# A cell of this height has weight 1. Towers are rare, and an error on them costs the most metres.
REFERENCE_HEIGHT_M = 10.0
HEIGHT_WEIGHT_EXPONENT = 0.25
# Bounds the gradient of a batch with few known heights.
MIN_HEIGHT_COVERAGE = 0.02
SOFT_IOU_WEIGHT = 0.6
SOFT_IOU_SMOOTHING_CELLS = 100
EDGE_LOSS_WEIGHT = 0.7
HEIGHT_LOSS_WEIGHT = 1.0


def compute_mask_loss(logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Cross entropy plus soft IoU, as in the SpaceNet MVOI paper (Weir et al., 2019)."""
    logits = logits.float()
    entropy = (weight * functional.binary_cross_entropy_with_logits(logits, target, reduction="none")).sum()
    probability = torch.sigmoid(logits)
    intersection = (weight * probability * target).sum()
    union = (weight * (probability + target)).sum() - intersection
    soft_iou = (intersection + SOFT_IOU_SMOOTHING_CELLS) / (union + SOFT_IOU_SMOOTHING_CELLS)
    return entropy / (weight.sum() + 1) + SOFT_IOU_WEIGHT * (1 - soft_iou)


def compute_height_loss(log_quantiles: Tensor, height_m: Tensor) -> Tensor:
    """Pinball loss on the median and an 80% interval of log height, where `height_m` is above zero."""
    height_m = height_m[:, HEIGHT_STRIDE // 2 :: HEIGHT_STRIDE, HEIGHT_STRIDE // 2 :: HEIGHT_STRIDE]
    log_height = height_m.clamp(min=MIN_HEIGHT_M).log()
    # Weighted by the prediction alone, towers come out too low; by the label alone, all else comes out too high.
    height_product = (log_height + log_quantiles[:, 0].detach()).exp() / REFERENCE_HEIGHT_M**2
    weight = torch.where(height_m > 0, height_product**HEIGHT_WEIGHT_EXPONENT, 0)
    errors = (log_height - prediction for prediction in log_quantiles.unbind(dim=1))
    pinball = sum(
        torch.maximum(quantile * error, (quantile - 1) * error)
        for quantile, error in zip(HEIGHT_QUANTILES, errors, strict=True)
    )
    return (pinball * weight).sum() / (weight.sum() + MIN_HEIGHT_COVERAGE * weight.numel())


def compute_lidar_losses(logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """`targets` has shape (batch, 2, rows, columns): the building mask and the loss weight."""
    building, weight = targets.unbind(dim=1)
    return {"building": compute_mask_loss(logits[:, 0], building, weight)}


def compute_imagery_losses(outputs: tuple[Tensor, Tensor], targets: Targets) -> dict[str, Tensor]:
    """`outputs` are the logits of building and edge, and the log height quantiles."""
    logits, log_quantiles = outputs
    targets = register_targets(targets, logits[:, 0].detach().float().sigmoid())
    return {
        "building": compute_mask_loss(logits[:, 0], targets.building, targets.building_weight),
        "edge": EDGE_LOSS_WEIGHT * compute_mask_loss(logits[:, 1], targets.edge, targets.edge_weight),
        "height": HEIGHT_LOSS_WEIGHT * compute_height_loss(log_quantiles, targets.height_m),
    }
