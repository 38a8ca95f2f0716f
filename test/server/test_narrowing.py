"""A scan searches while its rows pass, and is narrowed by another plan if few do."""

import random
import re

import numpy as np
import pytest

from harness import COSINE, create_index, last_scan, literal
from harness.datasets import embed
from harness.exact import Truth
from harness.table import plan_of

ROWS = 20000
DATA = embed(ROWS, 48, queries=30)
JOINED = "items JOIN documents USING (document)"
GRANTED = "document IN (SELECT document FROM grants WHERE reader = {})"


def add_metadata(db):
    db.sql(f"""
        CREATE TABLE documents AS SELECT i AS document,
            jsonb_build_object('rare', i % 400 = 0) AS info FROM generate_series(0, {ROWS // 4}) i;
        CREATE TABLE grants AS SELECT reader, document FROM documents, unnest(ARRAY[2, 300]) reader
            WHERE document % reader = 0;
        ALTER TABLE documents ADD PRIMARY KEY (document);
        ALTER TABLE grants ADD PRIMARY KEY (reader, document);
        CREATE INDEX ON items (document); CREATE INDEX ON items (slot);
        CREATE INDEX ON items USING gin (tags); CREATE INDEX ON items USING gin (words)""")


def make_items(db, clause="WITH (fillfactor = 60)"):
    db.sql(f"""CREATE TABLE items (id int, v vector(48), note int,
        document int GENERATED ALWAYS AS (id / 4) STORED,
        slot int GENERATED ALWAYS AS (id % 1000) STORED,
        tags int[] GENERATED ALWAYS AS (ARRAY[id % 2, 10 + id % 300]) STORED,
        words tsvector GENERATED ALWAYS AS (to_tsvector('simple', 'w' || (id % 500)::text)) STORED,
        meta jsonb GENERATED ALWAYS AS (CASE WHEN id % 700 = 0 THEN '{{"rare": true}}'::jsonb
            ELSE '{{"rare": false}}' END) STORED) {clause}""")


@pytest.fixture
def table(db):
    make_items(db)
    db.copy("items", DATA.base)
    add_metadata(db)
    create_index(db, COSINE, degree=32)
    db.sql("VACUUM (ANALYZE)")
    db.set("vamana_gpu.search_list_size", 40)
    return db


def search(where, query, source="items", limit=10, order="{}"):
    """The query is a subquery, and the values too, so the planner cannot know what they keep."""
    distance = f"(v <=> (SELECT {literal(query)}::vector))"
    return f"SELECT id FROM {source} WHERE {where} ORDER BY {order.format(distance)} LIMIT {limit}"


def keys(db, statement):
    """The distances of an answer, which unlike its rows do not depend on ties."""
    distance = re.search(r"\(v <=> \(SELECT '.*?'::vector\)\)", statement)[0]
    rows = db.sql(statement.replace("SELECT id", f"SELECT id, {distance}::text", 1))
    return [row[1] for row in rows], len({row[0] for row in rows})


def exact(statement):
    return re.sub(r"(ORDER BY .*?)(\(v <=> \(SELECT '.*?'::vector\)\))", r"\1(\2 + 0)", statement)


def was_narrowed(db, statement):
    plan = plan_of(db, statement, "ANALYZE")
    assert "Order By" in plan, plan
    return "Narrowed: true" in plan


MANY = [
    ("items", "meta->>'rare' = 'false'"),
    ("items", "meta->>'rare' = 'false' AND id % 3 = 0 AND id % 3 + 1 = 1"),
    ("items", "slot BETWEEN (SELECT 0) AND (SELECT 500)"),
    ("items", "tags @> (SELECT ARRAY[1])"),
    ("items", GRANTED.format("(SELECT 2)")),
    (JOINED, "info->>'rare' = 'false'"),
]
FEW = [
    ("items", "meta->>'rare' = 'true'"),
    ("items", "slot < (SELECT 3)"),
    ("items", "tags @> (SELECT ARRAY[17])"),
    ("items", "words @@ (SELECT 'w7'::tsquery) OR slot = (SELECT 0)"),
    ("items", "tags @> (SELECT ARRAY[0]) AND slot < (SELECT 4)"),
    ("items", GRANTED.format("(SELECT 300)")),
    (
        "items",
        "EXISTS (SELECT FROM grants g WHERE g.document = items.document AND reader + 0 = 300)",
    ),
    ("items", f"{GRANTED.format(300)} OR slot = 0"),
    (JOINED, "info->>'rare' = 'true'"),
    (f"{JOINED} LEFT JOIN grants USING (document)", "info->>'rare' = 'true' AND id % 2 = 0"),
]


