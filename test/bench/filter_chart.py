"""Draw speed against selectivity, from the figures that `make bench-filters` wrote."""

import argparse
import json
from pathlib import Path

from bench.chart import Axis, Mark, line_chart
from bench.filters import RECALL
from bench.server import OURS, PEER

LINES = {OURS: OURS, PEER: "pgvector, iterative scan", "b-tree": "B-tree and sort"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("svg", type=Path)
    options = parser.parse_args()
    figures = json.loads(options.json.read_text())
    lines = {
        label: [
            Mark(100 * float(share), rates[name])
            for share, rates in figures["rates"].items()
            if rates.get(name)
        ]
        for name, label in LINES.items()
    }
    title = f"A filtered top 10 at recall {RECALL}, of {figures['rows']:,} x {figures['dims']}"
    axes = Axis("Rows that the filter keeps, %", True), Axis("Queries a second", True)
    options.svg.write_text(line_chart(title, *axes, lines))


if __name__ == "__main__":
    main()
