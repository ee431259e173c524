"""The post-processing parameters that belong to a model's weights, and are stored in its metadata."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ModelCalibration:
    """Each field name is a metadata key. A model that lacks the key gets the default, so the defaults never change."""

    # A building cell's probability exceeds this.
    building_threshold: float = 0.35
    # A core cell's building probability exceeds its edge probability by this much.
    core_margin: float = 0.42
    # For these two, see `VectorizationOptions`.
    min_confidence: float = 0.62
    boundary_uncertainty: float = 0.5
    # Multiplies the width of the height interval, in log space.
    interval_scale: float = 1.0


VALID_RANGES = {
    "building_threshold": (0.01, 0.99),
    "core_margin": (-1, 1),
    "min_confidence": (0, 1),
    "boundary_uncertainty": (0, 2),
    "interval_scale": (0.1, 10),
}
