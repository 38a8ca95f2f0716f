"""A LIMIT is filled and in order, and any other query is exact, however poor the search is."""

import numpy as np
import pytest

from harness import Cluster, create_index, create_table, literal, uses_index, wait_until
from harness.cluster import TEST_SETTINGS
from harness.table import plan_of

ROWS = 8000
VECTORS = np.random.default_rng(0).uniform(-1, 1, (ROWS + 6, 48)).astype(np.float32)
BASE, QUERIES = VECTORS[:ROWS], VECTORS[ROWS:]
POOR = {"degree": 8, "passes": 0}


@pytest.fixture(scope="module")
def cluster():
    """No test leaves a row changed, so they share the tables."""
    with Cluster(TEST_SETTINGS | {"vamana_gpu.build_device": "cpu"}) as server:
        with server.connect() as db:
            db.sql("CREATE EXTENSION vamana_gpu CASCADE")
            create_table(db, BASE)
            db.sql("INSERT INTO items SELECT -i, NULL FROM generate_series(1, 20) i")
            db.sql("ALTER TABLE items ADD PRIMARY KEY (id), ADD tag int DEFAULT 1")
            create_index(db, columns=["tag"], **POOR)
            db.sql("CREATE TABLE parts (LIKE items) PARTITION BY HASH (id)")
            for part in range(2):
                bounds = f"FOR VALUES WITH (MODULUS 2, REMAINDER {part})"
                db.sql(f"CREATE TABLE part{part} PARTITION OF parts {bounds}")
            db.sql("INSERT INTO parts TABLE items")
            create_index(db, table="parts", **POOR)
            db.sql("CREATE TABLE pairs AS SELECT id, n FROM items, generate_series(1, 2) n")
            db.sql("CREATE INDEX ON pairs (id); ANALYZE")
        yield server
        assert not server.crashes()


@pytest.fixture
def db(cluster):
    with cluster.connect() as session:
        session.sql("SET vamana_gpu.search_list_size = 10; SET enable_seqscan = off")
        session.sql("SET enable_sort = off; SET jit = off")
        yield session


def last_scan(db, column):
    return db.one(f"SELECT {column} FROM vamana_gpu_last_scan()")


def distance(query):
    return f"(v <-> {literal(query)})"


def ranking(db, query):
    return db.column(f"SELECT id FROM items ORDER BY {distance(query)} + 0, id")


def among(ids):
    """A condition that no index serves."""
    return f"array_position(ARRAY{ids}, id) > 0"


def by_index_and_by_sort(db, statement, query, **parts):
    ours = statement.format(d=distance(query), **parts)
    assert uses_index(db, ours)
    db.sql(f"EXPLAIN (VERBOSE) {ours}")
    return db.sql(ours), db.sql(statement.format(d=f"({distance(query)} + 0)", **parts))


