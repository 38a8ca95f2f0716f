"""Time the SQL that RAG applications send, beside a plain top 10 and the other plans for it.

    make bench-rag ARGS="text:50000"

docs/rag.md gives the method.
"""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench import command
from bench.server import OURS, PEER, open_server
from harness import COSINE, Cluster, Session, Vectors, binary
from harness.datasets import Dataset
from harness.exact import Truth, kth_distances

K = 10
QUERIES = 100
ROUNDS, MOST_SECONDS, RIVAL_SECONDS = 4, 2, 0.5
SHARES = (0.5, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0001)
SLOTS = 100_000
CHUNKS_PER_DOCUMENT, ROWS_PER_TENANT, PARTITIONS = 10, 45, 24
PEER_LISTS = (40, 100, 250, 1000)
HEADINGS = ("ms", "recall", "x plain", "own, ms", "x both", "sort, ms", "peer, ms")
DISTANCE = "(v <=> $1::vector)"
GROUPS = (
    "similarity",
    "jsonb",
    "join",
    "b-tree",
    "gin",
    "grants",
    "policy",
    "partitions",
    "radius",
)


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    where: str = "true"
    source: str = "items"
    order: str = DISTANCE
    role: str = "none"

    def statement(self, exact: bool = False) -> str:
        """With `exact`, in a form that takes no index of vectors."""
        text = f"SELECT id FROM {self.source} WHERE {self.where}"
        if self.group != "radius":
            text += f" ORDER BY {self.order} LIMIT {K}"
        return text.replace(DISTANCE, f"({DISTANCE} + 0)") if exact else text


def slot(number: str) -> str:
    """A number from 0 to SLOTS that has nothing to do with the vectors."""
    return f"abs(hashint4({number}) % {SLOTS})"


def load(cluster: Cluster, base: Vectors) -> None:
    own, dims = slot("id"), base.shape[1]
    labels = ", ".join(f"CASE WHEN {own} < {s * SLOTS} THEN {i} END" for i, s in enumerate(SHARES))
    member = "member = current_setting('app.member')::int"

    def flags(number: str) -> str:
        return f"'most', {slot(number)} < {0.9 * SLOTS}, 'rare', {slot(number)} < {0.0005 * SLOTS}"

    print(f"Loading {len(base):,} rows of {dims} dimensions")
    with cluster.connect() as db:
        db.sql(f"CREATE UNLOGGED TABLE given (id int, v vector({dims}))")
        db.copy("given", base)
        db.sql(f"""
            CREATE TABLE items AS SELECT id, v, {own} AS slot,
                id / {CHUNKS_PER_DOCUMENT} AS document,
                id % {len(base) // ROWS_PER_TENANT} AS tenant,
                array_remove(ARRAY[{labels}], NULL) AS labels,
                jsonb_build_object({flags("id")}, 'third', id % 3) AS meta
            FROM given;
            CREATE TABLE documents AS SELECT i AS document, jsonb_build_object({flags("i")}) AS info
            FROM generate_series(0, {len(base) // CHUNKS_PER_DOCUMENT}) i;
            CREATE TABLE grants AS SELECT reader::int - 1 AS reader, document
            FROM unnest(ARRAY{[*SHARES]}) WITH ORDINALITY AS s (share, reader), documents
            WHERE {slot("document")} < share * {SLOTS};
            CREATE TABLE members AS SELECT DISTINCT tenant AS member, tenant FROM items;
            ALTER TABLE documents ADD PRIMARY KEY (document);
            ALTER TABLE grants ADD PRIMARY KEY (reader, document);
            ALTER TABLE members ADD PRIMARY KEY (member, tenant);
            CREATE INDEX ON items (slot); CREATE INDEX ON items (document);
            CREATE INDEX ON items (tenant); CREATE INDEX ON items USING gin (labels);
            CREATE TABLE months (LIKE given) PARTITION BY HASH (id);
            CREATE ROLE listed; CREATE ROLE existing; CREATE ROLE or_admin;
            GRANT SELECT ON items, members TO PUBLIC;
            ALTER TABLE items ENABLE ROW LEVEL SECURITY;
            CREATE POLICY listed ON items TO listed USING (
                tenant IN (SELECT tenant FROM members WHERE {member}));
            CREATE POLICY existing ON items TO existing USING (EXISTS (SELECT FROM members
                WHERE {member} AND members.tenant = items.tenant));
            CREATE POLICY or_admin ON items TO or_admin USING (current_setting('app.member') = '0'
                OR tenant IN (SELECT tenant FROM members WHERE {member}))
        """)
        for month in range(PARTITIONS):
            bounds = f"FOR VALUES WITH (modulus {PARTITIONS}, remainder {month})"
            db.sql(f"CREATE TABLE month_{month} PARTITION OF months {bounds}")
        db.sql("INSERT INTO months TABLE given; DROP TABLE given")
        db.sql("VACUUM (FREEZE, ANALYZE)")
        db.sql("CHECKPOINT")


