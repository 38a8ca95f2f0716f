"""Measure what the index costs a table that is taking rows, beside the same work with no index.

    make bench-ingest ARGS="embed:1000000x768 --streams 1 4 --chart docs/load.svg"

Every time runs from the first row until none is pending. docs/benchmarks.md gives the method.
"""

import multiprocessing
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path

import numpy as np

from bench import command
from bench.chart import Axis, Mark, line_chart
from bench.clients import Client, recall_and_rate, search_statement, shared_rate
from bench.report import Figures, Row, report
from bench.server import OURS, build_index, open_server
from harness import Cluster, Metric, Vectors, binary, create_index, flush
from harness.exact import Truth
from harness.host import CORES
from harness.table import index_info

QUERIES = 500
INSERTS = 20000  # for one client, and four times as many for all
ARRIVALS_A_SECOND = 5000
ARRIVAL_BATCH = 100
IDLE_SECONDS = 2
EQUAL_LIST = 100  # at which two graphs are compared
ROWS = {
    "bare_s": Row("COPY with no index, s"),
    "load_s": Row("COPY with the index, s"),
    "slowdown": Row("  over no index"),
    "over_rebuild": Row("  over no index and then CREATE INDEX"),
    "wal": Row("  WAL over no index"),
    "default_recall": Row("  recall afterwards"),
    "recall": Row(f"  the same at a list of {EQUAL_LIST}"),
    "built_recall": Row("  that of a built index"),
    "search": Row("  queries a second there, over a built index's"),
    "bare_inserts": Row("INSERTs a second with no index"),
    "inserts": Row("  with the index, over that"),
    "idle_qps": Row("Queries a second, idle"),
    "arrivals": Row("  rows that arrived a second"),
    "busy": Row("  queries a second meanwhile, over idle"),
    "busy_p99": Row("  99th percentile of their time, over idle"),
    "busy_recall": Row("  recall at the end, before any flush"),
    "vacuum_s": Row("VACUUM after a fifth of the rows got new vectors, s"),
    "vacuum": Row("  over CREATE INDEX"),
    "vacuum_recall": Row("  recall afterwards"),
}


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _search_until(client: Client, values: Sequence[bytes], end: float) -> list[tuple[float, float]]:
    """When each query ended, and the seconds that it took."""
    done = []
    with client.connect() as db:
        for value in cycle(values):
            start = time.monotonic()
            db.count("timed", value)
            if (now := time.monotonic()) > end:
                break
            done.append((now, now - start))
    return done