# Each returns ids in order of distance. {w} is a condition, and {k} the LIMIT.
LIMITED = {
    "plain": "SELECT id FROM items WHERE {w} ORDER BY {d} LIMIT {k}",
    "in the executor": "SELECT id FROM items WHERE ({w} OR random() < 0) ORDER BY {d} LIMIT {k}",
    "filter column": "SELECT id FROM items WHERE tag = 1 AND {w} ORDER BY {d} LIMIT {k}",
    "offset": "SELECT id FROM items WHERE {w} ORDER BY {d} OFFSET 2 LIMIT {k}",
    "ties": "SELECT id FROM items WHERE {w} ORDER BY {d} FETCH FIRST {k} ROWS WITH TIES",
    "computed limit": "SELECT id FROM items WHERE {w} ORDER BY {d} LIMIT (SELECT {k})",
    "locked": "SELECT id FROM items WHERE {w} ORDER BY {d} LIMIT {k} FOR UPDATE SKIP LOCKED",
    "join": "SELECT id FROM items JOIN (SELECT id FROM pairs WHERE {w}) p USING (id)"
    " ORDER BY {d} LIMIT {k}",
    "lateral": "SELECT id FROM items, LATERAL (SELECT WHERE {w} OFFSET 0) l ORDER BY {d} LIMIT {k}",
    "sets": "SELECT id, generate_series(1, 2 * ({w})::int) FROM items ORDER BY {d} LIMIT {k}",
    "volatile": "SELECT id, random() < 2 FROM items WHERE ({w} OR random() < 0)"
    " ORDER BY {d} LIMIT {k}",
    "partitions": "SELECT id FROM parts WHERE {w} ORDER BY {d} LIMIT {k}",
    "union": "SELECT id FROM (TABLE part0 UNION ALL TABLE part1) u WHERE {w}"
    " ORDER BY {d} LIMIT {k}",
    "outside": "SELECT id FROM (SELECT id FROM items ORDER BY {d} OFFSET 0) s WHERE {w} LIMIT {k}",
    "inner offset": "SELECT id FROM (SELECT id FROM items WHERE {w} ORDER BY {d}"
    " LIMIT ALL OFFSET 1) s LIMIT {k}",
    "inner limit": "SELECT id FROM (SELECT id FROM items WHERE random() < 2 ORDER BY {d}"
    " LIMIT 9000) s WHERE {w} LIMIT {k}",
    "outer limit": "SELECT id FROM (SELECT id FROM items WHERE {w} OR random() < 0 ORDER BY {d}"
    " LIMIT {k}) s LIMIT (SELECT 9000)",
    "ordered twice": "SELECT id FROM (SELECT id, {d} AS d FROM items ORDER BY d) s WHERE {w}"
    " ORDER BY d LIMIT {k}",
    "row_number": "SELECT id, row_number() OVER (ORDER BY {d}) FROM items WHERE {w}"
    " ORDER BY {d} LIMIT {k}",
    "rank": "SELECT id, rank() OVER (ORDER BY {d}) FROM items WHERE ({w} OR random() < 0)"
    " ORDER BY {d} LIMIT {k}",
    "by rank": "SELECT id, row_number() OVER (ORDER BY {d}) AS n FROM items WHERE {w}"
    " ORDER BY n LIMIT least({k}, 30)",
    "by rank and id": "SELECT id, rank() OVER (ORDER BY {d}) AS n FROM items WHERE {w}"
    " ORDER BY n, id LIMIT {k}",
    "lag": "SELECT id, lag(id) OVER w, count(*) OVER w FROM items WHERE {w}"
    " WINDOW w AS (ORDER BY {d}) LIMIT {k}",
    "distinct on": "SELECT DISTINCT ON ({d}) id FROM items WHERE {w} ORDER BY {d} LIMIT {k}",
}
WITH_FURTHER_KEYS = {
    "second key": "SELECT id FROM items WHERE {w} ORDER BY {d}, id LIMIT {k}",
    "distinct": "SELECT DISTINCT id, {d} FROM items JOIN pairs USING (id) WHERE {w}"
    " ORDER BY 2, 1 LIMIT {k}",
    "group of each row": "SELECT items.id, sum(n), {d} FROM items JOIN pairs USING (id) WHERE {w}"
    " GROUP BY 3, 1 ORDER BY 3, 1 LIMIT {k}",
}
SHAPES = [pytest.param(text, id=name) for name, text in LIMITED.items()] + [
    pytest.param(text, id=name, marks=pytest.mark.postgres(17))
    for name, text in WITH_FURTHER_KEYS.items()
]


@pytest.mark.parametrize("statement", SHAPES)
def test_limit_is_never_short(db, statement):
    """The search finds most of these rows late. The NULL must not take the place of one."""
    for query in QUERIES[:3]:
        wanted = among([*ranking(db, query)[:80:10], -1])
        found, exact = by_index_and_by_sort(db, statement, query, w=wanted, k=20)
        assert found == exact


@pytest.mark.parametrize("statement", SHAPES)
def test_limit_searches_the_graph_and_is_in_order(db, statement):
    for query in QUERIES:
        place = {row: at for at, row in enumerate(ranking(db, query))}
        found, exact = by_index_and_by_sort(db, statement, query, w="id % 3 > 0", k=30)
        assert not last_scan(db, "swept")
        places = [place[row[0]] for row in found]
        assert (len(found), places) == (len(exact), sorted(places))
        if "OVER (" in statement:
            assert [row[1] for row in found] == list(range(1, 31))


