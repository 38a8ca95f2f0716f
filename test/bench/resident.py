"""Measure what the GPU does for queries once an index's vectors are resident.

    make bench-resident ARGS="embed:1010000x768"

The last 10,000 rows are held out as queries. docs/rerank.md and docs/batch.md give the method.
"""

import multiprocessing
import struct
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import cycle, product
from pathlib import Path

import numpy as np

from bench import command
from bench.clients import Client
from bench.report import Figures, Row, report
from bench.server import OURS, build_index, load_table, open_server
from harness import Cluster, Metric, Session, Vectors, binary, literal, uses_index
from harness.cluster import Settings
from harness.host import CORES
from harness.vectors import Ids

DEVICES = ("cpu", "gpu", "auto")
LIMITS = (100, 1000)
TURN_SECONDS = 0.25
WARM_UP_TURNS, TIMED_TURNS = 6, 24
BATCH_QUERIES, CHECKED_QUERIES, BATCH_REPEATS = 10_000, 4, 5
SCANNED_QUERIES = 500
NO_ROW = {"pushed down": "id < 0", "in the executor": "id < -random()"}

ROWS = {
    "prewarm_s": Row("vamana_gpu_prewarm, s"),
    **{
        f"{figure}_{limit}_{crowd}": Row(f"LIMIT {limit}, {who}: {label}")
        for limit in LIMITS
        for crowd, who in (("alone", "1 client"), ("crowd", "all cores"))
        for figure, label in (
            ("cpu", "queries a second, CPU rerank"),
            ("gpu", "GPU rerank over CPU rerank"),
            ("auto", "auto over the better"),
        )
    },
    "sort_s": Row("Sequential scan and sort, s"),
    "parallel_sort_s": Row("  with two workers"),
    **{
        f"{kind}_{device}_s": Row(f"A filter that keeps no row, {kind}, {device} rerank, s")
        for kind in NO_ROW
        for device in ("gpu", "cpu")
    },
    "batch_qps": Row("vamana_gpu_search, exact, queries a second"),
    **{
        f"{part}_{figure}": Row(f"vamana_gpu_search, {way}: {label}")
        for part, way in (
            ("graph", "graph and vectors resident"),
            ("graph_alone", "only the graph resident"),
            ("scans", "scans"),
        )
        for figure, label in (("qps", "queries a second"), ("recall", "recall@10"))
    },
    "array_qps": Row(
        "vamana_gpu_search, all resident, with a vector[] parameter: queries a second"
    ),
}


@dataclass
class Table:
    """The table `items`, whose row i is base[i]. Its only vector index is items_v."""

    cluster: Cluster
    db: Session
    base: Vectors
    queries: Vectors
    metric: Metric

    def nearest(self, query: str, rest: str = "", where: str = "true") -> str:
        order = f"v {self.metric.operator} {query}::vector"
        return f"SELECT id FROM items WHERE {where} ORDER BY {order} {rest}"

    def client(self, statement: str, settings: Settings) -> Client:
        return Client(self.cluster.parameters(), statement, {"enable_seqscan": "off", **settings})


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def prewarm(table: Table) -> Figures:
    """From a service that is stopped. The other parts come after this one."""
    table.db.sql("SELECT vamana_gpu_stop_service()")
    seconds = timed(lambda: table.db.sql("SELECT vamana_gpu_prewarm('items_v')"))
    if table.db.one("SELECT resident_vectors FROM vamana_gpu_status") < len(table.base):
        raise SystemExit("The index does not fit in GPU memory, so there is nothing to measure.")
    return {"prewarm_s": seconds}


def _take_turns(client: Client, values: Sequence[bytes], begin: float) -> list[float]:
    """One client's statements a second with each device. All clients change device together."""
    counts, seconds, device = np.zeros(len(DEVICES)), np.zeros(len(DEVICES)), None
    with client.connect() as db:
        for value in cycle(values):
            turn = int((time.monotonic() - begin) / TURN_SECONDS)
            if turn >= WARM_UP_TURNS + TIMED_TURNS:
                break
            if device != turn % len(DEVICES):
                device = turn % len(DEVICES)
                db.set("vamana_gpu.rerank_device", DEVICES[device])
            start = time.perf_counter()
            db.count("timed", value)
            seconds[device] += (time.perf_counter() - start) * (turn >= WARM_UP_TURNS)
            counts[device] += turn >= WARM_UP_TURNS
    return [float(rate) for rate in counts / seconds]


