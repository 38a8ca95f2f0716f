"""Measure builds, and print the tables of docs/internals/graph.md.

whole    CREATE INDEX and its stages, on each device and under each setting
shapes   the graph alone at six shapes, on the GPU
phases   its phases, in each working type
quality  the distances that a search needs, beside those in a sequential Vamana graph
passes   the same against the build's time; writes a chart
copies   the graph where 5% of the rows are near copies, in groups of each size
shards   the distances again, with GPU memory for all of the data, and for a quarter

make bench-builds ARGS="whole embed:1000000x768"
"""

import argparse
import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench import command
from bench.chart import Axis, Mark, line_chart
from bench.server import OURS, build_index, load_table, open_server
from harness import Cluster, Metric, Vectors, host
from harness.datasets import DataError, embed

PROGRAM = Path(__file__).parents[2] / "build/test/bench/graph"
QUERIES = 2000  # as in graph.c
DEGREES = ("degree=32 list=64", "degree=64 list=128")
PHASES = ("prepare", "start", "descent", "vamana", "precise", "repair", "arrange")
COPY_NOISE = 0.005  # its length, beside rows of length 1
STAGES = ("scanning table", r"building the graph on the \w+", "writing pages")

# Each data set is rounded, for good, to the types that it is listed with: see `values` in graph.c.
VALUES = ("fp32", "fp16", "int8", "uint8")
SHAPES = {
    (1_000_000, 64): ["fp32"],
    (1_000_000, 768): ["fp32", "int8"],
    (1_000_000, 960): ["fp32", "fp16"],
    (10_000_000, 128): ["uint8"],
}


@dataclass
class Graph:
    """What graph.c printed of one build."""

    text: str

    def figure(self, pattern: str) -> str:
        found = re.search(pattern, self.text)
        return found[1] if found else "-"

    @property
    def seconds(self) -> float:
        return float(self.figure(r"([\d.]+) s in"))

    def distances(self, recall: float) -> str:
        return self.figure(rf"(\d+) distances for {recall}")

    @property
    def costs(self) -> str:
        return f"{self.distances(0.95)} / {self.distances(0.99)}"


def build_graphs(rows: Vectors, builds: Iterable[str]) -> list[Graph]:
    """Each build's options hold for the later ones too."""
    words = f"gpu={bool(host.gpu_name()):d} {' + '.join(builds)}".split()
    arguments, pipe = [str(PROGRAM), "/dev/stdin", *words], subprocess.PIPE
    with subprocess.Popen(arguments, stdin=pipe, stdout=pipe, pipesize=1 << 20) as program:
        assert program.stdin
        assert program.stdout
        with suppress(BrokenPipeError), program.stdin:
            program.stdin.write(np.array(rows.shape, np.uint32).tobytes())
            program.stdin.write(np.ascontiguousarray(rows, np.float32).data)
        output = program.stdout.read().decode()
    if program.returncode:
        raise DataError(f"{PROGRAM.name} failed with the options {' '.join(words)}.")
    return [Graph(text) for text in output.split("dims=")[1:]]


def held_out(options: argparse.Namespace) -> Vectors:
    """The data, with random rows moved to the end, where graph.c takes them for its queries."""
    rows = np.require(command.load_data(options)[0].base, requirements="W")
    if len(rows) < 2 * QUERIES:
        raise DataError(f"This measurement needs {2 * QUERIES} rows.")
    chosen = np.random.default_rng(options.seed).choice(len(rows) - QUERIES, QUERIES, False)
    rows[chosen], rows[-QUERIES:] = rows[-QUERIES:].copy(), rows[chosen]
    return rows


Table = Iterator[Sequence[object]]


def time_builds(cluster: Cluster, base: Vectors, metric: Metric) -> Table:
    """The table `items` must have no index, and is left with none."""
    on_gpu, on_cpu = "SET vamana_gpu.build_device = gpu", "SET vamana_gpu.build_device = cpu"
    least = "SET maintenance_work_mem = '64MB'"
    workers = "SET max_parallel_maintenance_workers = 2"
    quarter = f"SET vamana_gpu.gpu_memory_limit = {base.nbytes // 4 // 1024}"
    builds = {
        "GPU": [on_gpu],
        "GPU, default maintenance_work_mem": [on_gpu, least],
        "GPU, that and the default two workers": [on_gpu, least, workers],
        "GPU, with memory for a quarter of the data": [on_gpu, quarter],
        "CPU": [on_cpu],
        "CPU, default maintenance_work_mem": [on_cpu, least],
    }
    yield "Build", "Scan, s", "Graph, s", "Pages, s", "CREATE INDEX, s", "Host memory, MB"
    with cluster.connect() as db:
        for name, settings in builds.items():
            if on_gpu in settings and not host.gpu_name():
                continue
            for setting in settings:
                db.sql(f"ALTER ROLE postgres {setting}")
            build = build_index(cluster, OURS, metric)
            print(log := "\n".join(build.phases))
            stages = [Graph(log).figure(rf"{stage} took (\d+\.\d\d)") for stage in STAGES]
            yield name, *stages, f"{build.seconds:.2f}", f"{build.memory_mb:.0f}"
            db.sql("ALTER ROLE postgres RESET ALL; DROP INDEX items_v; CHECKPOINT")


