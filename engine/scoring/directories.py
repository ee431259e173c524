"""Scores a directory, a ZIP or a SpaceNet CSV against another, pairing their entries by image name."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import shapely

from ..core.building import Building, get_geometries, replace_geometries
from ..core.crs import reproject_geometries
from ..formats import height_contest
from ..formats.geojson import read_features
from ..formats.labelme import read_shapes
from ..runtime.errors import InputError, MassingError
from ..runtime.file_io import read_json
from ..runtime.progress import NULL_PROGRESS, Progress
from .comparison import compare_buildings
from .evaluation import EvaluationResult
from .look_angles import parse_look_angle_bin
from .matches import MatchRecord, create_match_records
from .sources import Entry, index_entries, is_supported_file_name, open_source_files

SPACENET_MIN_AREA_PX = 20
_SPACENET_AOI_NAME = re.compile(r"AOI_\d+_[A-Za-z]+")


@dataclass(frozen=True)
class _GroundTruth:
    """The ground truth of one image, and the scoring settings that its format implies. `crs` is None for pixels."""

    buildings: list[Building]
    crs: str | None = None
    uses_contest_rules: bool = False
    default_min_area: float = 0


def _parse_document(document: Any, name: str) -> tuple[list[Building], str | None]:
    """Return the buildings and the CRS of a GeoJSON document, or the buildings and None for LabelMe."""
    if isinstance(document, dict) and "shapes" not in document and "type" in document:
        return read_features(document, name)
    return read_shapes(document, name), None


def _is_contest_tile(document: dict[str, Any], buildings: list[Building]) -> bool:
    tile_size = height_contest.TILE_SIZE_PX
    if "imageWidth" in document:
        return document["imageWidth"] == document.get("imageHeight") == tile_size
    return "shapes" in document and bool((shapely.bounds(get_geometries(buildings)) <= tile_size).all())


def _read_ground_truth(entry: Entry, contest_rules: bool | None) -> _GroundTruth:
    if isinstance(entry, list):
        return _GroundTruth(entry, default_min_area=SPACENET_MIN_AREA_PX)
    document = read_json(entry)
    buildings, crs = _parse_document(document, entry.name)
    if crs:
        return _GroundTruth(buildings, crs)
    if contest_rules is None:
        contest_rules = _is_contest_tile(document, buildings)
    if contest_rules:
        return _GroundTruth(height_contest.read_contest_shapes(document, entry.name), uses_contest_rules=True)
    return _GroundTruth(buildings)


def _read_prediction(entry: Entry, ground_truth: _GroundTruth) -> list[Building]:
    """Return the predicted buildings in the coordinates of `ground_truth`."""
    if isinstance(entry, list):
        name = "The CSV"
        buildings = entry
        crs = None
    elif ground_truth.uses_contest_rules:
        has_heights = any(building.height is not None for building in ground_truth.buildings)
        return height_contest.read_submission(read_json(entry), entry.name, require_heights=has_heights)
    else:
        name = entry.name
        buildings, crs = _parse_document(read_json(entry), name)
    if crs and ground_truth.crs:
        return replace_geometries(buildings, reproject_geometries(get_geometries(buildings), crs, ground_truth.crs))
    if crs or ground_truth.crs:
        raise InputError(
            f"{name} is in {crs or 'pixel coordinates'}, "
            f"but its ground truth is in {ground_truth.crs or 'pixel coordinates'}."
        )
    return buildings


def _label_records(records: list[MatchRecord], image_name: str) -> list[MatchRecord]:
    aoi_match = _SPACENET_AOI_NAME.match(image_name)
    group = aoi_match[0] if aoi_match else None
    look_angle_bin = parse_look_angle_bin(image_name)
    return [record._replace(location=image_name, group=group, look_angle_bin=look_angle_bin) for record in records]


def score_directories(
    predicted_path: Path,
    ground_truth_path: Path,
    *,
    min_area: float | None = None,
    contest_rules: bool | None = None,
    progress: Progress = NULL_PROGRESS,
) -> EvaluationResult:
    """Score each ground-truth entry against the prediction of the same name, and pool the metrics.

    `min_area` is in square metres for GeoJSON and otherwise in pixels; None selects the format's default. If
    `contest_rules` is None, the rules apply where the ground truth is a LabelMe tile of the contest's size.
    A missing or invalid prediction is scored as empty and listed in `file_errors`.
    Raises InputError if either path cannot be listed, or if the ground truth is empty or invalid.
    """
    comparisons = []
    records = []
    file_errors = []
    with (
        open_source_files(predicted_path) as predicted_files,
        open_source_files(ground_truth_path) as ground_truth_files,
    ):
        predicted_entries = index_entries(predicted_files, predicted_path.name)
        ground_truth_entries = index_entries(ground_truth_files, ground_truth_path.name)
        if not ground_truth_entries:
            raise InputError(f"{ground_truth_path.name} contains no LabelMe, GeoJSON or SpaceNet CSV files.")
        is_single_file = predicted_path.is_file() and is_supported_file_name(predicted_path.name)
        if is_single_file and len(predicted_entries) == len(ground_truth_entries) == 1:
            # A single file is paired with a single ground truth whatever their names.
            predicted_entries = dict(zip(ground_truth_entries, predicted_entries.values(), strict=True))
        for name, entry in progress.track(list(ground_truth_entries.items())):
            ground_truth = _read_ground_truth(entry, contest_rules)
            try:
                if name not in predicted_entries:
                    raise InputError(f"{name} is missing from {predicted_path.name}.")
                predicted = _read_prediction(predicted_entries[name], ground_truth)
            except MassingError as error:
                predicted = []
                file_errors.append(f"{error} It is scored as empty.")
            comparison = compare_buildings(
                predicted,
                ground_truth.buildings,
                ground_truth.crs,
                min_area=ground_truth.default_min_area if min_area is None else min_area,
            )
            comparisons.append(comparison)
            records += _label_records(create_match_records(comparison), name)
    unpaired_names = [name for name in predicted_entries if name not in ground_truth_entries]
    evaluation = EvaluationResult.from_comparisons(comparisons, records, ground_truth.crs)
    evaluation.file_errors = file_errors + [f"{name} has no ground truth, and is skipped." for name in unpaired_names]
    return evaluation