def test_a_filter_that_keeps_many_rows_keeps_the_search(table):
    for source, where in MANY:
        ids = table.column(f"SELECT id FROM {source} WHERE {where}")
        place = {row: at for at, row in enumerate(ids)}
        answers = []
        for query in DATA.queries:
            answers.append([place[row] for row in table.column(search(where, query, source))])
            assert last_scan(table, "reranked") < 200, where
        assert not was_narrowed(table, search(where, query, source)), where
        assert Truth(DATA.base[ids], DATA.queries, 10, COSINE).recall(answers) >= 0.95, where


def test_a_filter_that_keeps_few_narrows_it_early(table):
    for source, where in FEW:
        for query in DATA.queries[:4]:
            statement = search(where, query, source)
            assert keys(table, statement) == keys(table, exact(statement)), where
            assert was_narrowed(table, statement), where
            assert last_scan(table, "reranked") < 500, where


def test_rows_are_scored_by_their_codes_once_their_nodes_are_known(table):
    statement = search("slot < (SELECT 8)", DATA.queries[0])
    expected = table.column(exact(statement))

    def rows_fetched():
        table.sql("BEGIN")
        pages = "SELECT pg_stat_get_xact_blocks_fetched('items'::regclass)"
        before = table.one(pages)
        assert table.column(statement) == expected
        after = table.one(pages)
        table.sql("COMMIT")
        return after - before

    first, *_, last = (rows_fetched() for _ in range(12))
    assert last_scan(table, "matches") > 140
    assert last < first - 10


@pytest.mark.parametrize("work_mem", ["4MB", "64kB"])
def test_changed_rows_come_once_each_and_in_order(table, work_mem):
    """HOT chains, reused slots, copies, zeros and NULLs, under limits past every shortlist."""
    rng = random.Random(1)
    table.set("work_mem", work_mem)
    for change in [
        "UPDATE items SET note = 1 WHERE id % 3 = 0",
        "UPDATE items SET v = CASE id % 8 WHEN 0 THEN v - v END WHERE id % 2100 IN (0, 1, 2, 700)",
        "DELETE FROM items WHERE id % 7 = 1",
        "VACUUM items",
        f"INSERT INTO items (id, v) SELECT {ROWS} + id, v FROM items WHERE id % 20 = 0",
        "UPDATE items SET note = 2 WHERE id % 2 = 0",
    ]:
        table.sql(change)
        for source, where in rng.sample(FEW, 5):
            order = rng.choice(["{}", "1 - {} DESC"])
            statement = search(where, rng.choice(DATA.queries), source, rng.choice([5, 900]), order)
            assert keys(table, statement) == keys(table, exact(statement)), (change, where)
    statement = search("slot < (SELECT 30) AND random() < 2", DATA.queries[0], limit=2000)
    assert keys(table, statement) == keys(table, exact(statement))


def test_a_shortlist_that_runs_out_loses_no_row(table):
    """The join drops the rows of the narrowed scan, and may not be planned twice."""
    source = "items JOIN (SELECT generate_series(0, 20000, 1000) id OFFSET 0) few USING (id)"
    table.sql("SET enable_sort = off; SET vamana_gpu.search_list_size = 1000")
    for where in ("true", "slot < (SELECT 40)"):
        statement = search(where, DATA.queries[0], source, limit=19)
        assert "Order By" in plan_of(table, statement)
        assert keys(table, statement) == keys(table, exact(statement))


def test_bitmap_that_loses_its_rows_loses_none(db):
    make_items(db, "WITH (fillfactor = 10)")
    db.copy("items", DATA.base[:8000])
    db.sql("CREATE INDEX ON items (slot); UPDATE items SET note = 1 WHERE id % 5 = 0; ANALYZE")
    create_index(db, COSINE, degree=16)
    db.sql("SET work_mem = '64kB'; SET enable_seqscan = off")
    statement = search("slot < (SELECT 600) AND id % 400 = 0", DATA.queries[0], limit=50)
    assert was_narrowed(db, statement)
    assert keys(db, statement) == keys(db, exact(statement))