def reranks(table: Table) -> Figures:
    values = [binary(query) for query in table.queries[:2000]]
    figures: Figures = {}
    for limit in LIMITS:
        client = table.client(table.nearest("$1", f"LIMIT {limit}"), {})
        for crowd, clients in (("alone", 1), ("crowd", CORES)):
            with ProcessPoolExecutor(clients, multiprocessing.get_context("fork")) as pool:
                pool.submit(int).result()
                begin = time.monotonic()
                jobs = [
                    pool.submit(_take_turns, client, values[at::clients], begin)
                    for at in range(clients)
                ]
                cpu, gpu, auto = map(float, np.sum([job.result() for job in jobs], axis=0))
            figures[f"cpu_{limit}_{crowd}"] = cpu
            figures[f"gpu_{limit}_{crowd}"] = gpu / cpu
            figures[f"auto_{limit}_{crowd}"] = auto / max(cpu, gpu)
    return figures


def nothing_kept(table: Table) -> Figures:
    """The sort comes first, and so pays for mapping the table's pages into the session."""
    query = literal(table.queries[0])
    sort = f"SELECT count(*) FROM ({table.nearest(query)}) AS sorted"
    figures: Figures = {}
    with table.cluster.connect() as db:
        db.sql("SET enable_indexscan = off; SET max_parallel_workers_per_gather = 2")
        figures["parallel_sort_s"] = timed(lambda: db.sql(sort))
        db.set("max_parallel_workers_per_gather", 0)
        figures["sort_s"] = timed(lambda: db.sql(sort))
        db.sql("SET enable_indexscan = on; SET enable_seqscan = off")
        for kind, device in product(NO_ROW, ("gpu", "cpu")):
            scan = table.nearest(query, "LIMIT 10", NO_ROW[kind])
            if not uses_index(db, scan):
                raise SystemExit(
                    "The planner did not choose the index, so there is nothing to measure."
                )
            db.set("vamana_gpu.rerank_device", device)
            figures[f"{kind}_{device}_s"] = timed(partial(db.sql, scan))
    return figures


def _packed(vectors: Vectors) -> bytes:
    return vectors.astype("<f4").tobytes()


def _array(db: Session, vectors: Vectors) -> bytes:
    header = struct.pack(">iiIii", 1, 0, db.one("SELECT 'vector'::regtype::oid"), len(vectors), 1)
    return header + b"".join(struct.pack(">i", len(each)) + each for each in map(binary, vectors))


