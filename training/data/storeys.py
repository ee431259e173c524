"""Model-labelled storey counts for some of the height contest's tiles, whose original heights are unavailable."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from ...engine.formats.labelme import read_shapes
from ...engine.imagery.raster import RasterFile
from ...engine.runtime.file_io import read_json
from .samples import TrainingSample, create_sample, read_labelme_sample

# The published quartiles of the contest's heights are multiples of it.
STOREY_HEIGHT_M = 3


@cache
def _read_storey_counts() -> dict[str, dict[str, int]]:
    """For each tile, the storey counts of its larger buildings, by their index in its list of shapes."""
    counts: dict[str, dict[str, int]] = read_json(Path(__file__).with_name("contest_storeys.json"))
    return counts


def has_storeys(image_path: Path) -> bool:
    return image_path.parent.name == "contest-china" and image_path.stem in _read_storey_counts()


def read_sample_with_storeys(image_path: Path) -> TrainingSample:
    if not has_storeys(image_path):
        return read_labelme_sample(image_path)
    document = read_json(image_path.with_suffix(".json"))
    buildings = read_shapes(document, image_path.name)
    for index, storeys in _read_storey_counts()[image_path.stem].items():
        buildings[int(index)] = replace(buildings[int(index)], height=STOREY_HEIGHT_M * storeys)
    return create_sample(RasterFile(str(image_path)), buildings, document["pixel_size"])
