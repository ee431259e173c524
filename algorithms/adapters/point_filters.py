"""Converts a point cloud layer's subset string into an expression that the engine evaluates."""

from functools import reduce

import numpy as np
from qgis.core import (
    QgsExpression,
    QgsExpressionNode,
    QgsExpressionNodeBinaryOperator,
    QgsExpressionNodeColumnRef,
    QgsExpressionNodeInOperator,
    QgsExpressionNodeLiteral,
    QgsExpressionNodeUnaryOperator,
)

from ...engine.lidar.point_filter import Expression, Operation
from ...engine.runtime.errors import InputError

UNARY_FUNCTIONS: dict[str, np.ufunc] = {"NOT": np.logical_not, "-": np.negative}
BINARY_FUNCTIONS: dict[str, np.ufunc] = {
    "OR": np.logical_or,
    "AND": np.logical_and,
    "=": np.equal,
    "<>": np.not_equal,
    "<=": np.less_equal,
    ">=": np.greater_equal,
    "<": np.less,
    ">": np.greater,
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.fmod,
    "^": np.power,
}


def parse_point_filter(subset_string: str, layer_name: str) -> Expression:
    """Raise `InputError` for a filter that cannot be applied, so that it is never silently dropped."""

    def convert_node(node: QgsExpressionNode | None) -> Expression:
        if isinstance(node, QgsExpressionNodeColumnRef):
            return node.name()
        if isinstance(node, QgsExpressionNodeLiteral) and isinstance(node.value(), int | float):
            return float(node.value())
        if isinstance(node, QgsExpressionNodeUnaryOperator):
            return Operation(UNARY_FUNCTIONS[node.text()], (convert_node(node.operand()),))
        if isinstance(node, QgsExpressionNodeBinaryOperator) and node.text() in BINARY_FUNCTIONS:
            return Operation(BINARY_FUNCTIONS[node.text()], (convert_node(node.opLeft()), convert_node(node.opRight())))
        if isinstance(node, QgsExpressionNodeInOperator):
            operand = convert_node(node.node())
            matches = [Operation(np.equal, (operand, convert_node(member))) for member in node.list().list()]
            any_match = reduce(lambda left, right: Operation(np.logical_or, (left, right)), matches)
            return Operation(np.logical_not, (any_match,)) if node.isNotIn() else any_match
        raise InputError(
            f"The filter of layer {layer_name} is not supported ({subset_string}): export the filtered points first."
        )

    # The expression owns its nodes, so it must outlive the conversion.
    expression = QgsExpression(subset_string)
    return convert_node(expression.rootNode())