def _quote(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _call(index: str, dims: int, k: int, exact: bool = False) -> str:
    """A search of the queries that _packed() gives for $1."""
    return f"vamana_gpu_search({_quote(index)}, vamana_gpu_unpack($1, {dims}), {k}, {exact})"


def batch(table: Table) -> Figures:
    """The median of a few calls, from sending the queries until libpq has every row."""
    queries = table.queries[:BATCH_QUERIES]
    statement = f"SELECT * FROM {_call('items_v', queries.shape[1], 10, True)}"
    settings = {"vamana_gpu.rerank_device": "gpu", "plan_cache_mode": "force_generic_plan"}
    with table.client(statement, settings).connect() as db:
        value = _packed(queries)
        found = db.execute("timed", value)
        times = [timed(lambda: db.count("timed", value)) for _ in range(BATCH_REPEATS)]
        print("  seconds:", *(f"{each:.3f}" for each in times))
        db.set("client_min_messages", "debug1")
        db.count("timed", value)
        print(*(f"  {notice.message}" for notice in db.notices), sep="\n")
        db.set("vamana_gpu.rerank_device", "cpu")
        expected = db.execute("timed", _packed(queries[:CHECKED_QUERIES]))
    if len(found) != 10 * len(queries) or found[: len(expected)] != expected:
        raise SystemExit("The GPU's rows are not the operator's.")
    return {"batch_qps": len(queries) / float(np.median(times))}


def batch_ids(db: Session, index: str, queries: Vectors, k: int = 10, exact: bool = False) -> Ids:
    """For each query, the column `id` of the k rows that vamana_gpu_search finds."""
    owner = f"SELECT indrelid::regclass::text FROM pg_index WHERE indexrelid = {_quote(index)}"
    found = f"(SELECT id FROM {db.one(owner + '::regclass')} WHERE ctid = found.tid)"
    db.prepare("ids", f"SELECT {found} FROM {_call(index, queries.shape[1], k, exact)} AS found")
    ids: Ids = np.array(db.execute("ids", _packed(queries))).reshape(len(queries), k)
    db.sql("DEALLOCATE ids")
    return ids


def _rate(db: Session, call: str, value: bytes, queries: int) -> float:
    """Queries a second as in batch(), with the session's settings."""
    db.sql("BEGIN; SET LOCAL plan_cache_mode = force_generic_plan")
    db.prepare("rows", f"SELECT * FROM {call}")
    times = [timed(lambda: db.count("rows", value)) for _ in range(BATCH_REPEATS)]
    print("  seconds:", *(f"{each:.3f}" for each in times))
    db.notices.clear()
    db.set("client_min_messages", "debug1")
    db.count("rows", value)
    print(*(f"  {notice.message}" for notice in db.notices[1:]), sep="\n")
    db.sql("ROLLBACK; DEALLOCATE rows")
    return queries / float(np.median(times))


def graph_batches(db: Session, index: str, queries: Vectors, truth: Ids) -> Figures:
    """Rates and recalls by scans, with only the graph resident, and with the vectors too.

    `truth` has the ids of the k nearest rows, for as many of the first queries as it likes.
    """
    figures: Figures = {}
    k = truth.shape[1]
    call = _call(index, queries.shape[1], k)
    db.sql("SELECT vamana_gpu_stop_service()")
    for part, device in (("scans", "cpu"), ("graph_alone", "gpu"), ("graph", "auto")):
        if part == "graph":
            db.sql(f"SELECT vamana_gpu_prewarm({_quote(index)})")
        db.set("vamana_gpu.rerank_device", device)
        asked = queries[:SCANNED_QUERIES] if part == "scans" else queries
        found = batch_ids(db, index, asked[: len(truth)], k)
        is_true = (found[:, :, None] == truth[: len(found), None, :]).any(axis=1)
        figures[f"{part}_recall"] = float(is_true.mean())
        figures[f"{part}_qps"] = _rate(db, call, _packed(asked), len(asked))
    call = f"vamana_gpu_search({_quote(index)}, $1::vector[], {k})"
    return figures | {"array_qps": _rate(db, call, _array(db, queries), len(queries))}


def graph(table: Table) -> Figures:
    """The true answers are those of an exact batch, which batch() checks."""
    queries = table.queries[:BATCH_QUERIES]
    with table.cluster.connect() as db:
        truth = batch_ids(db, "items_v", queries, exact=True)
        return graph_batches(db, "items_v", queries, truth)


PARTS = {"batch": batch, "graph": graph, "reranks": reranks, "nothing": nothing_kept}


def measure(table: Table, skip: Sequence[str] = ()) -> Figures:
    figures = prewarm(table)
    for name, part in PARTS.items():
        if name not in skip:
            figures |= (own := part(table))
            print(f"  {name}:", own)
    return figures


def hold_out(rows: Vectors) -> list[Vectors]:
    """The table's rows, and the queries of a batch."""
    return np.split(rows, [-min(BATCH_QUERIES, len(rows) // 10)])


def main() -> None:
    parser = command.new_parser(__doc__)
    command.add_data_options(parser, "embed:110000x768")
    parser.add_argument("--skip", nargs="+", choices=PARTS, default=[], help="leave parts out")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures there")
    options = parser.parse_args()
    data, metric = command.load_data(options)
    base, queries = hold_out(data.base)

    with open_server(base, dict(options.set)) as cluster, cluster.connect() as db:
        load_table(cluster, base)
        build_index(cluster, OURS, metric)
        figures = measure(Table(cluster, db, base, queries, metric), options.skip)
    report(ROWS, {OURS: figures}, options.json)


if __name__ == "__main__":
    command.run(main)
