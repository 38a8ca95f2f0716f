"""Measure filtered searches beside pgvector's iterative scan and a B-tree with an exact sort.

    make bench-filters ARGS="embed:1000000x768 --chart filters.svg"

docs/filters.md gives the method.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from bench import command
from bench.chart import Axis, Mark, line_chart
from bench.search import LIST_SETTING, Point, rate_at
from bench.server import OURS, PEER, build_index, load_table, open_server
from harness import Cluster, Metric, Session, Vectors, binary
from harness.exact import Truth
from harness.session import Row

SHARES = (0.5, 0.1, 0.01, 0.001, 0.0001)
PLAIN_SHARE = 0.01
TENANTS = 10_000
TENANT = f"(id % {TENANTS})"
RECALL = 0.95
LIMIT = 10
QUERIES = 200
BUILDS = 2
LIST_SIZES = (10, 20, 40, 70, 120, 200, 400, 1000)

# A measurement ends once it has run this long. A quarter as long goes to warming up.
SECONDS = 1.5

ITERATIVE_SCAN = {
    "hnsw.iterative_scan": "relaxed_order",
    "hnsw.max_scan_tuples": 2**31 - 1,
    "hnsw.scan_mem_multiplier": 1000,
}


def run_timed(
    db: Session, values: Sequence[bytes], seconds: float
) -> tuple[list[list[Row]], float]:
    """The prepared statement's rows for the first values, at least one; and their rate."""
    answers, start = [], time.perf_counter()
    for value in values:
        answers.append(db.execute("timed", value))
        if time.perf_counter() - start > seconds:
            break
    return answers, len(answers) / (time.perf_counter() - start)


