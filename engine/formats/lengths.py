"""Parses heights and elevations from field values, which may be text with a unit."""

import math
import re
import unicodedata

from ..runtime.errors import InputError
from ..runtime.units import METERS_PER_UNIT

METERS_PER_FOOT = METERS_PER_UNIT["feet"]
INCHES_PER_FOOT = 12
MAX_BUILDING_HEIGHT_M = 1000
MIN_ELEVATION_M = -500
MAX_ELEVATION_M = 9000
# A larger magnitude is a no-data value, such as the limit of a 32-bit type.
MAX_MAGNITUDE = 1e9
POSITIVE_NO_DATA_VALUES = frozenset({9999, 32767, 65535, 99999, 999999})
NULL_TOKENS = frozenset({"", "null", "none", "nan", "na", "n/a", "#n/a", "-", "unknown"})

_ASCII_PUNCTUATION = str.maketrans("\u2032\u2019\u2033\u201d\u2212\u2013", "''\"\"--")
_METERS = re.compile(r"(?P<number>[-+.,\de ]+?) ?(?:m|meters?|metres?)?")
_FEET_AND_INCHES = re.compile(
    r"(?P<number>[-+.,\d ]+?) ?(?:ft\.?|feet|foot|')(?:[- ]*(?P<inches>\d+(?:\.\d+)?) ?(?:in\.?|inch|inches|\"|'')?)?"
)
_GROUPED_DIGITS = re.compile(r"[+-]?[1-9]\d{0,2}(?P<separator>[,. ])\d{3}(?:(?!(?P=separator))[.,]\d+)?")


def parse_height(value: object, source: str) -> float | None:
    """Return a building's height in metres, or None for a null, a negative number or a no-data value."""
    height = parse_length(value, source)
    return None if height is None or height < 0 or height in POSITIVE_NO_DATA_VALUES else height


def parse_elevation(value: object, source: str) -> float | None:
    """Return a ground elevation in metres, or None for a null or a value outside the range of land elevations."""
    elevation = parse_length(value, source, quantity="an elevation", max_length_m=MAX_ELEVATION_M)
    return elevation if elevation is not None and MIN_ELEVATION_M < elevation < MAX_ELEVATION_M else None


def parse_length(
    value: object, source: str, *, quantity: str = "a height", max_length_m: float = MAX_BUILDING_HEIGHT_M
) -> float | None:
    """Return metres from 12, "12,5", "12 m", "1,200 ft" or 12'6", or None for a null.

    `source` and `quantity` name the value in an error message. A comma before three digits is a decimal separator
    where a thousands separator would give `max_length_m` or more. Raises InputError for invalid or ambiguous text.
    """
    if value is None:
        return None
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value) if abs(value) < MAX_MAGNITUDE else None
    text = " ".join(unicodedata.normalize("NFKC", str(value).translate(_ASCII_PUNCTUATION)).lower().split())
    if text in NULL_TOKENS:
        return None
    error_prefix = f"{source} has {quantity}, {str(value)[:40]!r}, that"
    imperial_match = _FEET_AND_INCHES.fullmatch(text)
    match = imperial_match or _METERS.fullmatch(text)
    meters_per_unit = METERS_PER_FOOT if imperial_match else 1.0
    try:
        numbers = _parse_number(match["number"] if match else "")
    except ValueError as error:
        raise InputError(f"{error_prefix} is not a number of metres or feet.") from error
    number = numbers[0]
    if len(numbers) > 1 and abs(numbers[1]) * meters_per_unit < max_length_m:
        if not imperial_match:
            raise InputError(f"{error_prefix} is ambiguous: write {numbers[0]:g} or {numbers[1]:g}.")
        number = numbers[1]
    if imperial_match and imperial_match["inches"]:
        number += math.copysign(float(imperial_match["inches"]) / INCHES_PER_FOOT, number)
    return number * meters_per_unit if abs(number) < MAX_MAGNITUDE else None


def _parse_number(text: str) -> list[float]:
    """Return the possible values: two for "1,200", with the comma as a decimal and as a thousands separator."""
    match = _GROUPED_DIGITS.fullmatch(text)
    if not match:
        return [float(text.replace(",", "."))]
    grouped_value = float(text.replace(match["separator"], "").replace(",", "."))
    if match["separator"] == " " or ("," in text and "." in text):
        return [grouped_value]
    return [float(text)] if match["separator"] == "." else [float(text.replace(",", ".")), grouped_value]
