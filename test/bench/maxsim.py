"""Measure MaxSim on ColBERT's vectors: a build, and searches beside a sequential scan.

    make bench-maxsim VAMANA_PYTHON=colbert ARGS=100000

docs/maxsim.md gives the method.
"""

import multiprocessing
import time

import numpy as np

from bench import command
from bench.clients import Client
from bench.colbert import KINDS, K, TokenData, colbert
from bench.report import Figures, Row, report
from bench.server import OURS, build_index, open_sized_server
from harness import Cluster, flush
from harness.cluster import Settings
from harness.datasets import DataError
from harness.host import CORES, why_no_gpu
from harness.maxsim import MAXSIM, ArrayFormat, copy_rows

WARM_UP_QUERIES = 10
SEQUENTIAL_QUERIES = 2
LOADED_SHARE = 0.05
ROWS = {
    "recall": Row("Recall@10"),
    "ms": Row("A query, ms"),
    "gain": Row("Times as fast as the sequential scan"),
    "estimates": Row("Estimates"),
    "reranked": Row("Rows reranked"),
    "swept": Row("Share of the scans that swept"),
}


def load(cluster: Cluster, data: TokenData, kind: str) -> None:
    """Each stream has a process, since threads would wait for each other's writes."""

    def load_part(first: int) -> None:
        with cluster.connect() as own:
            copy_rows(own, data.rows[first : first + share], first, kind)

    start, share = time.perf_counter(), -(-len(data.rows) // CORES)
    with cluster.connect() as db:
        db.sql(f"CREATE TABLE items (id int, v {kind}({data.rows[0].shape[1]})[])")
        db.sql("ALTER TABLE items ALTER v SET STORAGE external")
        loaders = [
            multiprocessing.get_context("fork").Process(target=load_part, args=(first,))
            for first in range(0, len(data.rows), share)
        ]
        for loader in loaders:
            loader.start()
        for loader in loaders:
            loader.join()
        if db.one("SELECT count(*) FROM items") != len(data.rows):
            raise DataError("The load failed.")
        db.sql("VACUUM (FREEZE, ANALYZE) items")
        db.sql("CHECKPOINT")
    print(f"The load took {time.perf_counter() - start:.0f} s")


class Searches:
    def __init__(self, cluster: Cluster, data: TokenData, kind: str) -> None:
        self.cluster, self.data, self.kind = cluster, data, kind
        self.statement = f"SELECT id FROM items ORDER BY v <##> $1::{kind}[] LIMIT {K}"

    def measure(self, asked: str, settings: Settings, by_index: bool = True) -> Figures:
        """Each query runs once, after the last few have warmed the connection."""
        queries, truth = self.data.queries[asked], self.data.truth[asked]
        with Client(self.cluster.parameters(), self.statement, settings).connect() as db:
            values = [*map(ArrayFormat(db, self.kind).binary, queries)]
            db.prepare("plan", f"EXPLAIN {self.statement}")
            if any("Order By:" in line for (line,) in db.execute("plan", values[0])) != by_index:
                raise DataError("The planner did not choose the plan that was to be measured.")
            for value in values[-WARM_UP_QUERIES if by_index else -1 :]:
                db.execute("timed", value)
            runs = []
            for at, value in enumerate(values if by_index else values[:SEQUENTIAL_QUERIES]):
                start = time.perf_counter()
                found = {row[0] for row in db.execute("timed", value)}
                ms = 1000 * (time.perf_counter() - start)
                work = db.sql("SELECT estimates, reranked, swept FROM vamana_gpu_last_scan()")
                runs.append((len(found & set(truth[at])) / K, ms, *(work[0] if by_index else ())))
        names = ("recall", "ms", "estimates", "reranked", "swept")
        return dict(zip(names, map(float, np.mean(runs, axis=0)), strict=False))


def report_loads(cluster: Cluster, data: TokenData, kind: str) -> None:
    rows = data.rows[: int(LOADED_SHARE * len(data.rows))]
    with cluster.connect() as db:
        for table in ("bare", "loaded"):
            db.sql(f"CREATE TABLE {table} (LIKE items INCLUDING STORAGE)")
            if table == "loaded":
                db.sql(f"CREATE INDEX loaded_v ON loaded USING {OURS} (v {kind}_maxsim_ops)")
            start = time.perf_counter()
            copy_rows(db, rows, 0, kind, table)
            if table == "loaded":
                flush(db, table)
            rate = len(rows) / (time.perf_counter() - start)
            print(f"One COPY into the {table} table: {rate:,.0f} rows a second")


def main() -> None:
    parser = command.new_parser(__doc__)
    parser.add_argument("rows", type=command.positive, nargs="?", default=command.DEFAULT_ROWS)
    parser.add_argument("--type", choices=("vector", "halfvec"), default="vector")
    parser.add_argument("--recalls", nargs="*", default=["0.95", "0.99"])
    options = parser.parse_args()
    data = colbert(options.rows, options.seed)
    memory = f"{256 + 3 * sum(row.nbytes for row in data.rows) // 2**20}MB"
    print(f"{len(data.rows):,} rows of {np.mean([*map(len, data.rows)]):.0f} vectors")

    with open_sized_server(memory, dict(options.set)) as cluster:
        load(cluster, data, options.type)
        searches = Searches(cluster, data, options.type)
        sequential = searches.measure(KINDS[0], {}, by_index=False)
        print(f"A sequential scan: {sequential['ms']:,.0f} ms, recall {sequential['recall']:.3f}")
        build = build_index(cluster, OURS, MAXSIM, column_type=options.type)
        print(*build.phases, sep="\n")
        print(f"CREATE INDEX on the {build.device}: {build.seconds:.1f} s, {build.size_mb:.0f} MB")

        ways: dict[str, Settings] = {each: {"vamana_gpu.recall": each} for each in options.recalls}
        results = {
            asked: {way: searches.measure(asked, ways[way]) for way in ways} for asked in KINDS
        }
        if not why_no_gpu():
            with cluster.connect() as db:
                start = time.perf_counter()
                db.sql("SELECT vamana_gpu_prewarm('items_v')")
                print(f"vamana_gpu_prewarm: {time.perf_counter() - start:.1f} s")
            for asked in KINDS:
                results[asked]["resident"] = searches.measure(asked, {})
        for asked in KINDS:
            for figures in results[asked].values():
                figures["gain"] = float(sequential["ms"] or 0) / float(figures["ms"] or 0)
            report(ROWS, {f"{asked}, {way}": each for way, each in results[asked].items()}, None)
        report_loads(cluster, data, options.type)


if __name__ == "__main__":
    command.run(main)
