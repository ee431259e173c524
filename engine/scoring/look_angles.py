"""SpaceNet MVOI: F1 by look angle, and the generalization score G across look angles."""

import re
from collections.abc import Iterable, Mapping
from statistics import fmean

from ..runtime.errors import InputError
from .matches import MatchRecord, compute_group_metrics
from .metrics import Metrics

LOOK_ANGLE_BINS = ("NADIR", "OFF", "VOFF")
MAX_NADIR_ANGLE_DEGREES = 25
MIN_VERY_OFF_NADIR_ANGLE_DEGREES = 40


def get_look_angle_bin(degrees: float) -> str:
    if abs(degrees) <= MAX_NADIR_ANGLE_DEGREES:
        return "NADIR"
    if abs(degrees) < MIN_VERY_OFF_NADIR_ANGLE_DEGREES:
        return "OFF"
    return "VOFF"


def parse_look_angle_bin(name: str) -> str | None:
    """Return the bin of a SpaceNet image name such as `Atlanta_nadir27_catid_...`, or None if it has no angle."""
    match = re.search(r"nadir(\d+)", name, re.IGNORECASE)
    return get_look_angle_bin(int(match[1])) if match else None


def compute_look_angle_metrics(records: Iterable[MatchRecord]) -> Metrics:
    """Return F1 per bin, and its mean over the bins that have buildings."""
    metrics_by_bin = compute_group_metrics(records, lambda record: record.look_angle_bin)
    f1_by_bin = {name: float(metrics["F1"] or 0) for name, metrics in metrics_by_bin.items()}
    mean_f1 = fmean(f1_by_bin.values()) if f1_by_bin else None
    return {f"F1_{name}": f1_by_bin.get(name) for name in LOOK_ANGLE_BINS} | {"F1_LOOK_MEAN": mean_f1}


def compute_generalization(f1: Mapping[tuple[str, str], float]) -> dict[str, float]:
    """Return G by training bin, from `f1` by (training bin, test bin). Raises InputError if an F1 is missing.

    For a model trained on Y, G is the mean over the other bins X of F1(Y, X) / F1(X, X). The equation printed in
    Weir et al. (2019), "SpaceNet MVOI", differs, but this one reproduces its Table 6 from its Table 5.
    """
    test_bins = {test_bin for _, test_bin in f1}
    train_bins = {train_bin for train_bin, _ in f1}
    scores = {}
    for train_bin in sorted(train_bins & test_bins):
        ratios = []
        for test_bin in sorted(test_bins - {train_bin}):
            transfer_f1 = _get_f1(f1, train_bin, test_bin)
            reference_f1 = _get_f1(f1, test_bin, test_bin)
            if not reference_f1 > 0:
                raise InputError(f"G needs an F1 above zero for training on {test_bin} and testing on {test_bin}.")
            ratios.append(transfer_f1 / reference_f1)
        if ratios:
            scores[train_bin] = fmean(ratios)
    if not scores:
        raise InputError("G needs models trained and tested on at least two bins.")
    return scores


def _get_f1(f1: Mapping[tuple[str, str], float], train_bin: str, test_bin: str) -> float:
    if (train_bin, test_bin) not in f1:
        raise InputError(f"G needs an F1 for training on {train_bin} and testing on {test_bin}.")
    return f1[train_bin, test_bin]
