"""A point cloud layer's filter as an expression tree that numpy evaluates and Dask can pickle."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..runtime.errors import InputError

# QGIS attribute names that differ from laspy's dimension names by more than case and underscores.
DIMENSION_ALIASES = {"infrared": "nir", "scanchannel": "scannerchannel"}
SCAN_ANGLE_STEP_DEGREES = 0.006


@dataclass(frozen=True)
class Operation:
    """A numpy function of its operands. A string operand is an attribute name."""

    function: np.ufunc
    operands: tuple["Expression", ...]


Expression = Operation | str | float


def evaluate_expression(expression: Expression, chunk: Any) -> np.ndarray:
    """Return the value of `expression` for each point of a laspy point record."""
    if isinstance(expression, Operation):
        with np.errstate(all="ignore"):
            return expression.function(*(evaluate_expression(operand, chunk) for operand in expression.operands))
    values = _read_attribute(expression, chunk) if isinstance(expression, str) else expression
    return np.broadcast_to(np.asarray(values, float), len(chunk))


def _read_attribute(attribute: str, chunk: Any) -> Any:
    # "X", "Y" and "Z" map to laspy's lower-case, scaled coordinates.
    dimensions = {_normalize_name(name): name for name in (*chunk.point_format.dimension_names, "x", "y", "z")}
    key = _normalize_name(attribute)
    if key == "scananglerank" and "scanangle" in dimensions:
        return np.asarray(chunk.scan_angle) * SCAN_ANGLE_STEP_DEGREES
    if name := dimensions.get(key) or dimensions.get(DIMENSION_ALIASES.get(key, key)):
        return chunk[name]
    raise InputError(
        f"The layer's filter uses the attribute {attribute}, which LAS point format {chunk.point_format.id} lacks."
    )


def _normalize_name(name: str) -> str:
    return name.replace("_", "").lower()
