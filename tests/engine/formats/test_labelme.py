import base64

import numpy as np
import pytest
import shapely
from osgeo import gdal, gdal_array

from massing.engine.formats.labelme import read_shapes
from massing.engine.runtime.errors import InputError

TRIANGLE = {"points": [[0, 0], [9, 0], [0, 9]], "group_id": 5}


def create_mask_shape(mask, left, top, directory):
    path = directory / "mask.png"
    gdal.GetDriverByName("PNG").CreateCopy(str(path), gdal_array.OpenArray(mask.astype(np.uint8)))
    points = [[left, top], [left + mask.shape[1] - 1, top + mask.shape[0] - 1]]
    return {"shape_type": "mask", "points": points, "group_id": 7, "mask": base64.b64encode(path.read_bytes()).decode()}


@pytest.mark.parametrize(("seed", "foreground_value"), [(0, 1), (1, 255), (2, 1)])
def test_mask_shape_covers_exactly_its_pixels(seed, foreground_value, tmp_path):
    mask = np.random.default_rng(seed).random((9, 14)) < 0.6
    (building,) = read_shapes({"shapes": [create_mask_shape(mask * foreground_value, 30, 50, tmp_path)]}, "a.json")
    rows, columns = np.nonzero(mask)
    assert building.geometry.equals(shapely.union_all(shapely.box(columns + 30, rows + 50, columns + 31, rows + 51)))
    assert building.height == 7


def test_shapes_without_area_are_skipped_and_counted(tmp_path):
    shapes = [
        TRIANGLE,
        {"points": [[3, 3], [9, 9]]},
        {"points": []},
        {"points": [[0, 0], [1, 1], [2, 2]]},
        {"points": [[3, 3], [9, 9]], "shape_type": "line"},
        create_mask_shape(np.zeros((3, 3)), 0, 0, tmp_path),
    ]
    warnings = []
    assert len(read_shapes({"shapes": shapes}, "a.json", warn=warnings.append)) == 1
    assert warnings == ["Skipped 5 of the 6 shapes in a.json, which enclose no area (polygon: 3, line: 1, mask: 1)."]


@pytest.mark.parametrize("mask", [None, "", "bm90IGEgUE5H", "é"])
def test_corrupt_mask_raises_with_shape_number(mask):
    shape = {"shape_type": "mask", "points": [[0, 0], [5, 5]], "mask": mask}
    with pytest.raises(InputError, match="shape 2, has a mask"):
        read_shapes({"shapes": [TRIANGLE, shape]}, "a.json")
