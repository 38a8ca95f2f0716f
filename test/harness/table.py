"""Tables of the form (id int, v vector), and searches of them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.exact import L2, Metric, Truth
from harness.session import Session
from harness.vectors import Ids, Vectors, from_binary, literal

# The odd search gives way to reading the whole index. So few of those hardly raise a recall.
MOST_SWEPT = 0.1


def create_table(db: Session, vectors: Vectors, table: str = "items", kind: str = "") -> None:
    """Row i gets the id i. The kind may be UNLOGGED or TEMPORARY."""
    db.sql(f"CREATE {kind} TABLE {table} (id int, v vector({vectors.shape[1]}))")
    db.copy(table, vectors)


def create_tagged_table(db: Session, vectors: Vectors, toasted: bool) -> None:
    """The analysed table `items`, for filters on `bare` and on `indexed`, which has a B-tree.

    Both are uniform from 0 to 1, and the table `owners` repeats `indexed`, for joins. A narrow
    vector is pushed to TOAST by padding its row.
    """
    dims = vectors.shape[1]
    padding = max(0, 2100 - 4 * dims) if toasted else 0
    db.sql(
        f"CREATE TABLE items (id int, v vector({dims}), bare float8 DEFAULT random(),"
        f" indexed float8 DEFAULT random(), body text DEFAULT repeat('x', {padding}));"
        f" ALTER TABLE items ALTER v SET STORAGE {'external' if toasted else 'plain'},"
        " ALTER body SET STORAGE plain; SELECT setseed(0)"
    )
    db.copy("items", vectors)
    db.sql("CREATE TABLE owners AS SELECT id, indexed FROM items")
    for table in ("items", "owners"):
        db.sql(f"ALTER TABLE {table} ADD PRIMARY KEY (id); CREATE INDEX ON {table} (indexed)")
        db.sql(f"VACUUM (ANALYZE) {table}")


def with_clause(**options: object) -> str:
    listed = ", ".join(f"{name} = {value}" for name, value in options.items())
    return f"WITH ({listed})" if listed else ""


def create_index(
    db: Session,
    metric: Metric = L2,
    table: str = "items",
    columns: Sequence[str] = (),
    **options: object,
) -> None:
    """Make the index TABLE_v, with these filter columns."""
    keys = ", ".join([f"v {metric.opclass}", *columns])
    clause = with_clause(**options)
    db.sql(f"CREATE INDEX {table}_v ON {table} USING vamana_gpu ({keys}) {clause}")


def flush(db: Session, table: str = "items") -> None:
    """Link the pending rows of the index TABLE_v."""
    db.sql(f"SELECT vamana_gpu_flush('{table}_v')")


def read_table(db: Session, table: str = "items", where: str = "true") -> tuple[Ids, Vectors]:
    """The rows that have a vector, by id."""
    rows = db.sql(
        f"SELECT id, vector_send(v) FROM {table} WHERE v IS NOT NULL AND ({where}) ORDER BY id"
    )
    return np.array([row[0] for row in rows]), np.array([from_binary(row[1]) for row in rows])


def uses_index(db: Session, query: str) -> bool:
    """Whether the query's plan takes its order from an index."""
    return any("Order By:" in line for line in db.column(f"EXPLAIN {query}"))


def plan_of(db: Session, query: str, options: str = "COSTS OFF") -> str:
    return "\n".join(db.column(f"EXPLAIN ({options}) {query}"))


def index_conditions(db: Session, query: str) -> tuple[bool, bool]:
    """Of a plan that must be ordered by an index: whether that has conditions, and a filter."""
    plan = "\n".join(db.column(f"EXPLAIN {query}"))
    assert "Order By:" in plan, plan
    return "Index Cond:" in plan, "Filter:" in plan


def nearest(
    db: Session,
    query: Vectors,
    metric: Metric = L2,
    k: int | None = 10,
    *,
    table: str = "items",
    where: str = "true",
) -> list[int]:
    """The ids of the nearest k rows, or of all, from a plan that is shown to use the index."""
    statement = (
        f"SELECT id FROM {table} WHERE {where}"
        f" ORDER BY v {metric.operator} {literal(query)} LIMIT {k or 'ALL'}"
    )
    before = db.one("SHOW enable_seqscan")
    db.set("enable_seqscan", "off")
    assert uses_index(db, statement), f"the plan does not use the index: {statement[:200]}"
    ids = db.column(statement)
    db.set("enable_seqscan", before)
    return ids


def last_scan(db: Session, column: str) -> Any:
    """One column of vamana_gpu_last_scan()."""
    return db.one(f"SELECT {column} FROM vamana_gpu_last_scan()")


def recall(
    db: Session,
    queries: Vectors,
    metric: Metric = L2,
    k: int = 10,
    *,
    table: str = "items",
    where: str = "true",
    may_sweep: bool = False,
    may_be_pending: bool = False,
) -> float:
    """The index's recall@k, against exact answers over the table as it stands now.

    A scan that reads the whole index says nothing about the graph, so this fails if the scans did
    that, unless they may. They do when the index has fewer than 2 * degree * search_list_size rows.
    Pending rows are read whole too, so most must have been linked, unless they need not.
    """
    ids, base = read_table(db, table, where)
    place = {row: at for at, row in enumerate(ids.tolist())}
    answers, swept = [], 0
    for query in queries:
        found = nearest(db, query, metric, k, table=table, where=where)
        answers.append([place[row] for row in found])
        swept += last_scan(db, "swept")
    assert may_sweep or swept <= MOST_SWEPT * len(queries), (
        f"{swept} of {len(queries)} scans read the whole index"
    )
    partitioned = db.one(f"SELECT relkind = 'p' FROM pg_class WHERE oid = '{table}'::regclass")
    if not (may_sweep or may_be_pending or partitioned):
        rows, pending = db.sql(f"SELECT rows, pending_rows FROM vamana_gpu_info('{table}_v')")[0]
        assert pending <= rows / 2, f"{pending} of {rows} rows are not linked"
    return Truth(base, queries, k, metric).recall(answers)


def check_index(db: Session, metric: Metric = L2, table: str = "items") -> None:
    """The index TABLE_v is sound, and gives each row of a sequential scan exactly once.

    Where others are writing, call this in a transaction that keeps one snapshot.
    """
    db.sql(f"SELECT vamana_gpu_verify('{table}_v', true)")
    first = f"attrelid = '{table}_v'::regclass AND attnum = 1"
    dims = db.one(f"SELECT atttypmod FROM pg_attribute WHERE {first}")
    db.set("vamana_gpu.strict_order", "off")
    found = Counter(nearest(db, np.ones(dims, np.float32), metric, None, table=table))
    db.sql("RESET vamana_gpu.strict_order")
    present = Counter(db.column(f"SELECT id FROM {table}"))
    lost, extra = sorted(present - found), sorted(found - present)
    assert not lost, f"the index lacks {len(lost)} rows: {lost[:20]}"
    assert not extra, f"the index repeats or invents {len(extra)} rows: {extra[:20]}"


def index_info(db: Session, column: str, table: str = "items") -> int:
    """One of the counts of vamana_gpu_info()."""
    return int(db.one(f"SELECT {column} FROM vamana_gpu_info('{table}_v')"))