def make_cases(data: Dataset) -> list[Case]:
    near = np.quantile(kth_distances(data.base, data.queries, 1, COSINE), 0.1)
    radius = np.median(kth_distances(data.base, data.queries, K, COSINE))
    joined = "items JOIN documents USING (document)"
    cases = [
        Case("similarity", "a threshold that few meet", f"1 - {DISTANCE} > {1 - near}"),
        Case("similarity", "as the order", order=f"1 - {DISTANCE} DESC"),
        Case("jsonb", "keeps 90%", "meta->>'most' = 'true'"),
        Case("jsonb", "two keep 30%", "meta->>'most' = 'true' AND meta->>'third' = '0'"),
        Case("jsonb", "keeps 0.05%", "meta->>'rare' = 'true'"),
        Case("join", "keeps 90%", "info->>'most' = 'true'", joined),
        Case("join", "keeps 0.05%", "info->>'rare' = 'true'", joined),
    ]
    for group, where in [
        ("b-tree", "slot < {1:.0f}"),
        ("gin", "labels @> '{{{0}}}'"),
        ("grants", "document IN (SELECT document FROM grants WHERE reader = {0})"),
    ]:
        cases += [
            Case(group, f"keeps {share:.2%}", where.format(number, share * SLOTS))
            for number, share in enumerate(SHARES)
        ]
    cases += [Case("policy", role, role=role) for role in ("listed", "existing", "or_admin")]
    return [
        *cases,
        Case("partitions", f"{PARTITIONS}", source="months"),
        Case("radius", "no LIMIT", f"{DISTANCE} < {radius}"),
    ]


def connect(cluster: Cluster, role: str) -> Session:
    db = cluster.connect()
    db.sql(f"SET app.member = 7; SET ROLE {role}")
    return db


def milliseconds(runs: list[tuple[Session, str]], values: list[bytes], most: float) -> list[float]:
    """The mean of each query's least time. The statements take turns, and may get fewer queries."""
    for db, statement in runs:
        db.sql("DEALLOCATE ALL")
        db.prepare("timed", statement)
    seconds = np.full((len(runs), len(values)), np.inf)
    count = len(values)
    for _, number in np.ndindex(ROUNDS, len(runs)):
        begin = time.perf_counter()
        for query in range(count):
            start = time.perf_counter()
            runs[number][0].count("timed", values[query])
            seconds[number, query] = min(seconds[number, query], time.perf_counter() - start)
            if start - begin > most / ROUNDS:
                count = query + 1
                break
    return [*1000 * seconds[:, :count].mean(axis=1)]


def recall_of(db: Session, case: Case, data: Dataset, most: float) -> float:
    ids = db.column(f"SELECT id FROM {case.source} WHERE {case.where}")
    place = {row: at for at, row in enumerate(ids)}
    db.sql("DEALLOCATE ALL")
    db.prepare("asked", case.statement())
    answers, begin = [], time.perf_counter()
    for query in data.queries:
        answers.append([place[row] for (row,) in db.execute("asked", binary(query))])
        if time.perf_counter() - begin > most:
            break
    return (
        Truth(data.base[ids], data.queries[: len(answers)], K, COSINE).recall(answers) if ids else 1
    )


