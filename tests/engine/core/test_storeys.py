import numpy as np
import pytest
import shapely

from massing.engine.core.storeys import estimate_storey_fields
from massing.engine.elevation.roof_heights import RoofSamples, measure_roofs

CELL_SIZE_M = 0.25


def estimate_from_roof(compute_heights, length=12, width=8, **options):
    """Sample `compute_heights(x, y)`, whose arguments run from 0 to 1 along the length and the width."""
    shape = round(length / CELL_SIZE_M), round(width / CELL_SIZE_M)
    x, y = (np.indices(shape).reshape(2, -1) + 0.5) / np.array(shape)[:, None]
    ground = np.full_like(x, 100)
    samples = RoofSamples(ground + compute_heights(x, y), ground, np.ones_like(x))
    heights = measure_roofs(samples, np.zeros(len(x), int), 1)
    footprints = np.array([shapely.box(0, 0, *shape)])
    fields = estimate_storey_fields(heights, footprints, np.array([length * width], float), **options)
    return {name: column.item() for name, column in fields.items()}


@pytest.mark.parametrize(
    ("eave", "rise", "storeys"),
    [(2.2, 0, 1), (5.6, 0, 2), (9.8, 0, 3), (60, 0, 20), (2.8, 3, 1), (3, 4, 1), (5.5, 3.5, 2), (6, 4, 2), (3, 6, 2)],
)
def test_flat_and_gabled_roofs(eave, rise, storeys):
    fields = estimate_from_roof(lambda x, y: eave + rise * (1 - np.abs(2 * y - 1)))
    assert fields == pytest.approx(
        {"storeys": storeys, "floor_area": 96 * storeys, "volume": 96 * (eave + rise / 2)}, abs=0.1
    )


@pytest.mark.parametrize(
    ("low", "high", "high_fraction", "storeys"), [(3, 9, 0.5, 3), (6, 60, 0.25, 2), (6, 60, 0.5, 20)]
)
def test_floor_area_follows_roof_steps(low, high, high_fraction, storeys):
    volume = 96 * (low + (high - low) * high_fraction)
    fields = estimate_from_roof(lambda x, y: np.where(x < high_fraction, high, low))
    assert fields == pytest.approx({"storeys": storeys, "floor_area": volume / 3, "volume": volume})


@pytest.mark.parametrize(("length", "width", "height", "storeys"), [(80, 40, 9, 1), (200, 14, 9, 3), (80, 40, 30, 10)])
def test_only_deep_and_low_buildings_are_halls(length, width, height, storeys):
    fields = estimate_from_roof(lambda x, y: height, length, width)
    assert (fields["storeys"], fields["floor_area"]) == (storeys, storeys * length * width)


def test_ground_inside_a_footprint_adds_no_volume():
    fields = estimate_from_roof(lambda x, y: np.where(x < 0.75, 12, 0))
    assert fields == {"storeys": 4, "floor_area": 72 * 4, "volume": 72 * 12}


def test_storey_height_is_applied():
    assert estimate_from_roof(lambda x, y: 12, storey_height_m=4) == {"storeys": 3, "floor_area": 288, "volume": 1152}


def test_height_alone_gives_a_prism_and_nan_stays_nan():
    footprints = np.array([shapely.box(0, 0, 10, 10)] * 2 + [shapely.Polygon()])
    fields = estimate_storey_fields({"height": np.array([7.9, 9, np.nan])}, footprints, np.array([100, 100, 0.0]))
    np.testing.assert_array_equal(list(fields.values()), [[2, 3, np.nan], [200, 300, np.nan], [790, 900, np.nan]])