@pytest.mark.parametrize("shape", ["plain", "row_number", "rank", "by rank"])
def test_hybrid_search_gets_the_index_with_no_setting(db, shape):
    db.sql("RESET enable_seqscan; RESET enable_sort")
    assert uses_index(db, LIMITED[shape].format(d=distance(QUERIES[0]), w="true", k=20))


def test_late_rows_take_their_places_in_the_first_k(db):
    late = 0
    for query in QUERIES:
        statement = f"SELECT {distance(query)} FROM items ORDER BY 1 LIMIT 200"
        db.set("vamana_gpu.strict_order", "off")
        relaxed = db.column(statement)
        db.set("vamana_gpu.strict_order", "on")
        assert db.column(statement) == sorted(relaxed)
        late += last_scan(db, "late_rows")
    assert late > 0


@pytest.mark.parametrize("source", ["items", "items JOIN pairs USING (id)", "parts"])
def test_distance_limit_keeps_each_row_that_the_search_finds(db, source):
    for query in QUERIES:
        most = db.one(f"SELECT {distance(query)} + 0 FROM items ORDER BY 1 OFFSET 150 LIMIT 1")
        statement = f"SELECT {distance(query)} FROM {source} WHERE {distance(query)} < {most}"
        statement += " ORDER BY 1 LIMIT 400"
        db.set("vamana_gpu.strict_order", "off")
        relaxed = db.column(statement)
        db.set("vamana_gpu.strict_order", "on")
        assert db.column(statement) == sorted(relaxed)
        assert not last_scan(db, "swept")


EXACT = {
    "no limit": "SELECT id FROM items WHERE v IS NOT NULL AND tag = 1 ORDER BY {d}",
    "limit all": "SELECT {d} FROM items ORDER BY 1 LIMIT ALL",
    "offset": "SELECT {d} FROM items ORDER BY 1 OFFSET 3",
    "null limit": "SELECT {d} FROM items ORDER BY 1 LIMIT (SELECT NULL::int)",
    "radius": "SELECT id FROM items WHERE {d} < 4.6 ORDER BY {d}",
    "partitions": "SELECT {d} FROM parts ORDER BY 1",
    "minimum": "SELECT min({d}) FROM items",
    "minimum under a limit": "SELECT min({d}) FROM items LIMIT 1",
    "aggregate": "SELECT (array_agg(id))[:50] FROM (SELECT id FROM items ORDER BY {d}) s LIMIT 1",
    "materialized": "WITH s AS MATERIALIZED (SELECT id FROM items ORDER BY {d}) TABLE s LIMIT 9",
    "array": "SELECT (ARRAY(SELECT id FROM items ORDER BY {d}))[:50] LIMIT 1",
    "cume_dist": "SELECT id, cume_dist() OVER (ORDER BY {d}) FROM items LIMIT 9",
    "ntile": "SELECT id, ntile(4000) OVER (ORDER BY {d}) FROM items LIMIT 9",
    "frame": "SELECT id, count(*) OVER (ORDER BY {d} ROWS BETWEEN 1 PRECEDING AND UNBOUNDED"
    " FOLLOWING) FROM items WHERE {d} < 4.6 LIMIT 9",
    "total": "SELECT id, count(*) OVER () FROM (SELECT id FROM items WHERE {d} < 4.6"
    " ORDER BY {d}) s LIMIT 9",
    "groups": "SELECT {d}, count(*) FROM items GROUP BY 1 ORDER BY 1 LIMIT 9",
    "sorted again": "SELECT id FROM (SELECT id FROM items WHERE {d} < 4.6 ORDER BY {d}) s"
    " ORDER BY -id LIMIT 50",
}


@pytest.mark.parametrize("statement", EXACT.values(), ids=EXACT)
@pytest.mark.parametrize("cursors", ["off", "on"])
def test_query_that_takes_no_first_k_is_exact(db, statement, cursors):
    db.sql(f"SET vamana_gpu.approximate_cursors = {cursors}; SET enable_bitmapscan = off")
    for query in QUERIES[:3]:
        found, exact = by_index_and_by_sort(db, statement, query)
        assert sorted(found, key=str) == sorted(exact, key=str)
        assert found[:100] == exact[:100]


