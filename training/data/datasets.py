"""The data sets that the bundled imagery model is trained on. Adding a set takes one line in `DATASETS`."""

from dataclasses import dataclass
from pathlib import Path

RENDERED = "rendered"
TRAIN_DIRECTORY = "imagery/train"


@dataclass(frozen=True, kw_only=True)
class DatasetSpec:
    """How one directory of WebP and LabelMe files is sampled, and what its labels can be trusted for."""

    # Relative probability of drawing a crop from this set.
    sampling_weight: float
    # Glob patterns of the file stems that are never trained on. Checkpoints and thresholds are chosen on them.
    validation_patterns: tuple[str, ...] = ()
    # The loss may translate a crop's labels by this much to register them with the image.
    max_label_shift_cells: int = 0
    # False if touching buildings are merged: edges inside a label are then unknown.
    has_party_walls: bool = True
    # False if labels cover whole districts: only the background between them is used.
    has_building_labels: bool = True
    # Heights from storey counts are too low for halls, which are then left without a height.
    has_storey_heights: bool = False
    # Set only if the images have no LabelMe files. The teacher labels them.
    unlabeled_pixel_size_m: float | None = None
    # Rendering draws open ground from these sets, and roofs from those whose labels lie on the roofs.
    is_ground_source: bool = False
    is_roof_source: bool = False


DATASETS = {
    "contest-china": DatasetSpec(
        sampling_weight=20, validation_patterns=("z*",), max_label_shift_cells=8, is_ground_source=True
    ),
    "okayama": DatasetSpec(sampling_weight=7, max_label_shift_cells=2, is_roof_source=True),
    "tokyo": DatasetSpec(sampling_weight=4, max_label_shift_cells=2),
    "yokohama": DatasetSpec(sampling_weight=0, validation_patterns=("*",)),
    "new-york": DatasetSpec(sampling_weight=4.5, max_label_shift_cells=2),
    "netherlands": DatasetSpec(sampling_weight=5, is_roof_source=True),
    "nuremberg": DatasetSpec(sampling_weight=2, is_roof_source=True),
    "helsinki": DatasetSpec(sampling_weight=2.5, is_roof_source=True),
    "alicante": DatasetSpec(sampling_weight=4, max_label_shift_cells=2, has_storey_heights=True, is_roof_source=True),
    "pardubice": DatasetSpec(
        sampling_weight=4.5, max_label_shift_cells=2, has_storey_heights=True, is_ground_source=True
    ),
    "chateaugiron": DatasetSpec(sampling_weight=2.5, max_label_shift_cells=2),
    "montemurlo": DatasetSpec(sampling_weight=0, validation_patterns=("*",)),
    "inria": DatasetSpec(
        sampling_weight=6,
        validation_patterns=("kitsap*", "tyrol-w*", "vienna*"),
        max_label_shift_cells=2,
        is_ground_source=True,
        is_roof_source=True,
    ),
    "massachusetts": DatasetSpec(sampling_weight=3, max_label_shift_cells=3, is_ground_source=True),
    "boston-cambridge": DatasetSpec(
        sampling_weight=5, validation_patterns=("x3072_*",), max_label_shift_cells=2, is_roof_source=True
    ),
    "boston-storeys": DatasetSpec(sampling_weight=1.5, max_label_shift_cells=2, has_storey_heights=True),
    "kentucky": DatasetSpec(
        sampling_weight=2.5, validation_patterns=("frankfort*",), max_label_shift_cells=3, is_ground_source=True
    ),
    "hot-fair": DatasetSpec(sampling_weight=2, validation_patterns=("kampala*",)),
    "accra": DatasetSpec(sampling_weight=1.5, max_label_shift_cells=2, has_party_walls=False),
    "roboflow-world": DatasetSpec(sampling_weight=5, has_party_walls=False),
    "ucmerced-negatives": DatasetSpec(sampling_weight=1.5),
    "dubai": DatasetSpec(sampling_weight=1, has_building_labels=False),
    "california-unlabelled": DatasetSpec(sampling_weight=3.5, unlabeled_pixel_size_m=0.6),
    RENDERED: DatasetSpec(sampling_weight=13),
}


def list_validation_images(data_directory: Path, name: str) -> list[Path]:
    directory = data_directory / TRAIN_DIRECTORY / name
    return sorted(path for pattern in DATASETS[name].validation_patterns for path in directory.glob(f"{pattern}.webp"))


def list_training_images(data_directory: Path, name: str) -> list[Path]:
    images = set((data_directory / TRAIN_DIRECTORY / name).glob("*.webp"))
    return sorted(images - set(list_validation_images(data_directory, name)))
