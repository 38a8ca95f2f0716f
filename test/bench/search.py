"""Measure builds and searches of vamana_gpu beside pgvector's HNSW, on one table in one server.

    make bench ARGS="embed:1000000x768"
    make bench ARGS="base.fvecs --queries query.fvecs --index vamana_gpu --with degree=48"

docs/benchmarks.md gives the method.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench import command
from bench.chart import Axis, Mark, line_chart
from bench.clients import (
    Client,
    recall_and_rate,
    recall_and_seconds,
    repeated_rate,
    search_statement,
    shared_rate,
)
from bench.report import Figures, Row, report
from bench.server import OURS, PEER, build_index, load_table, open_server
from harness import Cluster, Vectors, binary
from harness.cluster import Settings
from harness.exact import Truth
from harness.host import CORES

INSERTS = 2000
LIST_SETTING = {PEER: "hnsw.ef_search", OURS: "vamana_gpu.search_list_size"}
LIST_SIZES = (12, 20, 32, 50, 80, 128, 200, 320, 500, 1000)
PARTS = ("search", "sweep", "crowd", "inserts")
ROWS = {
    "device": Row("Built on"),
    "build_s": Row("CREATE INDEX, s", "less"),
    "build_mb": Row("Peak host memory of the build, MB", "less"),
    "size_mb": Row("Index size, MB", "less"),
    "recall_default": Row("Recall at the default settings"),
    "qps_default": Row("Queries a second at the default settings"),
    "qps_95": Row("Queries a second at recall 0.95", "more"),
    "qps_99": Row("Queries a second at recall 0.99", "more"),
    "qps_95_crowd": Row("Queries a second at recall 0.95, all clients", "more"),
    "inserts_per_s": Row("Single-row inserts a second", "more"),
}


class Point(NamedTuple):
    list_size: int
    recall: float
    rate: float
    p50_ms: float = 0
    p99_ms: float = 0


def _interpolate(curve: list[Point], recall: float, values: list[float]) -> float | None:
    """The first value if its point is already past the recall, and None if no point is."""
    recalls = np.maximum.accumulate([point.recall for point in curve])
    if recalls[-1] < recall:
        return None
    return float(np.exp(np.interp(recall, recalls, np.log(values))))


def rate_at(curve: list[Point], recall: float) -> float | None:
    return _interpolate(curve, recall, [point.rate for point in curve])


@dataclass
class Benchmark:
    cluster: Cluster
    truth: Truth
    fresh: Vectors  # rows to insert
    options: argparse.Namespace
    curves: dict[str, list[Point]] = field(default_factory=dict)

    def searcher(self, settings: Settings) -> Client:
        statement = search_statement(self.truth.metric, self.truth.k)
        return Client(self.cluster.parameters(), statement, {"enable_seqscan": "off", **settings})

    def sweep(self, method: str, settings: Settings) -> list[Point]:
        """Widen the search until recall passes 0.99."""
        curve = []
        for size in LIST_SIZES:
            if method == PEER and size < min(self.truth.k, LIST_SIZES[-1]):
                continue  # it would return fewer rows than the LIMIT
            client = self.searcher({**settings, LIST_SETTING[method]: size})
            recall, seconds = recall_and_seconds(client, self.truth)
            p50, p99 = 1000 * np.percentile(seconds, [50, 99])
            curve.append(point := Point(size, recall, len(seconds) / sum(seconds), p50, p99))
            print(f"  list {size}: recall {recall:.4f}, {point.rate:.0f} queries a second,", end="")
            print(f" p50 {p50:.2f} ms, p99 {p99:.2f} ms")
            if point.recall >= 0.99:
                break
        return curve

    def search(self, name: str, method: str, settings: Settings) -> Figures:
        figures: Figures = {}
        recall, rate = recall_and_rate(self.searcher(settings), self.truth)
        print(f"  default: recall {recall:.4f}, {rate:.0f} queries a second")
        figures["recall_default"], figures["qps_default"] = recall, rate
        if "sweep" in self.options.skip:
            return figures
        curve = self.curves[name] = self.sweep(method, settings)
        figures["qps_95"], figures["qps_99"] = rate_at(curve, 0.95), rate_at(curve, 0.99)
        size = _interpolate(curve, 0.95, [point.list_size for point in curve])
        if size and "crowd" not in self.options.skip:
            client = self.searcher({**settings, LIST_SETTING[method]: round(size)})
            values = [binary(query) for query in self.truth.queries]
            figures["qps_95_crowd"] = repeated_rate(client, values, self.options.clients)
        return figures

    def insert_rate(self) -> float:
        statement = "INSERT INTO items VALUES (-1, $1::vector)"
        client = Client(self.cluster.parameters(), statement, {"synchronous_commit": "off"})
        return shared_rate(client, [binary(row) for row in self.fresh])

    def measure(self, method: str, index_options: str) -> dict[str, Figures]:
        """The figures of one index: a column for each rerank device."""
        build = build_index(self.cluster, method, self.truth.metric, index_options)
        print(
            *(f"  {line}" for line in build.phases), f"  built in {build.seconds:.2f} s", sep="\n"
        )
        shared: Figures = {"device": build.device, "build_s": build.seconds}
        shared |= {"build_mb": build.memory_mb or None, "size_mb": build.size_mb}
        if method == OURS and self.options.prewarm:
            with self.cluster.connect() as db:
                db.sql("SELECT vamana_gpu_prewarm('items_v')")

        columns: dict[str, Figures] = {}
        for device in (method == OURS and self.options.rerank_device) or [""]:
            name = " ".join(filter(None, [method, index_options, device and f"rerank={device}"]))
            settings = {"vamana_gpu.rerank_device": device} if device else {}
            columns[name] = (
                {} if "search" in self.options.skip else self.search(name, method, settings)
            )
        if "inserts" not in self.options.skip:
            shared["inserts_per_s"] = self.insert_rate()
        return {name: shared | figures for name, figures in columns.items()}

    def restore_table(self) -> None:
        with self.cluster.connect() as db:
            db.sql("DROP INDEX items_v; DELETE FROM items WHERE id = -1")
            db.sql("VACUUM (FREEZE) items")
            db.sql("CHECKPOINT")


def draw_charts(curves: dict[str, list[Point]], title: str, stem: Path) -> None:
    """Write STEM-rate.svg and STEM-latency.svg. A recall below 0.8 is of use to nobody."""
    shown = {name: [at for at in curve if at.recall >= 0.8] for name, curve in curves.items()}
    rates = {name: [Mark(at.recall, at.rate) for at in curve] for name, curve in shown.items()}
    latencies = {
        f"{name}, {label}": [Mark(at.recall, getattr(at, f"{label}_ms")) for at in curve]
        for label in ("p50", "p99")
        for name, curve in shown.items()
    }
    for kind, axis, lines in [
        ("rate", Axis("Queries a second, one client", True), rates),
        ("latency", Axis("Milliseconds", True), latencies),
    ]:
        Path(f"{stem}-{kind}.svg").write_text(line_chart(title, Axis("Recall"), axis, lines))


def parse_options(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = command.new_parser(__doc__)
    command.add_data_options(parser, "sift")
    add = parser.add_argument
    add("--index", nargs="+", choices=(PEER, OURS), default=[PEER, OURS])
    add("--with", action="append", dest="variants", metavar="OPTIONS",
        help="vamana_gpu's index options; repeat it for several builds")  # fmt: skip
    add("--limit", type=command.positive, default=10)
    add("--rerank-device", nargs="+", choices=("auto", "gpu", "cpu"), help="search with each")
    add("--prewarm", action="store_true", help="load the vectors into GPU memory first")
    add("--clients", type=command.positive, default=CORES)
    add("--skip", nargs="+", choices=PARTS, default=[], help="leave parts out")
    add("--server-defaults", action="store_true", help="leave a build's workers and memory untuned")
    add("--json", type=Path, metavar="FILE", help="also write the figures there")
    add("--charts", type=Path, metavar="STEM", help="draw STEM-rate.svg and STEM-latency.svg")
    return parser.parse_args(arguments)


def main() -> None:
    options = parse_options()
    data, metric = command.load_data(options)
    base, fresh = np.split(data.base, [-min(INSERTS, len(data.base) // 10)])
    queries = data.queries[:1] if "search" in options.skip else data.queries
    tuned = not options.server_defaults
    with open_server(base, dict(options.set), tuned) as cluster:
        with ThreadPoolExecutor() as pool:
            truth = pool.submit(Truth, base, queries, options.limit, metric)
            load_table(cluster, base, tuned=tuned)
        benchmark = Benchmark(cluster, truth.result(), fresh, options)
        results: dict[str, Figures] = {}
        for method in options.index:
            for variant in (method == OURS and options.variants) or [""]:
                if results:
                    benchmark.restore_table()
                results |= benchmark.measure(method, variant)
    report(ROWS, results, options.json)
    if options.charts and benchmark.curves:
        draw_charts(benchmark.curves, f"{options.data}, LIMIT {options.limit}", options.charts)


if __name__ == "__main__":
    command.run(main)