class FilterBenchmark:
    """The table `items` must hold the rows of base, with their places as ids, and no others.

    Each measurement hides the indexes that are not its own, and drops those that it makes.
    """

    def __init__(self, cluster: Cluster, base: Vectors, queries: Vectors, metric: Metric) -> None:
        self.cluster, self.metric = cluster, metric
        self.values = [binary(query) for query in queries[:QUERIES]]
        self.distance = f"v {metric.operator} $1::vector"
        tenants = np.arange(len(base)) % TENANTS
        self.ids = {share: np.flatnonzero(tenants < share * TENANTS) for share in SHARES}
        self.truths = {
            share: Truth(base[ids], queries[:QUERIES], LIMIT, metric)
            for share, ids in self.ids.items()
        }
        self.figures: dict[str, Any] = {"rows": len(base), "dims": base.shape[1]}
        self.figures["rates"] = {str(share): {} for share in SHARES}
        self.figures["no column"] = {}

    @contextmanager
    def session(self, index: str) -> Iterator[Session]:
        """A session that can use this index alone."""
        with self.cluster.connect() as db:
            db.sql("BEGIN; SET enable_seqscan = off")
            for other in db.column(
                "SELECT indexrelid::regclass FROM pg_index"
                f" WHERE indrelid = 'items'::regclass AND indexrelid <> '{index}'::regclass"
            ):
                db.sql(f"DROP INDEX {other}")
            yield db
            db.sql("ROLLBACK")

    def prepare(self, db: Session, where: str, sign: str, columns: str = "id") -> None:
        """Prepare a search, whose plan must contain the sign."""
        statement = (
            f"SELECT {columns} FROM items WHERE {where} ORDER BY {self.distance} LIMIT {LIMIT}"
        )
        db.sql("DEALLOCATE ALL")
        db.prepare("timed", statement)
        db.prepare("plan", f"EXPLAIN {statement}")
        if not any(sign in line for (line,) in db.execute("plan", self.values[0])):
            raise SystemExit(f"The plan has no {sign!r}, so there is nothing to measure.")

    def point(self, db: Session, share: float, size: int = 0) -> Point:
        """A search that outlasts the time for a measurement is not repeated."""
        answers, rate = run_timed(db, self.values[:1], 0)
        if rate > 1 / SECONDS:
            run_timed(db, self.values[::-1], SECONDS / 4)
            answers, rate = run_timed(db, self.values, SECONDS)
        places = [[int(self.ids[share].searchsorted(row[0])) for row in rows] for rows in answers]
        places += [[]] * (len(self.values) - len(answers))
        recall = self.truths[share].recall(places) * len(self.values) / len(answers)
        print(
            f"  {share:.2%}, list {size or '-'}: recall {recall:.3f}, {rate:.4g} queries a second"
        )
        return Point(size, recall, rate)

    def tune(self, db: Session, method: str, share: float, floor: float = 0) -> float | None:
        """The rate at RECALL; None if that is out of reach, or below the floor."""
        curve = []
        for size in LIST_SIZES:
            db.set(LIST_SETTING[method], size)
            curve.append(self.point(db, share, size))
            if curve[-1].recall >= RECALL or curve[-1].rate < floor:
                break
        return rate_at(curve, RECALL)

    def each_share(
        self, db: Session, sign: str, shares: Sequence[float] = SHARES
    ) -> Iterator[tuple[float, dict[str, Any]]]:
        for share in shares:
            self.prepare(db, f"{TENANT} < {round(share * TENANTS)}", sign)
            yield share, self.figures["rates"][str(share)]

    def measure_peers(self) -> None:
        """The index items_v is pgvector's."""
        print("A B-tree and a sort")
        with self.cluster.connect() as admin:
            admin.sql(f"CREATE INDEX items_tenant ON items ({TENANT}); ANALYZE items")
            with self.session("items_tenant") as db:
                for share, rates in self.each_share(db, "items_tenant"):
                    rates["b-tree"] = self.point(db, share).rate
            admin.sql("DROP INDEX items_tenant")

        print("pgvector's iterative scan")
        with self.session("items_v") as db:
            for name, value in (ITERATIVE_SCAN | {"enable_sort": "off"}).items():
                db.set(name, value)
            for share, rates in self.each_share(db, "Order By:"):
                rates[PEER] = self.tune(db, PEER, share, floor=rates["b-tree"])

    def measure_plain(self, devices: Sequence[str]) -> None:
        """The index items_v is ours, and has no filter column."""
        with self.session("items_v") as db:
            db.set("enable_sort", "off")
            for share, _ in self.each_share(db, "Order By:", [PLAIN_SHARE]):
                for device in devices:
                    print(f"No filter column, rerank_device = {device}")
                    db.set("vamana_gpu.rerank_device", device)
                    self.figures["no column"][device] = self.tune(db, OURS, share)

    def build(self, db: Session, columns: str) -> tuple[float, float]:
        """Make the index items_filtered anew. Returns the seconds, and its megabytes."""
        db.sql("DROP INDEX IF EXISTS items_filtered; CHECKPOINT")
        start = time.perf_counter()
        db.sql(f"CREATE INDEX items_filtered ON items USING {OURS} ({columns})")
        seconds = time.perf_counter() - start
        print(f"Built ({columns}) in {seconds:.2f} s")
        return seconds, db.one("SELECT pg_relation_size('items_filtered')") / 1e6

    def measure_limit(self, db: Session) -> None:
        """The limit is a usual distance of a query's third row, and leaves it fewer than LIMIT."""
        self.prepare(db, "true", "Order By:", self.distance)
        found = [[row[0] for row in db.execute("timed", value)] for value in self.values]
        limit = median(own[2] for own in found)
        values = [value for value, own in zip(self.values, found, strict=True) if own[-1] >= limit]
        figures = self.figures["limit"] = {}
        for name, where in {"plain": "true", "limited": f"{self.distance} < {limit}"}.items():
            self.prepare(db, where, "Order By:")
            run_timed(db, values, SECONDS)
            answers, figures[name] = run_timed(db, values, SECONDS)
        figures["rows"] = fmean(map(len, answers))

    def measure_ours(self, builds: int = BUILDS) -> None:
        vector = f"v {self.metric.opclass}"
        indexes = {"plain": vector, "filtered": f"{vector}, {TENANT}"}
        with self.cluster.connect() as admin:
            made = [(name, self.build(admin, indexes[name])) for name in [*indexes] * builds]
            for name in indexes:
                seconds, megabytes = min(own for each, own in made if each == name)
                self.figures[name] = {"build_s": seconds, "size_mb": megabytes}
            admin.sql("ANALYZE items; SELECT pg_prewarm('items_filtered')")
            with self.session("items_filtered") as db:
                db.set("vamana_gpu.rerank_device", "cpu")
                self.measure_limit(db)
                for share, rates in self.each_share(db, "Index Cond:"):
                    db.sql(f"RESET {LIST_SETTING[OURS]}")
                    rates["recall_default"] = self.point(db, share).recall
                    rates[OURS] = self.tune(db, OURS, share)
            admin.sql("DROP INDEX items_filtered")


