"""Line charts as SVG, for the docs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

WIDTH, HEIGHT = 720, 400
LEFT, RIGHT, TOP, BOTTOM = 80, 690, 76, 340
KEY_COLUMNS = 3
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#555555")


class Mark(NamedTuple):
    x: float
    y: float
    label: str = ""


@dataclass(frozen=True)
class Axis:
    title: str
    logarithmic: bool = False

    def ticks(self, values: Sequence[float]) -> list[float]:
        """Round numbers, from at most the least value to at least the greatest."""
        low, high = min(values), max(values)
        if self.logarithmic:
            powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 1)
            digits = (1, 2, 5) if len(powers) < 7 else (1,)
            every = [digit * 10.0**power for power in powers for digit in digits]
            first = max(at for at, tick in enumerate(every) if tick < low)
            return every[first : min(at for at, tick in enumerate(every) if tick >= high) + 1]
        rough = (high - low or 1) / 6
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(digit * unit for digit in (1, 2, 5, 10) if digit * unit >= rough)
        return [at * step for at in range(math.floor(low / step), math.floor(high / step) + 2)]

    def share(self, value: float, ticks: Sequence[float]) -> float:
        """How far along the axis a value lies."""
        if self.logarithmic:
            return math.log(value / ticks[0]) / math.log(ticks[-1] / ticks[0])
        return (value - ticks[0]) / (ticks[-1] - ticks[0])


def _text(x: float, y: float, words: str, anchor: str = "middle", extra: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" {extra}>{escape(words)}</text>'


def line_chart(title: str, across: Axis, up: Axis, lines: Mapping[str, Sequence[Mark]]) -> str:
    marks = [mark for line in lines.values() for mark in line]
    x_ticks = across.ticks([mark.x for mark in marks])
    y_ticks = up.ticks([mark.y for mark in marks])

    def x_of(value: float) -> float:
        return LEFT + (RIGHT - LEFT) * across.share(value, x_ticks)

    def y_of(value: float) -> float:
        return BOTTOM + (TOP - BOTTOM) * up.share(value, y_ticks)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(WIDTH / 2, 24, title, extra='font-size="15" font-weight="bold"'),
        _text((LEFT + RIGHT) / 2, HEIGHT - 16, across.title),
        _text(-(TOP + BOTTOM) / 2, 20, up.title, extra='transform="rotate(-90)"'),
    ]
    for tick in x_ticks:
        parts.append(f'<path d="M{x_of(tick):.0f} {TOP}V{BOTTOM}" stroke="#ddd"/>')
        parts.append(_text(x_of(tick), BOTTOM + 20, f"{tick:,g}"))
    for tick in y_ticks:
        parts.append(f'<path d="M{LEFT} {y_of(tick):.0f}H{RIGHT}" stroke="#ddd"/>')
        parts.append(_text(LEFT - 8, y_of(tick) + 4, f"{tick:,g}", "end"))
    for number, (name, line) in enumerate(lines.items()):
        colour = COLOURS[number % len(COLOURS)]
        points = " ".join(f"{x_of(mark.x):.1f},{y_of(mark.y):.1f}" for mark in line)
        row, column = divmod(number, KEY_COLUMNS)
        middle = WIDTH * (column + 0.5) / min(len(lines), KEY_COLUMNS)
        parts.append(f'<g fill="{colour}">{_text(middle, TOP - 30 + 17 * row, f"● {name}")}')
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}"/>')
        for mark in line:
            parts.append(f'<circle cx="{x_of(mark.x):.1f}" cy="{y_of(mark.y):.1f}" r="3.5"/>')
            if mark.label:
                parts.append(_text(x_of(mark.x) + 6, y_of(mark.y) - 7, mark.label, "start"))
        parts.append("</g>")
    return "\n".join([*parts, "</svg>\n"])
