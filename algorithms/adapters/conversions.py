"""Converts coordinate reference systems, bounds and geometries to and from QGIS types."""

from qgis.core import Qgis, QgsCoordinateReferenceSystem, QgsGeometry, QgsMapLayer, QgsRectangle

from ...engine.core.grid import Bounds

# The length of a WKT prefix that contains the keyword and the start of the CRS name.
WKT_PREFIX_LENGTH = 40


def to_wkt(crs: QgsCoordinateReferenceSystem) -> str | None:
    """Return None for an invalid CRS, and for the "Undefined" placeholder CRSs of a GeoPackage."""
    wkt = crs.toWkt(Qgis.CrsWktVariant.Preferred) if crs.isValid() else ""
    is_placeholder = '["undefined ' in wkt[:WKT_PREFIX_LENGTH].lower()
    return wkt if wkt and not is_placeholder else None


def to_qgis_crs(crs: str | None) -> QgsCoordinateReferenceSystem:
    return QgsCoordinateReferenceSystem(crs) if crs else QgsCoordinateReferenceSystem()


def get_assigned_crs(layer: QgsMapLayer) -> str | None:
    """Return the layer's CRS if it overrides the CRS of the file."""
    return to_wkt(layer.crs()) if layer.crs() != layer.dataProvider().crs() else None


def to_bounds(rectangle: QgsRectangle) -> Bounds:
    return rectangle.xMinimum(), rectangle.yMinimum(), rectangle.xMaximum(), rectangle.yMaximum()


def to_qgis_geometry(wkb: bytes | None) -> QgsGeometry:
    geometry = QgsGeometry()
    if wkb:
        geometry.fromWkb(wkb)
    return geometry
