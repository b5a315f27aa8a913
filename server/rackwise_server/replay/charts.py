"""Line and bar charts as inline SVG. Series `i` takes its colour from the page's class `s{i}`."""

import math
from collections.abc import Callable, Sequence
from html import escape

from .cells import UNITS

COLOURS = 8
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 900, 250, 110, 30, 10, 26
_BAR, _GAP = 11, 12
_LONGEST_LABEL = 15


def series_class(index: int) -> str:
    return f"s{index % COLOURS}" + (" again" if index >= COLOURS else "")


def _ticks(most: float) -> list[float]:
    """Round values from 0 to at least `most`."""
    most = max(most, 1.0)
    power = 10.0 ** math.floor(math.log10(most / 5))
    step = next(power * m for m in (1, 2, 5, 10) if power * m * 6 >= most)
    return [step * index for index in range(math.ceil(most / step) + 1)]


def time_axis(most: float) -> tuple[list[float], Callable[[float], str]]:
    unit = next((unit for unit in "dhm" if most >= 3 * UNITS[unit]), "s")
    ticks = [tick * UNITS[unit] for tick in _ticks(most / UNITS[unit])]
    return ticks, lambda seconds: f"{seconds / UNITS[unit]:.3g}{unit}"


def count_axis(most: float) -> tuple[list[float], Callable[[float], str]]:
    return _ticks(most), lambda count: f"{count:,.10g}"


Axis = Callable[[float], tuple[list[float], Callable[[float], str]]]


def _svg(title: str, height: float, parts: Sequence[str]) -> str:
    box = f'viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(title)}"'
    return f"<h3>{escape(title)}</h3><svg {box}>{''.join(parts)}</svg>"


def _text(x: float, y: float, anchor: str, text: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _across(axis: Axis, most: float, bottom: float) -> tuple[list[str], Callable[[float], float]]:
    """The horizontal axis, and where a value lies on it."""
    ticks, label = axis(most)

    def x(value: float) -> float:
        return _LEFT + value / ticks[-1] * (_WIDTH - _LEFT - _RIGHT)

    parts = [f'<path class="grid" d="M{x(tick):.1f} {_TOP}V{bottom}"/>' for tick in ticks]
    return parts + [_text(x(tick), bottom + 18, "middle", label(tick)) for tick in ticks], x


def lines(title: str, series: Sequence[tuple[str, float, Sequence[float]]]) -> str:
    """Each series has a name, the seconds in a step, and a count for each step."""
    bottom = _HEIGHT - _BOTTOM
    parts, x = _across(time_axis, max(step * len(values) for _, step, values in series), bottom)
    ticks, label = count_axis(max(max(values) for _, _, values in series))

    def y(value: float) -> float:
        return bottom - value / ticks[-1] * (bottom - _TOP)

    for tick in ticks:
        parts.append(f'<path class="grid" d="M{_LEFT} {y(tick):.1f}H{_WIDTH - _RIGHT}"/>')
        parts.append(_text(_LEFT - 8, y(tick) + 4, "end", label(tick)))
    for index, (name, step, values) in enumerate(series):
        points = " ".join(f"{x((i + 0.5) * step):.1f},{y(v):.1f}" for i, v in enumerate(values))
        shape = f'class="{series_class(index)}" points="{points}"'
        parts.append(f"<polyline {shape}><title>{escape(name)}</title></polyline>")
    return _svg(title, _HEIGHT, parts)


def bars(
    title: str, groups: Sequence[str], series: Sequence[tuple[str, Sequence[float]]], axis: Axis
) -> str:
    """Each series has a name, and a value for each group."""
    pitch = len(series) * _BAR + _GAP
    bottom, most = _TOP + len(groups) * pitch, max(max(values) for _, values in series)
    parts, x = _across(axis, most, bottom)
    _, label = axis(most)
    for row, group in enumerate(groups):
        top = _TOP + row * pitch + _GAP / 2
        short = group if len(group) <= _LONGEST_LABEL else f"{group[: _LONGEST_LABEL - 1]}…"
        parts.append(_text(_LEFT - 8, top + len(series) * _BAR / 2 + 4, "end", short))
        for index, (name, values) in enumerate(series):
            size = f'width="{max(1, x(values[row]) - _LEFT):.1f}" height="{_BAR - 1}"'
            shape = f'class="{series_class(index)}" x="{_LEFT}" y="{top + index * _BAR}" {size}'
            tip = escape(f"{name}, {group}: {label(values[row])}")
            parts.append(f"<rect {shape}><title>{tip}</title></rect>")
    return _svg(title, bottom + _BOTTOM, parts)
