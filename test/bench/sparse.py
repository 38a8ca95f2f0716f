"""Measure indexes of sparsevec beside pgvector's HNSW, on one table in one server.

    make bench-sparse ARGS="sentences:500000"
    make bench-sparse ARGS="passages:100000 --idf query"

docs/sparse.md gives the method.
"""

import argparse
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench import command
from bench.report import Figures, Row, report
from bench.search import LIST_SETTING, Point, rate_at
from bench.server import OURS, PEER, build_index, open_sized_server
from bench.sparse_data import SparseData, bm25, generated
from harness import METRICS, Cluster, Session, flush, last_scan, uses_index
from harness.datasets import DataError
from harness.host import CORES
from harness.sparse import L1, Sparse, SparseTruth

WANTED = 0.95
LIST_SIZES = (20, 40, 80, 160, 400, 1000)  # HNSW allows no more
LEAST_SECONDS = 0.3
LOADED_SHARE, MOST_LOADED_BY_PEER = 0.04, 500
WORK = ("pages", "hops", "estimates", "reranked", "swept::int")
BUILD_ROWS = {
    "device": Row("Built on"),
    "build_s": Row("CREATE INDEX, s", "less"),
    "size_mb": Row("Index size, MB", "less"),
    "load_rate": Row("Rows a second that COPY adds, until they are linked", "more"),
    "load_wal": Row("WAL for each, kB", "less"),
}
SEARCH_ROWS = {
    "recall": Row("recall at the default settings"),
    "qps": Row("queries a second there"),
    "best_recall": Row(f"recall at the shortest list that reaches {WANTED}, or the longest"),
    "best_qps": Row("queries a second there"),
    "qps_95": Row(f"queries a second at recall {WANTED}", "more"),
}


@dataclass
class Exam:
    truth: SparseTruth
    queries: Sparse

    def __post_init__(self) -> None:
        self.near = self.truth.near_rows(self.queries)
        self.values = [*map(self.queries.binary, range(len(self.queries)))]

    def take(self, db: Session, list_size: int = 0) -> Point:
        """The recall, and the rate over the rounds that follow."""
        answers = [[row[0] for row in db.execute("search", value)] for value in self.values]
        start, rounds = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start) < LEAST_SECONDS:
            rounds += 1
            for value in self.values:
                db.count("search", value)
        rate = rounds * len(self.values) / seconds
        point = Point(list_size, self.truth.recall(self.near, answers), rate)
        print(f"    list {list_size or 'default'}: recall {point.recall:.4f}, {rate:.0f} a second")
        return point

    def describe_work(self, db: Session) -> None:
        sums = dict.fromkeys(WORK, 0.0)
        for value in self.values:
            db.count("search", value)
            for column in WORK:
                sums[column] += last_scan(db, column) / len(self.values)
        print("    a query's", *(f"{name.split(':')[0]} {mean:.2f}" for name, mean in sums.items()))


def search(cluster: Cluster, method: str, exam: Exam) -> Figures:
    order = f"SELECT id FROM items ORDER BY v {exam.truth.metric.operator}"
    with cluster.connect() as db:
        db.set("enable_seqscan", "off")
        if not uses_index(db, f"{order} {exam.queries.literal(0)} LIMIT 10"):
            raise DataError("The plan does not use the index.")
        db.prepare("search", f"{order} $1::sparsevec LIMIT 10")
        default, curve = exam.take(db), []
        if method == OURS:
            exam.describe_work(db)
        for size in LIST_SIZES:
            db.set(LIST_SETTING[method], size)
            curve.append(exam.take(db, size))
            if curve[-1].recall >= WANTED:
                break
    figures: Figures = {"recall": default.recall, "qps": default.rate}
    figures |= {"best_recall": curve[-1].recall, "best_qps": curve[-1].rate}
    return figures | {"qps_95": rate_at(curve, WANTED)}


