import numpy as np
import pytest

from massing.engine.formats.lengths import parse_elevation, parse_height
from massing.engine.runtime.errors import InputError


@pytest.mark.parametrize("value", [-9999, "-9999", -9999.0, -32768, -1, -3.4e38, "3.4E+38", 9999, 65535, "#N/A"])
def test_no_data_height_is_null(value):
    assert parse_height(value, "layer") is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,200 ft", 365.76),
        ("1 200 ft", 365.76),
        ("1,200.5 ft", 365.9124),
        ("1.200,5 ft", 365.9124),
        ("12,500 ft", 3.81),
        ("12'6\"", 3.81),
        ("12' 6''", 3.81),
        ("12\u20326\u2033", 3.81),
        ("12 ft 6 in", 3.81),
        ("12,345", 12.345),
        ("1.200", 1.2),
        ("12\u00a0m", 12),
        ("1.25E+01", 12.5),
        ("0", 0),
    ],
)
def test_text_height_is_converted_to_meters(text, expected):
    assert parse_height(text, "layer") == pytest.approx(expected)


@pytest.mark.parametrize("text", ["12;15", "10-12", "1,2,3", "12 6", "3 floors", "e", True])
def test_invalid_height_raises_with_source_and_value(text):
    with pytest.raises(InputError, match=f"feature 7, has a height, '{text}'"):
        parse_height(text, "layer, feature 7,")


def test_formatted_heights_round_trip():
    for height in np.random.default_rng(0).uniform(0, 800, 200):
        feet, inches = divmod(round(height / 0.0254), 12)
        for text in (f"{height:.3f}", f"{height:.3f} m".replace(".", ","), f"{feet:,}'{inches}\""):
            assert parse_height(text, "layer") == pytest.approx(height, abs=0.013)


def test_elevation_may_be_negative_but_not_ambiguous():
    assert [parse_elevation(value, "layer") for value in (-4.5, "\u22124,5", -9999, 32767)] == [-4.5, -4.5, None, None]
    with pytest.raises(InputError, match=r"ambiguous: write 1\.2 or 1200"):
        parse_elevation("1,200", "layer")
