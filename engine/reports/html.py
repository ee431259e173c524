"""Renders the sections of an HTML report. All text is escaped here, and a section with no data is an empty string."""

import base64
import math
from collections.abc import Sequence
from html import escape

STYLE = """
body{font:15px/1.45 system-ui,sans-serif;color:#222;background:#fff;max-width:54em;margin:2em auto;padding:0 1em}
h1{font-size:1.4em}h2{font-size:1.1em;margin:1.8em 0 .4em}table{border-collapse:collapse}
td,th{padding:.2em .8em;border-bottom:1px solid #ddd;text-align:left}img{max-width:100%}
.number{text-align:right;font-variant-numeric:tabular-nums}svg text{font-size:12px}
"""
PLOT_SIZE_PX = 360
MAX_SCATTER_POINT_COUNT = 4000
AXIS_INTERVAL_COUNT = 5
MIN_AXIS_LIMIT = 0.01
# Each divides into `AXIS_INTERVAL_COUNT` round intervals.
AXIS_LIMIT_MANTISSAS = (1, 1.5, 2, 2.5, 5, 7.5, 10)

Point = tuple[float, float]


def render_page(title: str, sections: Sequence[str]) -> str:
    head = f'<meta charset="utf-8"><title>{escape(title)}</title><style>{STYLE}</style>'
    body = "\n".join([f"<h1>{escape(title)}</h1>", *filter(None, sections)])
    return f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head>\n<body>{body}</body></html>\n'


def render_paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def render_image(title: str, png: bytes) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<h2>{escape(title)}</h2><img alt="{escape(title)}" src="{source}">'


def _render_cell(value: object) -> str:
    if isinstance(value, str):
        return f"<td>{escape(value)}</td>"
    text = "&ndash;"
    if isinstance(value, int):
        text = f"{value:,}"
    elif isinstance(value, float) and not math.isnan(value):
        decimals = 3 if abs(value) <= 1 else 2
        text = f"{value:,.{decimals}f}"
    return f'<td class="number">{text}</td>'


def render_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    if not rows:
        return ""
    head = "".join(
        f'<th class="{"" if isinstance(value, str) else "number"}">{escape(name)}</th>'
        for name, value in zip(header, rows[0], strict=True)
    )
    body = "\n".join(f"<tr>{''.join(map(_render_cell, row))}</tr>" for row in rows)
    return f"<h2>{escape(title)}</h2><table><tr>{head}</tr>\n{body}</table>"


def _compute_axis_limit(max_value: float) -> float:
    """Return the smallest round number that is at least `max_value`."""
    magnitude = 10.0 ** math.floor(math.log10(max(max_value, MIN_AXIS_LIMIT)))
    return next(mantissa * magnitude for mantissa in AXIS_LIMIT_MANTISSAS if mantissa * magnitude >= max_value)


def _render_plot(title: str, x_label: str, y_label: str, axis_limits: Point, data_svg: str) -> str:
    size = PLOT_SIZE_PX
    x_limit, y_limit = axis_limits
    axes = ""
    for tick_index in range(AXIS_INTERVAL_COUNT + 1):
        offset = size * tick_index / AXIS_INTERVAL_COUNT
        x_value = x_limit * tick_index / AXIS_INTERVAL_COUNT
        y_value = y_limit * tick_index / AXIS_INTERVAL_COUNT
        axes += f'<path d="M{offset} 0V{size}M0 {offset}H{size}" stroke="#ddd"/>'
        axes += f'<text x="{offset}" y="{size + 16}" text-anchor="middle">{x_value:g}</text>'
        axes += f'<text x="-6" y="{size - offset + 4}" text-anchor="end">{y_value:g}</text>'
    axes += f'<text x="{size / 2}" y="{size + 36}" text-anchor="middle">{escape(x_label)}</text>'
    axes += f'<text transform="translate(-40 {size / 2}) rotate(-90)" text-anchor="middle">{escape(y_label)}</text>'
    viewport = f'width="{size + 80}" viewBox="-55 -10 {size + 80} {size + 55}"'
    return f'<h2>{escape(title)}</h2><svg role="img" {viewport}>{axes}{data_svg}</svg>'


def _to_svg_coordinates(points: Sequence[Point], axis_limits: Point) -> list[Point]:
    x_limit, y_limit = axis_limits
    return [(round(PLOT_SIZE_PX * x / x_limit, 1), round(PLOT_SIZE_PX * (1 - y / y_limit), 1)) for x, y in points]


def render_scatter_plot(title: str, x_label: str, y_label: str, points: Sequence[Point]) -> str:
    """Plot non-negative `points`, subsampled to `MAX_SCATTER_POINT_COUNT`, with the identity line."""
    if not points:
        return ""
    limit = _compute_axis_limit(max(map(max, points)))
    axis_limits = (limit, limit)
    stride = len(points) // MAX_SCATTER_POINT_COUNT + 1
    circles = "".join(
        f'<circle cx="{x}" cy="{y}" r="2.5"/>' for x, y in _to_svg_coordinates(points[::stride], axis_limits)
    )
    identity_line = f'<path d="M0 {PLOT_SIZE_PX}L{PLOT_SIZE_PX} 0" stroke="#888"/>'
    data_svg = f'{identity_line}<g fill="#2166ac" fill-opacity=".5">{circles}</g>'
    return _render_plot(title, x_label, y_label, axis_limits, data_svg)


def render_line_plot(title: str, x_label: str, y_label: str, points: Sequence[Point]) -> str:
    """Plot a polyline through two or more non-negative `points`."""
    if len(points) < 2:
        return ""
    axis_limits = (_compute_axis_limit(max(x for x, _ in points)), _compute_axis_limit(max(y for _, y in points)))
    coordinates = " ".join(f"{x},{y}" for x, y in _to_svg_coordinates(points, axis_limits))
    data_svg = f'<polyline points="{coordinates}" fill="none" stroke="#2166ac" stroke-width="2"/>'
    return _render_plot(title, x_label, y_label, axis_limits, data_svg)