def test_rows_of_a_source_must_be_in_the_index_and_pass_its_conditions(table):
    table.sql("DROP INDEX items_v")
    table.sql("""CREATE INDEX items_v ON items USING vamana_gpu
        (v vector_cosine_ops, ((id % 3)::text)) WITH (degree = 16) WHERE id % 7 > 1""")
    statement = search("id % 7 > 1 AND (id % 3)::text < '2' AND slot < (SELECT 5)", DATA.queries[0])
    for each in (statement, statement.replace("< '2'", "= '1'")):
        assert keys(table, each) == keys(table, exact(each))
        assert was_narrowed(table, each)


def test_each_outer_row_has_its_own_source_unless_they_are_the_same(table):
    for where, runs in [
        ("slot = n", 5),
        ("meta->>'rare' = 'true'", 1),
        ("slot IN (SELECT n) OR id < 0", 0),
    ]:
        lateral = f"LATERAL (SELECT id FROM items WHERE {where} ORDER BY (v <=> q){{}} LIMIT 3) s"
        statement = f"SELECT n, id FROM (SELECT id n, v q FROM items LIMIT 5) outer_rows, {lateral}"
        assert table.sql(statement.format("")) == table.sql(statement.format(" + 0"))
        if runs:
            plan = plan_of(table, statement.format(""), "ANALYZE, COSTS OFF, TIMING OFF")
            assert re.search(
                rf"(Bitmap Index|Seq) Scan on items(_slot_idx)? .*loops={runs}\)\n.*(slot|rare)",
                plan,
            ), plan


def test_source_may_be_parallel_and_rows_may_be_locked(table):
    for name in ("parallel_setup_cost", "parallel_tuple_cost", "min_parallel_table_scan_size"):
        table.set(name, 0)
    for source, where in (FEW[0], FEW[-2]):
        statement = search(where, DATA.queries[0], source)
        assert "Workers Launched" in plan_of(table, statement, "ANALYZE")
        assert table.column(statement) == table.column(exact(statement))
        assert table.column(f"{statement} FOR UPDATE") == table.column(exact(statement))


@pytest.fixture
def partitioned(db):
    make_items(db, "PARTITION BY RANGE (id)")
    for part in range(4):
        bounds = f"FROM ({part * ROWS // 4}) TO ({(part + 1) * ROWS // 4})"
        db.sql(f"CREATE TABLE part_{part} PARTITION OF items FOR VALUES {bounds}")
    db.copy("items", DATA.base)
    add_metadata(db)
    create_index(db, COSINE, degree=16)
    db.sql("UPDATE items SET note = 1 WHERE id % 3 = 0; ANALYZE")
    return db


def test_partitions_are_narrowed(partitioned):
    for source, where in FEW:
        for order in ("{}", "1 - {} DESC"):
            statement = search(where, DATA.queries[0], source, order=order)
            assert keys(partitioned, statement) == keys(partitioned, exact(statement)), where
            assert was_narrowed(partitioned, statement), where


@pytest.mark.settings({"vamana_gpu.recall": None})
@pytest.mark.parametrize("layout", ["scattered", "by topic"])
def test_partitions_share_their_effort_and_keep_the_recall(db, layout):
    data, parts, each = embed(48000, 64, queries=200), 12, 4000
    if layout == "by topic":
        data.base = data.base[np.argsort(np.argmax(data.base @ data.base[:36].T, axis=1))]
    db.sql("CREATE TABLE items (id int, v vector(64)) PARTITION BY RANGE (id)")
    for part in range(parts):
        bounds = f"FROM ({part * each}) TO ({(part + 1) * each})"
        db.sql(f"CREATE TABLE part_{part} PARTITION OF items FOR VALUES {bounds}")
    db.copy("items", data.base)
    create_index(db, COSINE, degree=16)
    db.sql("ANALYZE")
    answers, alone = [], 0
    for query in data.queries:
        answers.append(db.column(search("true", query)))
        db.sql(search("true", query, f"part_{parts - 1}"))
        alone += last_scan(db, "list_size")
    assert Truth(data.base, data.queries, 10, COSINE).recall(answers) >= 0.94
    if layout == "scattered" and db.one("SHOW server_version_num") >= "18":
        plans = "".join(plan_of(db, search("true", each), "ANALYZE") for each in data.queries[:40])
        lists = [*map(int, re.findall(r"Search List Size: (\d+)", plans))]
        assert 0 < np.mean(lists) < 0.8 * alone / len(data.queries)