def print_tables(figures: dict[str, Any]) -> None:
    print(f"\n| Rows kept | {OURS} | {PEER} | B-tree | Times the better | Recall at the defaults |")
    print("|---|---:|---:|---:|---:|---:|")
    for share, rates in figures["rates"].items():
        own, *peers = (rates.get(name) or 0 for name in (OURS, PEER, "b-tree"))
        cells = [f"{rate:,.{int(rate < 100)}f}" if rate else "-" for rate in (own, *peers)]
        cells += [f"{own / max(peers):.1f}" if any(peers) else "-"]
        print(f"| {float(share) * 100:g}% | {' | '.join(cells)} | {rates['recall_default']:.3f} |")
    for device, rate in figures["no column"].items():
        print(
            f"\n{PLAIN_SHARE:.0%} with no filter column, {device} rerank: {rate or 0:.1f}", end=""
        )
    limit = figures["limit"]
    ratio = limit["plain"] / limit["limited"]
    print(f"\nWith {limit['rows']:.1f} rows in range, a limit takes {ratio:.2f} of a top 10's time")
    for key in ("build_s", "size_mb"):
        plain, filtered = figures["plain"][key], figures["filtered"][key]
        print(
            f"{key}: {plain:.2f}, and with the column {filtered:.2f} ({filtered / plain - 1:+.1%})"
        )


def draw_chart(figures: dict[str, Any], path: Path) -> None:
    labels = {OURS: OURS, PEER: "pgvector, iterative scan", "b-tree": "B-tree and sort"}
    lines = {
        label: [
            Mark(100 * float(share), rates[name])
            for share, rates in figures["rates"].items()
            if rates.get(name)
        ]
        for name, label in labels.items()
    }
    title = f"A filtered top 10 at recall {RECALL}, of {figures['rows']:,} x {figures['dims']}"
    axes = Axis("Rows that the filter keeps, %", True), Axis("Queries a second", True)
    path.write_text(line_chart(title, *axes, lines))


def main() -> None:
    parser = command.new_parser(__doc__)
    command.add_data_options(parser, "embed")
    parser.add_argument("--no-peers", action="store_true", help="measure vamana_gpu alone")
    parser.add_argument("--builds", type=command.positive, default=BUILDS, help="of each index")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw speed against selectivity")
    options = parser.parse_args()
    data, metric = command.load_data(options)
    with open_server(data.base, dict(options.set)) as cluster:
        load_table(cluster, data.base)
        benchmark = FilterBenchmark(cluster, data.base, data.queries, metric)
        if not options.no_peers:
            build_index(cluster, PEER, metric)
            benchmark.measure_peers()
        benchmark.measure_ours(options.builds)
    print_tables(benchmark.figures)
    if options.chart:
        draw_chart(benchmark.figures, options.chart)


if __name__ == "__main__":
    command.run(main)
