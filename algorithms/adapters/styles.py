"""The 2D and 3D styles that are applied when QGIS loads a result."""

from collections.abc import Callable
from typing import ClassVar

from qgis.core import (
    Qgis,
    QgsCategorizedSymbolRenderer,
    QgsExpression,
    QgsFillSymbol,
    QgsGraduatedSymbolRenderer,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingLayerPostProcessorInterface,
    QgsProject,
    QgsProperty,
    QgsRendererCategory,
    QgsRendererRange,
    QgsUnitTypes,
    QgsVectorLayer,
)
from qgis.PyQt import sip
from qgis.PyQt.QtGui import QColor

from ...engine.runtime.schema import FIELD_ALIASES, HEIGHT_COLORS
from ...engine.scoring.matches import FALSE_NEGATIVE, FALSE_POSITIVE, TRUE_POSITIVE
from ..framework.base import tr
from ..framework.run_context import RunContext

OUTCOME_COLORS = {TRUE_POSITIVE: "#67a9cf", FALSE_POSITIVE: "#e66101", FALSE_NEGATIVE: "#7b3294"}
# A height class with this upper bound is labelled as open-ended.
UNBOUNDED_HEIGHT_M = 9999
# NULL heights are mapped to this value, which has a class of its own.
NULL_HEIGHT_VALUE = -1


class StylePostProcessor(QgsProcessingLayerPostProcessorInterface):
    # Without a reference from Python, QGIS would call the empty method of the base class.
    _instances: ClassVar[list["StylePostProcessor"]] = []

    def __init__(self, style: Callable[[QgsVectorLayer], None]) -> None:
        super().__init__()
        self.apply_style = style
        live_instances = [instance for instance in StylePostProcessor._instances if not sip.isdeleted(instance)]
        StylePostProcessor._instances = [*live_instances, self]

    def postProcessLayer(
        self, layer: QgsVectorLayer, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> None:
        for index, name in enumerate(layer.fields().names()):
            if name in FIELD_ALIASES:
                layer.setFieldAlias(index, tr(FIELD_ALIASES[name]))
        self.apply_style(layer)
        layer.triggerRepaint()


def set_style_on_load(run_context: RunContext, destination: str, style: Callable[[QgsVectorLayer], None]) -> str:
    if run_context.context.willLoadLayerOnCompletion(destination):
        run_context.context.layerToLoadOnCompletionDetails(destination).setPostProcessor(StylePostProcessor(style))
    return destination


def move_layer_to_load(run_context: RunContext, old_source: str, new_source: str) -> None:
    """Load `new_source` on completion in place of `old_source`, with its name and style."""
    layers = run_context.context.layersToLoadOnCompletion()
    if old_source == new_source or old_source not in layers:
        return
    details = layers.pop(old_source)
    # QGIS deletes the post-processor of a source that is removed from the mapping.
    if post_processor := details.postProcessor():
        details = QgsProcessingContext.LayerDetails(details.name, details.project, details.outputName)
        details.setPostProcessor(StylePostProcessor(post_processor.apply_style))
    run_context.context.setLayersToLoadOnCompletion(layers | {new_source: details})


def style_by_height(
    run_context: RunContext, destination: str, field: str = "height", *, has_solids: bool = False
) -> str:
    return set_style_on_load(
        run_context, destination, lambda layer: apply_height_renderer(layer, field, has_solids=has_solids)
    )


def style_by_outcome(run_context: RunContext, destination: str) -> str:
    return set_style_on_load(run_context, destination, _apply_outcome_renderer)


def create_fill_symbol(color: str) -> QgsFillSymbol:
    return QgsFillSymbol.createSimple({"color": color, "outline_color": "#33302e", "outline_width": "0.15"})


def apply_height_renderer(layer: QgsVectorLayer, field: str, *, has_solids: bool = False) -> None:
    """Set a graduated 2D renderer on `field`, a height in metres, and a 3D renderer that extrudes all but solids."""
    height_expression = QgsExpression.quotedColumnRef(field)
    ranges = []
    lower = 0
    for upper, color in HEIGHT_COLORS.items():
        label = f"{lower} - {upper} m" if upper < UNBOUNDED_HEIGHT_M else tr("over {} m").format(lower)
        ranges.append(QgsRendererRange(lower, upper, create_fill_symbol(color), label))
        lower = upper
    ranges.append(
        QgsRendererRange(NULL_HEIGHT_VALUE, NULL_HEIGHT_VALUE / 2, create_fill_symbol("#cccccc"), tr("unknown"))
    )
    layer.setRenderer(QgsGraduatedSymbolRenderer(f"coalesce({height_expression}, {NULL_HEIGHT_VALUE})", ranges))
    _apply_3d_renderer(layer, None if has_solids else height_expression)


def _apply_3d_renderer(layer: QgsVectorLayer, extrusion_expression: str | None) -> None:
    try:
        from qgis._3d import QgsPhongMaterialSettings, QgsPolygon3DSymbol, QgsVectorLayer3DRenderer
    except ImportError:  # A build of QGIS without the 3D view.
        return
    material = QgsPhongMaterialSettings()
    material.setDiffuse(QColor("#f2d9b0"))
    material.setAmbient(QColor("#70604c"))
    symbol = QgsPolygon3DSymbol()
    symbol.setMaterialSettings(material)
    symbol.setEdgesEnabled(True)
    if extrusion_expression:
        symbol.setAltitudeClamping(Qgis.AltitudeClamping.Terrain)
        key = QgsPolygon3DSymbol.Property.ExtrusionHeight
        expression = f"{extrusion_expression} * {_get_scene_units_per_meter(layer)!r}"
    else:
        # Moves the floor onto the view's terrain, whether that is flat or a DEM.
        symbol.setAltitudeClamping(Qgis.AltitudeClamping.Relative)
        key = QgsPolygon3DSymbol.Property.Height
        expression = '-"ground_z"'
    symbol.dataDefinedProperties().setProperty(key, QgsProperty.fromExpression(expression))
    renderer = QgsVectorLayer3DRenderer(symbol)
    renderer.setLayer(layer)
    layer.setRenderer3D(renderer)


def _get_scene_units_per_meter(layer: QgsVectorLayer) -> float:
    """A 3D view extrudes in the unit of the project's CRS, which an empty project takes from its first layer."""
    project = layer.project() or QgsProject.instance()
    for crs in (project.crs(), layer.crs()):
        if crs.isValid() and not crs.isGeographic():
            return QgsUnitTypes.fromUnitToUnitFactor(Qgis.DistanceUnit.Meters, crs.mapUnits())
    return 1.0


def _apply_outcome_renderer(layer: QgsVectorLayer) -> None:
    categories = [
        QgsRendererCategory(outcome, create_fill_symbol(color), tr(outcome))
        for outcome, color in OUTCOME_COLORS.items()
    ]
    layer.setRenderer(QgsCategorizedSymbolRenderer("outcome", categories))
    layer.setOpacity(0.75)