def test_cached_plan_goes_by_the_limit_and_the_settings_of_each_run(db):
    db.sql("SET plan_cache_mode = force_generic_plan; SET vamana_gpu.strict_order = off")
    db.sql("PREPARE first_k (vector, int) AS SELECT v <-> $1 FROM items ORDER BY 1 LIMIT $2")
    db.sql("PREPARE every_row (vector) AS SELECT v <-> $1 FROM items ORDER BY 1")
    query = literal(QUERIES[0])
    exact = db.column(f"SELECT {distance(QUERIES[0])} + 0 FROM items ORDER BY 1")
    statements = [f"EXECUTE first_k ({query}, NULL)", f"EXECUTE every_row ({query})"]
    assert all(db.column(statement) != exact for statement in statements)
    db.set("vamana_gpu.strict_order", "on")
    assert all(db.column(statement) == exact for statement in statements)
    assert len(db.column(f"EXECUTE first_k ({query}, 10)")) == 10
    assert not last_scan(db, "swept")


def test_cursor_is_exact_unless_the_setting_allows_otherwise(db):
    db.sql("""
        CREATE FUNCTION pg_temp.fetched(q vector) RETURNS SETOF float8 LANGUAGE plpgsql AS $$
        DECLARE c CURSOR FOR SELECT v <-> q AS d FROM items WHERE v IS NOT NULL ORDER BY 1;
        BEGIN FOR r IN c LOOP RETURN NEXT r.d; END LOOP; END $$;
        SET plan_cache_mode = force_generic_plan; SET vamana_gpu.approximate_cursors = on""")
    statement = f"SELECT pg_temp.fetched({literal(QUERIES[0])})"
    streamed = db.column(statement)
    assert streamed == sorted(streamed)
    assert len(streamed) == ROWS - last_scan(db, "late_rows") < ROWS

    db.set("vamana_gpu.approximate_cursors", "off")
    assert db.column(statement) == db.column(
        f"SELECT {distance(QUERIES[0])} + 0 FROM items WHERE v IS NOT NULL ORDER BY 1"
    )


def test_exact_queries_are_left_to_a_sort(db):
    db.sql("RESET enable_seqscan; RESET enable_sort")
    near = distance(QUERIES[0])
    cursor = f"DECLARE c CURSOR FOR SELECT id FROM items ORDER BY {near}"
    assert not uses_index(db, cursor)
    for shape in ("minimum", "cume_dist", "groups"):
        assert not uses_index(db, EXACT[shape].format(d=near))
    db.set("vamana_gpu.approximate_cursors", "on")
    assert uses_index(db, cursor)


@pytest.mark.parametrize("parallel", [False, True])
def test_each_rescan_is_filled(db, parallel):
    if parallel:
        newer = int(db.one("SHOW server_version_num")) >= 160000
        db.set("debug_parallel_query" if newer else "force_parallel_mode", "on")
    wanted = [ranking(db, query)[:80:10] for query in QUERIES]
    values = ", ".join(
        f"({literal(query)}::vector, ARRAY{ids}, {k})"
        for query, ids, k in zip(QUERIES, wanted, [8, 9, "NULL"] * 2, strict=True)
    )
    statement = f"""
        SELECT s.id FROM (VALUES {values}) q (v, ids, k), LATERAL (
            SELECT id FROM items WHERE array_position(ids, id) > 0 OR v IS NULL AND id = 0
            ORDER BY v <-> q.v LIMIT k) s"""
    assert uses_index(db, statement)
    assert db.column(statement) == [row for ids in wanted for row in ids]


def test_rows_that_another_session_locked_leave_no_gap(cluster, db):
    free = ranking(db, QUERIES[0])[:80:10]
    with cluster.connect() as other:
        other.sql(f"BEGIN; SELECT FROM items WHERE id <> ALL (ARRAY{free}) FOR UPDATE")
        statement = LIMITED["locked"].format(d=distance(QUERIES[0]), w="true", k=8)
        assert db.column(statement) == free
        other.sql("ROLLBACK")


