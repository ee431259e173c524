"""The table of length units."""

from typing import NamedTuple


class LengthUnit(NamedTuple):
    # As the UNIT parameter and the --unit option show it.
    name: str
    meters: float
    epsg_code: int
    # Lowercase spellings that raster metadata uses.
    aliases: tuple[str, ...]


# The order is that of the UNIT parameter's values, which saved models store as indices.
LENGTH_UNITS = (
    LengthUnit("metres", 1.0, 9001, ("m", "metre", "meter", "metres", "meters")),
    LengthUnit("feet", 0.3048, 9002, ("ft", "foot", "feet")),
    LengthUnit("US survey feet", 1200 / 3937, 9003, ("us survey foot", "ftus")),
)
METERS_PER_UNIT = {unit.name: unit.meters for unit in LENGTH_UNITS}
METERS_PER_EPSG_UNIT = {unit.epsg_code: unit.meters for unit in LENGTH_UNITS}


def get_meters_per_unit(alias: str) -> float | None:
    """Return the length in meters of the unit that `alias` names, in any case, or None if it names none."""
    return next((unit.meters for unit in LENGTH_UNITS if alias.lower() in unit.aliases), None)