@dataclass
class Table:
    """The table `items`, whose row i is base[i]."""

    cluster: Cluster
    base: Vectors
    queries: Vectors
    metric: Metric

    def __post_init__(self) -> None:
        self.db = self.cluster.connect()
        statement = search_statement(self.metric, 10)
        self.searcher = Client(self.cluster.parameters(), statement, {"enable_seqscan": "off"})
        self.truth = Truth(self.base, self.queries, 10, self.metric)
        self.create(0, indexed=False)

    def copy(self, first: int, end: int, streams: int) -> None:
        def load(at: int) -> None:
            with self.cluster.connect() as own:
                own.copy("items", self.base[at : min(at + share, end)], at)

        share = max(1, -(-(end - first) // streams))
        with ThreadPoolExecutor(streams) as pool:
            list(pool.map(load, range(first, end, share)))

    def create(self, rows: int, indexed: bool) -> None:
        self.db.sql("DROP TABLE IF EXISTS items")
        self.db.sql(f"CREATE TABLE items (id int, v vector({self.base.shape[1]}))")
        self.copy(0, rows, CORES)
        if indexed:
            create_index(self.db, self.metric)
        self.db.sql("CHECKPOINT")

    def load(self, start: int, streams: int, indexed: bool) -> tuple[float, float]:
        """The seconds and the bytes of WAL that the rows from `start` on take."""
        self.create(start if indexed else 0, indexed)
        before = self.db.one("SELECT pg_current_wal_insert_lsn()")
        seconds = timed(lambda: self.copy(start, len(self.base), streams))
        if indexed:
            seconds += (flushing := timed(lambda: flush(self.db)))
            print(f"  the flush took {flushing:.1f} s of {seconds:.1f}")
        return seconds, self.db.one(f"SELECT pg_current_wal_insert_lsn() - '{before}'")

    def rebuild(self) -> float:
        self.db.sql("DROP INDEX IF EXISTS items_v")
        return build_index(self.cluster, OURS, self.metric).seconds

    def search(self) -> tuple[float, float]:
        """Recall, and queries a second. The first round brings the table into shared buffers."""
        settings = {**self.searcher.settings, "vamana_gpu.search_list_size": EQUAL_LIST}
        client = replace(self.searcher, settings=settings)
        return max(recall_and_rate(client, self.truth) for _ in range(3))

    def loads(self, start: int, streams: int) -> Figures:
        bare, bare_wal = self.load(start, streams, indexed=False)
        seconds, wal = self.load(start, streams, indexed=True)
        print(f"  {index_info(self.db, 'segments')} segments")
        default_recall, _ = recall_and_rate(self.searcher, self.truth)
        recall, rate = self.search()
        build = self.rebuild()
        built_recall, built_rate = self.search()
        return {
            "bare_s": bare,
            "load_s": seconds,
            "slowdown": seconds / bare,
            "over_rebuild": seconds / (bare + build),
            "wal": wal / bare_wal,
            "default_recall": default_recall,
            "recall": recall,
            "built_recall": built_recall,
            "search": rate / built_rate,
        }

    def inserts(self, clients: int) -> Figures:
        values = [*map(binary, self.base[: INSERTS * min(clients, 4)])]
        client = Client(self.cluster.parameters(), "INSERT INTO items VALUES (0, $1::vector)")
        self.create(0, indexed=False)
        bare = shared_rate(client, values, clients)
        self.create(0, indexed=True)
        seconds = len(values) / shared_rate(client, values, clients) + timed(lambda: flush(self.db))
        return {"bare_inserts": bare, "inserts": len(values) / seconds / bare}

    def arrivals(self, chart: Path | None) -> Figures:
        """One client searches, while the last tenth of the rows arrive at a steady rate."""
        start = len(self.base) * 9 // 10
        self.create(start, indexed=True)
        self.search()
        begin = time.monotonic() + IDLE_SECONDS
        end = begin + (len(self.base) - start) / ARRIVALS_A_SECOND
        values, arrived = [*map(binary, self.queries)], []
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            searching = pool.submit(_search_until, self.searcher, values, end)
            for at in range(start, len(self.base), ARRIVAL_BATCH):
                time.sleep(max(0, begin + (at - start) / ARRIVALS_A_SECOND - time.monotonic()))
                self.db.copy("items", self.base[at : at + ARRIVAL_BATCH], at)
                arrived.append(time.monotonic() - begin)
            recall, _ = recall_and_rate(self.searcher, self.truth)
            ends, seconds = np.array(searching.result()).T
        ends -= begin
        if chart:
            chart.write_text(load_chart(ends, np.repeat(arrived, ARRIVAL_BATCH), start))
        idle, busy = seconds[(ends > -IDLE_SECONDS * 0.75) & (ends < 0)], seconds[ends > 0]
        return {
            "idle_qps": 1 / idle.mean(),
            "arrivals": (len(self.base) - start) / arrived[-1],
            "busy": idle.mean() / busy.mean(),
            "busy_p99": np.percentile(busy, 99) / np.percentile(idle, 99),
            "busy_recall": recall,
        }

    def vacuum(self) -> Figures:
        """Each fifth row gets a blend of its vector and that of the fifth row before."""
        if self.db.one("SELECT count(DISTINCT id) FROM items") != len(self.base):
            self.create(len(self.base), indexed=False)
        build = self.rebuild()
        moved = self.base.copy()
        moved[::5] = (moved[::5] + np.roll(moved[::5], 1, axis=0)) / np.float32(np.sqrt(2))
        self.db.sql("CREATE TEMPORARY TABLE moved (LIKE items)")
        self.db.copy("moved", moved[::5])
        self.db.sql("UPDATE items SET v = moved.v FROM moved WHERE items.id = 5 * moved.id")
        flush(self.db)
        seconds = timed(lambda: self.db.sql("VACUUM (INDEX_CLEANUP on, PROCESS_TOAST off) items"))
        recall, _ = recall_and_rate(self.searcher, Truth(moved, self.queries, 10, self.metric))
        return {"vacuum_s": seconds, "vacuum": seconds / build, "vacuum_recall": recall}


def load_chart(queries: Vectors, rows: Vectors, start: int) -> str:
    """Given when each query ended and each row arrived, in seconds from the load's start."""
    edges = np.arange(1 - IDLE_SECONDS, queries.max())
    lines = {
        name: [*map(Mark, edges + 0.5, np.histogram(times, edges)[0])]
        for name, times in (("Rows inserted", rows), ("Top-10 queries of one client", queries))
    }
    title = f"A load into an indexed table of {start:,} rows"
    return line_chart(title, Axis("Seconds from the first row"), Axis("A second"), lines)


def main() -> None:
    parts = ("loads", "inserts", "arrivals", "vacuum")
    parser = command.new_parser(__doc__)
    command.add_data_options(parser, "embed:100000x768")
    parser.add_argument("--start", type=int, default=0, help="rows that are indexed before a COPY")
    parser.add_argument("--streams", nargs="+", type=command.positive, default=[1])
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the arrivals as SVG")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures there")
    options = parser.parse_args()
    data, metric = command.load_data(options)
    if not 0 <= options.start < len(data.base):
        parser.error("--start must be less than the number of rows")

    results: dict[str, Figures] = {}

    def note(column: str, figures: Figures) -> None:
        results.setdefault(column, {}).update(figures)
        print(f"  {column}:", *(f"{key}={value:.4g}" for key, value in figures.items()))

    with open_server(data.base, {"max_wal_size": "8GB", **dict(options.set)}) as cluster:
        table = Table(cluster, data.base, data.queries[:QUERIES], metric)
        for streams in options.streams if "loads" in options.only else ():
            note(f"{streams} at once", table.loads(options.start, streams))
        for clients in (1, CORES) if "inserts" in options.only else ():
            note(f"{clients} at once", table.inserts(clients))
        if "arrivals" in options.only:
            note("1 at once", table.arrivals(options.chart))
        if "vacuum" in options.only:
            note("1 at once", table.vacuum())
    report(ROWS, results, options.json)


if __name__ == "__main__":
    command.run(main)
