"""Figures of several indexes, side by side."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bench.server import PEER

Figures = dict[str, float | str | None]


@dataclass(frozen=True)
class Row:
    label: str
    better: Literal["more", "less"] | None = None  # None where a ratio would mean nothing


def _text(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def _cell(row: Row, value: float | str | None, peer: float | str | None) -> str:
    if row.better and isinstance(value, float) and isinstance(peer, float) and value and peer:
        return f"{_text(value)} ({value / peer if row.better == 'more' else peer / value:.1f}x)"
    return _text(value)


def report(rows: Mapping[str, Row], results: Mapping[str, Figures], path: Path | None) -> None:
    """Print a table, with how many times better than pgvector each figure is; and save JSON."""
    table = [["", *results]]
    for key, row in rows.items():
        if any(key in figures for figures in results.values()):
            peer = results.get(PEER, {}).get(key)
            cells = [
                _cell(row, figures.get(key), None if name == PEER else peer)
                for name, figures in results.items()
            ]
            table.append([row.label, *cells])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    print()
    for label, *cells in table:
        print(label.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="   ")
    if path:
        path.write_text(json.dumps(results, indent=2) + "\n")
