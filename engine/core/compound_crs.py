"""Identifies the 3D CRS that the elevations of buildings refer to."""

from .crs import MIN_MATCH_CONFIDENCE, create_spatial_reference


def find_compound_crs(crs: str | None) -> str | None:
    """Return "EPSG:n" for a compound CRS that EPSG registers and whose vertical unit is the meter, else None.

    `ground_z` is always in meters, and CityJSON and GeoJSON can name a CRS only by a single code.
    """
    if not crs:
        return None
    reference = create_spatial_reference(crs)
    if not reference.IsCompound() or reference.GetTargetLinearUnits("VERT_CS") != 1:
        return None
    for match, confidence in reference.FindMatches():
        if confidence >= MIN_MATCH_CONFIDENCE and match.IsCompound() and match.GetAuthorityName(None) == "EPSG":
            return f"EPSG:{match.GetAuthorityCode(None)}"
    return None