def test_row_that_was_updated_meanwhile_is_tested_again(cluster, db):
    near = distance(BASE[7])
    statement = f"SELECT id FROM items WHERE {near} < 0.1 ORDER BY {near} LIMIT 5 FOR UPDATE"
    db.set("vamana_gpu.search_list_size", 200)
    with cluster.connect() as other:
        other.sql("BEGIN; UPDATE items SET tag = 1 WHERE id = 7")
        db.start(statement)
        wait_until(lambda: other.one("SELECT count(*) FROM pg_locks WHERE NOT granted"), "a wait")
        other.sql("COMMIT")
    assert db.finish() == [(7,)]


@pytest.mark.parametrize("table", ["items", "parts"])
def test_current_of_is_the_row_that_was_fetched(db, table):
    statement = f"SELECT id FROM {table} ORDER BY {distance(QUERIES[0])} LIMIT 9 FOR UPDATE"
    db.sql(f"BEGIN; DECLARE c CURSOR FOR {statement}")
    for _ in range(9):
        assert db.sql("FETCH c") == db.sql(f"DELETE FROM {table} WHERE CURRENT OF c RETURNING id")
    db.sql("ROLLBACK")


def test_scroll_cursor_goes_back_over_a_full_answer(db):
    wanted = ranking(db, QUERIES[0])[:80:10]
    statement = LIMITED["in the executor"].format(d=distance(QUERIES[0]), w=among(wanted), k=10)
    db.sql(f"BEGIN; DECLARE c SCROLL CURSOR WITH HOLD FOR {statement}")
    assert db.column("FETCH ALL c") == wanted
    assert db.column("FETCH BACKWARD ALL c") == wanted[::-1]
    db.sql("COMMIT")
    assert db.column("FETCH ALL c") == wanted


def test_volatile_select_list_is_computed_once_for_each_row_and_in_order(db):
    wanted = ranking(db, QUERIES[0])[:80:10]
    db.sql("CREATE TEMPORARY SEQUENCE s")
    statement = (
        f"SELECT id, nextval('s'), nextval('s') FROM items WHERE {among(wanted)} OR random() < 0"
        f" ORDER BY {distance(QUERIES[0])} LIMIT 10"
    )
    assert uses_index(db, statement)
    assert db.sql(statement) == [(row, 2 * at + 1, 2 * at + 2) for at, row in enumerate(wanted)]


def test_batch_search_is_never_short(db):
    """So few rows are left that most of them are found late."""
    kept = ranking(db, QUERIES[0])[:80:10]
    db.sql(
        f"BEGIN; DELETE FROM items WHERE id <> ALL (ARRAY{kept}); SET client_min_messages = debug1"
    )
    search = (
        f"vamana_gpu_search('items_v', ARRAY[{literal(QUERIES[0])}::vector], 8, exact => false)"
    )
    assert db.one(f"SELECT count(*) FROM {search}") == 8
    assert any("by scans" in notice.message for notice in db.notices)
    db.sql("ROLLBACK")


@pytest.mark.parametrize("other", ["$1", "$2"])
def test_distance_limit_needs_no_right_on_a_function_that_is_not_named(db, other):
    db.sql(f"""
        BEGIN; CREATE ROLE reader; GRANT SELECT ON items TO reader;
        REVOKE EXECUTE ON FUNCTION vamana_gpu_distance_limit, vector_eq FROM PUBLIC;
        SET LOCAL ROLE reader; SET LOCAL plan_cache_mode = force_generic_plan;
        PREPARE near (vector, vector) AS
            SELECT id FROM items WHERE v <-> $1 < 0.1 ORDER BY v <-> {other} LIMIT 5""")
    db.set("vamana_gpu.search_list_size", 200)
    statement = f"EXECUTE near ({literal(BASE[7])}, {literal(BASE[7])})"
    assert "Distance Limit" in plan_of(db, statement)
    assert db.column(statement) == [7]
    assert last_scan(db, "reranked") < 20
    db.sql("ROLLBACK")
