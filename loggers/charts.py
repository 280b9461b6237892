"""Line charts and histograms as inline SVG, styled by page.html.

They are generated directly because every run ends with a report, which must be one small file that works offline.
Matplotlib would add a dependency and a slow import to each run, and a JavaScript library needs a CDN or a large bundle.
"""

import math
from dataclasses import dataclass

import numpy as np

from unigym.core.text import escape_markup, format_number
from unigym.loggers.curves import Curve

COLOR_COUNT = 8  # .c0 to .c7 in page.html
_LEFT_MARGIN, _RIGHT_MARGIN, _TOP_MARGIN, _BOTTOM_MARGIN = 54, 18, 10, 26  # pixels
_MAX_MARKER_COUNT = 30


@dataclass
class Line:
    label: str
    color_index: int
    curve: Curve


@dataclass
class _Axis:
    ticks: list[float]
    low: float
    high: float
    start_pixel: float
    end_pixel: float

    def to_pixel(self, value: float) -> float:
        return self.start_pixel + (value - self.low) / (self.high - self.low) * (self.end_pixel - self.start_pixel)


def render_line_chart(lines: list[Line], width: int, height: int) -> str:
    """Return an `<svg>` element of `width` by `height` pixels, which plots `lines` against steps."""
    series = [(line, points) for line in lines if (points := _get_finite_points(line.curve))]
    if not series:
        return "<p>No finite values.</p>"
    steps, values = zip(*(point for _, points in series for point in points))
    x_axis = _create_axis(0, max(*steps, 1), width // 80, _LEFT_MARGIN, width - _RIGHT_MARGIN)
    y_axis = _create_axis(min(values), max(values), height // 38, height - _BOTTOM_MARGIN, _TOP_MARGIN, padding=0.05)

    parts = []
    for y, label in zip(map(y_axis.to_pixel, y_axis.ticks), _format_ticks(y_axis.ticks)):
        parts.append(f'<path class="rule" d="M{x_axis.start_pixel} {y:.1f}H{x_axis.end_pixel}"/>')
        parts.append(f'<text x="{x_axis.start_pixel - 8}" y="{y + 4:.1f}" text-anchor="end">{label}</text>')
    for x, label in zip(map(x_axis.to_pixel, x_axis.ticks), _format_ticks(x_axis.ticks)):
        parts.append(f'<text x="{x:.1f}" y="{height - 6}" text-anchor="middle">{label}</text>')
    for line, points in series:
        pixels = [(f"{x_axis.to_pixel(step):.1f}", f"{y_axis.to_pixel(value):.1f}") for step, value in points]
        parts.append(f'<g class="c{line.color_index % COLOR_COUNT}"><title>{escape_markup(line.label)}</title>')
        parts.append(f'<polyline points="{" ".join(map(",".join, pixels))}"/>')
        if len(points) <= _MAX_MARKER_COUNT:
            for (cx, cy), (step, value) in zip(pixels, points):
                tooltip = f"{format_number(value)} at {step:,} steps"
                parts.append(f'<circle cx="{cx}" cy="{cy}" r="2.5"><title>{tooltip}</title></circle>')
        parts.append("</g>")
    return f'<svg viewBox="0 0 {width} {height}" role="img">{"".join(parts)}</svg>'


def render_histogram(series: dict[str, list[float]], labels: list[str], width: int, height: int) -> str:
    """Return an `<svg>` element with one group of bars per entry of `labels`. `series` holds fractions, by name."""
    bottom, top_value = height - _BOTTOM_MARGIN, max(max(fractions) for fractions in series.values())
    y_axis = _create_axis(0, top_value, height // 38, bottom, _TOP_MARGIN)
    group_width = (width - _LEFT_MARGIN - _RIGHT_MARGIN) / len(labels)
    bar_width, parts = 0.8 * group_width / len(series), []
    for tick in y_axis.ticks:
        y = y_axis.to_pixel(tick)
        parts.append(f'<path class="rule" d="M{_LEFT_MARGIN} {y:.1f}H{width - _RIGHT_MARGIN}"/>')
        parts.append(f'<text x="{_LEFT_MARGIN - 8}" y="{y + 4:.1f}" text-anchor="end">{100 * tick:.4g}%</text>')
    label_stride = math.ceil((8 + 7 * max(map(len, labels))) / group_width)  # about 7 pixels per character
    for index in range(0, len(labels), label_stride):
        x = _LEFT_MARGIN + (index + 0.5) * group_width
        parts.append(f'<text x="{x:.1f}" y="{height - 6}" text-anchor="middle">{escape_markup(labels[index])}</text>')
    for series_index, (name, fractions) in enumerate(series.items()):
        parts.append(f'<g class="c{series_index}">')
        for index, fraction in ((index, fraction) for index, fraction in enumerate(fractions) if fraction):
            x, y = _LEFT_MARGIN + (index + 0.1) * group_width + series_index * bar_width, y_axis.to_pixel(fraction)
            tooltip = escape_markup(f"{labels[index]}: {fraction:.1%} {name}")
            parts.append(
                f'<rect x="{x:.1f}" y="{y:.1f}" width="{bar_width:.2f}" height="{bottom - y:.1f}">'
                f"<title>{tooltip}</title></rect>"
            )
        parts.append("</g>")
    return f'<svg viewBox="0 0 {width} {height}" role="img">{"".join(parts)}</svg>'


def _get_finite_points(curve: Curve) -> list[tuple[int, float]]:
    is_finite = np.abs(curve.values) < 1e300  # so that differences cannot overflow
    return list(zip(curve.steps[is_finite].tolist(), curve.values[is_finite].tolist()))


def _create_axis(low: float, high: float, tick_count: int, start: float, end: float, padding: float = 0) -> _Axis:
    """Return an axis from pixel `start` to `end`, with about `tick_count` ticks at round values."""
    is_constant = high - low <= max(abs(high) * 1e-6, 1e-30)
    margin = max(abs(high) / 10, 1e-30 if high else 1) if is_constant else (high - low) * padding
    low, high = low - margin, high + margin
    min_spacing = (high - low) / (tick_count + 1)
    magnitude = 10.0 ** math.floor(math.log10(min_spacing))
    spacing = next(magnitude * factor for factor in (1, 2, 5, 10, 20) if magnitude * factor >= min_spacing)
    ticks = [spacing * index for index in range(math.ceil(low / spacing), math.floor(high / spacing) + 1)]
    return _Axis(ticks, low, high, start, end)


def _format_ticks(ticks: list[float]) -> list[str]:
    largest = max(map(abs, ticks), default=0)
    unit, suffix = (1e6, "M") if 1e6 <= largest < 1e10 else (1e3, "k") if 1e4 <= largest < 1e6 else (1, "")
    return [f"{tick / unit:.7g}{suffix}" if tick else "0" for tick in ticks]