def load_more(cluster: Cluster, method: str, rows: Sparse) -> Figures:
    """The load follows a checkpoint. Its rows are deleted again, with the index."""
    rows = rows.part(0, MOST_LOADED_BY_PEER) if method == PEER else rows
    stream = [*rows.copy_stream(-len(rows))]
    with cluster.connect() as db:
        db.sql("CHECKPOINT")
        place, start = db.one("SELECT pg_current_wal_insert_lsn()"), time.perf_counter()
        db.copy_binary("items", stream)
        if method == OURS:
            flush(db)
        seconds = time.perf_counter() - start
        wal = db.one(f"SELECT pg_current_wal_insert_lsn() - '{place}'")
        db.sql("DROP INDEX items_v; DELETE FROM items WHERE id < 0")
        db.sql("VACUUM items")
    return {"load_rate": len(rows) / seconds, "load_wal": wal / len(rows) / 1000}


def load_table(cluster: Cluster, base: Sparse) -> None:
    print(f"Loading {len(base):,} rows of {len(base.terms) / len(base):.0f} terms on average")
    with cluster.connect() as db:
        workers = f"parallel_workers = {CORES - 1}"
        db.sql(f"CREATE TABLE items (id int, v sparsevec({base.dims})) WITH ({workers})")
        db.copy_binary("items", base.copy_stream())
        db.sql("VACUUM (FREEZE, ANALYZE) items")
        db.sql("CHECKPOINT")


def load_data(options: argparse.Namespace) -> tuple[SparseData, Sparse]:
    """Also returns more rows, to load."""
    name = re.fullmatch(r"(sentences|passages|learnt)(?::([1-9]\d{2,}))?", options.data)
    if not name:
        raise DataError(f"{options.data!r} is no data set of 100 rows or more. See --help.")
    print(f"Preparing {options.data}")
    rows = int(name[2] or command.DEFAULT_ROWS)
    total = rows + int(rows * LOADED_SHARE)
    if name[1] == "learnt":
        data = generated(total, options.queries, options.seed)
    else:
        data = bm25(name[1], total, options.queries, options.seed, options.idf == "rows")
    return SparseData(data.base.part(0, rows), data.queries), data.base.part(rows, total)


def main() -> None:
    metrics = {metric.name: metric for metric in (*METRICS, L1)}
    parser = command.new_parser(__doc__)
    add = parser.add_argument
    add("data", nargs="?", default="sentences", help="sentences, passages or learnt, then [:ROWS]")
    add("--idf", choices=("rows", "query"), default="rows", help="which side carries BM25's IDF")
    add("--metric", choices=metrics, default="ip")
    add("--queries", type=command.positive, default=200, help="of each kind")
    add("--index", nargs="+", choices=(PEER, OURS), default=[OURS, PEER])
    add("--with", dest="variant", default="", metavar="OPTIONS", help="vamana_gpu's index options")
    add("--json", type=Path, metavar="FILE", help="also write the figures there")
    options = parser.parse_args()
    (data, fresh), metric = load_data(options), metrics[options.metric]

    def set_exams() -> dict[str, Exam]:
        truth = SparseTruth(data.base, metric)
        return {kind: Exam(truth, queries) for kind, queries in data.queries.items()}

    memory = f"{256 + (40 * len(data.base.terms) + 1200 * len(data.base)) // 2**20}MB"
    results: dict[str, Figures] = {}
    with open_sized_server(memory, dict(options.set)) as cluster:
        with ThreadPoolExecutor() as pool:
            exams = pool.submit(set_exams)
            load_table(cluster, data.base)
        for method in options.index:
            variant = options.variant if method == OURS else ""
            build = build_index(cluster, method, metric, variant, "sparsevec")
            print(*(f"  {line}" for line in build.phases), sep="\n")
            print(f"  built in {build.seconds:.2f} s")
            figures = results[method] = {"device": build.device}
            figures |= {"build_s": build.seconds, "size_mb": build.size_mb}
            for kind, exam in exams.result().items():
                print(f"  {kind}")
                found = search(cluster, method, exam)
                figures |= {f"{kind}_{key}": value for key, value in found.items()}
            figures |= load_more(cluster, method, fresh)
    rows = {
        f"{kind}_{key}": Row(f"{kind.capitalize()}: {row.label}", row.better)
        for kind in data.queries
        for key, row in SEARCH_ROWS.items()
    }
    report(BUILD_ROWS | rows, results, options.json)


if __name__ == "__main__":
    command.run(main)