def whole(options: argparse.Namespace) -> Table:
    data, metric = command.load_data(options)
    with open_server(data.base, dict(options.set)) as cluster:
        load_table(cluster, data.base)
        yield from time_builds(cluster, data.base, metric)


def shapes(options: argparse.Namespace) -> Table:
    yield "Rows", "Values", "Working copy", "Degree 32, s", "Degree 64, s"
    with ThreadPoolExecutor(1) as pool:
        made = pool.map(lambda shape: embed(shape[0] + QUERIES, shape[1], options.seed), SHAPES)
        for ((count, dims), kinds), data in zip(SHAPES.items(), made, strict=True):
            builds = [
                f"recall=0 values={VALUES.index(kind)} {degree}"
                for kind in kinds
                for degree in DEGREES
            ]
            graphs = build_graphs(data.base, builds)
            for kind, low, high in zip(kinds, graphs[::2], graphs[1::2], strict=True):
                working = low.figure(r"s in ([\w ]+)")
                yield f"{count:,} x {dims}", kind, working, low.seconds, high.seconds


def phases(options: argparse.Namespace) -> Table:
    builds = {"Bytes": "recall=0 type=1", "Halves": "type=2", "Floats": "type=3"}
    yield "Seconds", *PHASES, "all"
    for name, graph in zip(builds, build_graphs(held_out(options), builds.values()), strict=True):
        yield name, *(graph.figure(rf"{phase} ([\d.]+)") for phase in PHASES), graph.seconds


def quality(options: argparse.Namespace) -> Table:
    rows = held_out(options)
    builds = [f"{degree} sequential={plain}" for degree in DEGREES for plain in (1, 0)]
    with ThreadPoolExecutor(host.CORES) as pool:
        costs = list(pool.map(lambda build: build_graphs(rows, [build])[0].costs, builds))
    yield "Distances for 0.95 / 0.99", "Sequential Vamana", "This builder"
    yield from zip(DEGREES, costs[::2], costs[1::2], strict=True)


def passes(options: argparse.Namespace) -> Table:
    starts = {"From nn-descent": 0, "From the leaves alone": 1, "From random edges": 2}
    counts = [(0, 0.5, 1, 2, 4), (0.5, 1, 2, 4), (2, 3, 4)]
    builds = [(start, count) for start, own in zip(starts, counts, strict=True) for count in own]
    words = [f"start={starts[start]} passes={count}" for start, count in builds]
    lines: dict[str, list[Mark]] = {}
    yield "Start", "Passes", "Graph, s", "Distances for 0.95 / 0.99"
    for (start, count), graph in zip(builds, build_graphs(held_out(options), words), strict=True):
        yield start, count, graph.seconds, graph.costs
        if (distances := graph.distances(0.95)).isdecimal():
            lines.setdefault(start, []).append(Mark(graph.seconds, int(distances), f"{count}"))
    if not lines:
        raise DataError("No graph reached a recall of 0.95, so there is nothing to chart.")
    title = f"Passes (beside each point): {options.data}, {host.gpu_name() or 'CPU'}"
    axes = Axis("Seconds to build the graph"), Axis("Distances for a recall@10 of 0.95")
    options.chart.write_text(line_chart(title, *axes, lines))


def copies(options: argparse.Namespace) -> Table:
    rows = held_out(options)
    rng = np.random.default_rng(options.seed)
    yield "Group", "Graph, s", "Linked again", "Recall at a list of 100"
    for size in (20, 1000):
        groups = rng.choice(len(rows), (len(rows) // 20 // size, size), replace=False)
        own = rows.copy()
        noise = rng.standard_normal((*groups.shape, rows.shape[1]), np.float32)
        own[groups] = rows[groups[:, :1]] + noise * np.float32(COPY_NOISE / rows.shape[1] ** 0.5)
        (graph,) = build_graphs(own, ["recall=1"])
        found = graph.figure(r"recall ([\d.]+) at")
        yield size, graph.seconds, graph.figure(r"(\d+) precise"), found


def shards(options: argparse.Namespace) -> Table:
    rows = held_out(options)
    quarter = max(rows.nbytes // 4 >> 20, 1)
    yield "GPU memory for", "Shards", "Recall at a list of 100", "Distances for 0.95 / 0.99"
    graphs = build_graphs(rows, ["limit=0", f"limit={quarter}"])
    for name, graph in zip(("All of the data", "A quarter"), graphs, strict=True):
        yield name, graph.figure(r"(\d+) shards"), graph.figure(r"recall ([\d.]+) at"), graph.costs


def print_table(rows: Table) -> None:
    lines = []
    for row in rows:
        lines.append(f"| {' | '.join(map(str, row))} |")
        if len(lines) == 1:
            lines.append("|---" * len(row) + "|")
        else:
            print(*row, sep=", ", flush=True)  # a long run may be cut short
    print("", *lines, sep="\n")


def main() -> None:
    tables = {
        table.__name__: table for table in (whole, shapes, phases, quality, passes, copies, shards)
    }
    parser = command.new_parser(__doc__)
    parser.add_argument("table", choices=tables)
    command.add_data_options(parser, "embed")
    parser.add_argument("--chart", type=Path, default=Path("passes.svg"), metavar="FILE")
    options = parser.parse_args()
    print_table(tables[options.table](options))


if __name__ == "__main__":
    command.run(main)