def nodes(plan: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield plan
    for child in plan.get("Plans", ()):
        yield from nodes(child)


def own_scan_ms(db: Session, case: Case) -> float:
    """The other index's bitmap; for grants, counting the rows that they allow."""

    def once() -> float:
        explain = f"EXPLAIN (ANALYZE, FORMAT JSON, TIMING {case.group != 'grants'})"
        (result,) = json.loads(db.one(f"{explain} SELECT count(*) FROM items WHERE {case.where}"))
        if case.group == "grants":
            return float(result["Execution Time"])
        bitmaps = (n for n in nodes(result["Plan"]) if n["Node Type"] == "Bitmap Index Scan")
        return float(next(bitmaps)["Actual Total Time"])

    db.sql("BEGIN; SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL enable_seqscan = off")
    db.sql(f"SET LOCAL enable_indexscan = {case.group == 'grants'}")
    least = min(once() for _ in range(ROUNDS))
    db.sql("COMMIT")
    return least


def measure_peer(db: Session, case: Case, data: Dataset) -> float | None:
    """pgvector's iterative scan, with the first list that has the recall; or None if none has."""
    db.sql("SET hnsw.iterative_scan = relaxed_order; SET hnsw.max_scan_tuples = 1000000")
    db.sql("SET hnsw.scan_mem_multiplier = 100")
    for size in PEER_LISTS:
        db.set("hnsw.ef_search", size)
        if recall_of(db, case, data, RIVAL_SECONDS) >= 0.95:
            values = [*map(binary, data.queries)]
            return milliseconds([(db, case.statement())], values, RIVAL_SECONDS)[0]
    return None


def make_indexes(cluster: Cluster, method: str, tables: set[str]) -> None:
    with cluster.connect() as db:
        for table in tables:
            db.sql(f"CREATE INDEX {table}_v ON {table} USING {method} (v vector_cosine_ops)")
        own = "relkind IN ('r', 'i', 't') AND oid >= 16384"
        db.sql(f"SELECT pg_prewarm(oid) FROM pg_class WHERE {own}")


def main() -> None:
    parser = command.new_parser(__doc__)
    command.add_data_options(parser, "embed:100000x384")
    parser.add_argument("--only", choices=GROUPS, nargs="+", default=GROUPS)
    parser.add_argument("--peer", action="store_true", help="also time pgvector's iterative scan")
    options = parser.parse_args()
    data, _ = command.load_data(options)
    data.queries = data.queries[:QUERIES]
    cases = [case for case in make_cases(data) if case.group in options.only]
    values = [*map(binary, data.queries)]
    ranked = [case for case in cases if case.group not in ("similarity", "radius")]
    peer: dict[Case, float | None] = {}

    with open_server(data.base, dict(options.set)) as cluster:
        load(cluster, data.base)
        if options.peer:
            make_indexes(cluster, PEER, {"items"})
            for case in (each for each in ranked if each.group != "partitions"):
                with connect(cluster, case.role) as db:
                    peer[case] = measure_peer(db, case, data)
            cluster.connect().sql("DROP INDEX items_v")
        make_indexes(cluster, OURS, {"items", *(c.source for c in cases if c.source == "months")})
        print(" " * 36, *(f"{heading:>9}" for heading in HEADINGS), sep="")
        db, other = connect(cluster, "none"), connect(cluster, "none")
        for case in cases:
            db.sql(f"SET ROLE {case.role}")
            found = recall_of(db, case, data, MOST_SECONDS) if case in ranked else None
            runs = [(db, case.statement()), (other, Case("", "").statement())]
            ours, plain = milliseconds(runs, values, MOST_SECONDS)
            (sort,) = milliseconds([(db, case.statement(exact=True))], values, RIVAL_SECONDS)
            own = own_scan_ms(db, case) if case.group in ("b-tree", "gin", "grants") else None
            figures = [
                ours,
                found,
                ours / plain,
                own,
                own and ours / (plain + own),
                sort,
                peer.get(case),
            ]
            cells = (f"{'-':>9}" if each is None else f"{each:9.3f}" for each in figures)
            print(f"{case.group + ', ' + case.name:36}", *cells, sep="")


if __name__ == "__main__":
    command.run(main)
