"""vamana_gpu_search() gives the rows that a sort of the table does, in each of its ways."""

import re
from pathlib import Path

import numpy as np
import pytest
from service import (
    CLASSES,
    EMULATED,
    ODD,
    ODD_CLASS,
    TOASTED_DIMS,
    hard_data,
    indexed,
    normal,
    status,
    toast_reads,
    typed,
)

from harness import (
    COSINE,
    INNER_PRODUCT,
    L2,
    METRICS,
    SqlError,
    create_index,
    create_table,
    literal,
    wait_until,
)
from harness.datasets import embed
from harness.exact import Truth


def array(queries):
    return f"ARRAY[{', '.join(map(literal, queries))}]::vector[]"


def by_sorting(db, queries, k, operator="<->", ties="first", column="v", where="true"):
    order = "DESC" if ties == "last" else ""
    db.set("enable_indexscan", "off")
    rows = db.sql(
        "SELECT query, row_number() OVER (PARTITION BY query ORDER BY d, tid "
        + order
        + "), tid, d::text"
        f" FROM unnest({queries}) WITH ORDINALITY AS q (given, query), LATERAL ("
        f"  SELECT ctid AS tid, {column} {operator} given AS d FROM items WHERE {where}"
        f"  ORDER BY 2, 1 {order} LIMIT {k}) AS nearest ORDER BY 1, 2"
    )
    db.sql("RESET enable_indexscan")
    return rows


def call(queries, k, ties="first", exact=True):
    function = f"vamana_gpu_search('items_v', {queries}, {k}, {exact}, '{ties}')"
    return f"SELECT query, rank, tid, distance::text FROM {function}"


def batch(db, device, *arguments, **options):
    """The rows, and how many queries were answered in each way."""
    db.sql(f"SET vamana_gpu.rerank_device = {device}; SET client_min_messages = debug1")
    db.notices.clear()
    rows = db.sql(call(*arguments, **options))
    ways = {}
    for count, way in re.findall(r"answered (\d+) queries [\w ]* (\w+)", str(db.notices)):
        ways[way] = ways.get(way, 0) + int(count)
    return rows, ways


def check_exact(db, queries, k, operator="<->", ties="first", **options):
    """Returns how many queries the GPU answered, when it was asked to."""
    expected = by_sorting(db, queries, k, operator, ties, **options)
    assert expected
    assert batch(db, "cpu", queries, k, ties)[0] == expected
    rows, ways = batch(db, "gpu", queries, k, ties)
    assert rows == expected
    return ways.get("GPU", 0)


@pytest.mark.pgvector_0_7
def test_every_type_and_metric_is_exact(server):
    db = server.connect()
    for (kind, name, operator), dims in zip(CLASSES, (45, 5, 131) * 4, strict=False):
        typed(db, normal(350, dims), kind, name)
        queries = "(SELECT array_agg(v) FROM items WHERE id % 50 = 1)"
        for k, ties in ((1, "first"), (10, "last"), (150, "first")):
            assert check_exact(db, queries, k, operator, ties) == 7
        assert status(db).resident_vectors % 350 == 0
        db.sql("DROP TABLE items")


@pytest.mark.parametrize("metric", [*METRICS, ODD], ids=str)
def test_hard_data_is_exact(server, metric):
    db = server.connect()
    db.sql(ODD_CLASS)
    kinds = ("ties", "copies", "near copies", "far from the origin", "lengths apart")
    for turn, kind in enumerate((*kinds, "cancelling", "underflowing", "overflowing")):
        vectors = hard_data(kind, (5, 67)[turn % 2])
        indexed(db, vectors, metric)
        on_gpu = check_exact(
            db, array(vectors[:3]), 12, metric.operator, ("first", "last")[turn % 3 % 2]
        )
        assert on_gpu == (0 if metric is ODD else 3) or kind not in kinds[1:]
        db.sql("DROP TABLE items")


@pytest.mark.parametrize("metric", [L2, COSINE, INNER_PRODUCT], ids=str)
def test_zeros_and_nulls_come_where_a_sort_puts_them(server, metric):
    vectors = normal(40, 4)
    vectors[::9] = 0
    db = indexed(server.connect(), vectors, metric)
    db.sql("INSERT INTO items SELECT -i, NULL FROM generate_series(1, 5) i")
    db.sql("DELETE FROM items WHERE id IN (-2, 9)")
    for k, ties in ((5, "last"), (25, "first"), (36, "last"), (41, "last"), (1000, "first")):
        check_exact(db, array(vectors[:3]), k, metric.operator, ties)


@pytest.mark.parametrize("metric", [L2, COSINE, INNER_PRODUCT], ids=str)
def test_a_table_is_exact_as_it_grows_from_nothing(server, metric):
    db = indexed(server.connect(), normal(0, 2), metric)
    queries = array([[0, 0], [1, 2], [1e30, -1e30]])
    assert batch(db, "cpu", queries, 3)[0] == batch(db, "gpu", queries, 3)[0] == []
    for value in ("NULL", "'[0,0]'", "'[3e38,3e38]'", "'[1e-44,0]'", "'[1,2]'"):
        db.sql(f"INSERT INTO items VALUES (1, {value}), (2, {value})")
        check_exact(db, queries, 3, metric.operator, "last")


def test_hot_updates_give_the_visible_tid_and_its_place_among_ties(server):
    db = server.connect()
    create_table(db, normal(0, 3))
    db.sql("ALTER TABLE items SET (fillfactor = 50)")
    db.copy("items", normal(3, 3)[np.arange(600) // 200])
    create_index(db)
    db.sql("UPDATE items SET id = id + 1000 WHERE id % 3 = 0")
    for _ in range(2):
        for ties in ("first", "last"):
            assert check_exact(db, array(normal(3, 3)), 70, ties=ties) == 3
        db.sql("VACUUM items")


def test_the_callers_snapshot_is_seen(server):
    db, other, queries = (
        indexed(server.connect(), normal(500, 8)),
        server.connect(),
        array(normal(4, 8)),
    )
    db.sql("VACUUM items")
    db.sql("BEGIN ISOLATION LEVEL REPEATABLE READ")
    before = by_sorting(db, queries, 10)
    other.sql("DELETE FROM items WHERE id < 450; UPDATE items SET id = -id")
    other.copy("items", normal(300, 8, 1), 1000)
    assert check_exact(other, queries, 10) == check_exact(db, queries, 10) == 4
    assert by_sorting(db, queries, 10) == before != by_sorting(other, queries, 10)


def await_lock(db):
    wait_until(lambda: db.one("SELECT count(*) FROM pg_locks WHERE NOT granted"), "a wait")


def test_only_a_snapshot_older_than_a_value_of_the_index_is_refused(server):
    db, old, queries = server.connect(), server.connect(), array(normal(1, 8, 1))
    create_table(db, normal(60, 8))
    db.sql("SELECT pg_advisory_lock(1)")
    late = "(SELECT ('items_v' || pg_advisory_lock(1))::regclass)"
    old.start(call(queries, 60).replace("'items_v'", late))
    await_lock(db)
    db.sql("UPDATE items SET v = NULL WHERE id = 7")
    db.sql("BEGIN")
    create_index(db)
    assert db.one("SELECT indcheckxmin FROM pg_index WHERE indexrelid = 'items_v'::regclass")
    assert check_exact(db, queries, 10) == 1
    db.sql("COMMIT")

    # The old snapshot does not keep newer ones from the resident vectors.
    assert check_exact(db, queries, 10) == 1
    assert status(db).sent_vectors == 59
    db.sql("SELECT pg_advisory_unlock(1)")
    with pytest.raises(SqlError) as refusal:
        old.finish()
    assert refusal.value.sqlstate == "40001"


def test_members_of_chains_outlive_their_heads_rows(server):
    points = normal(4, 8)
    db = indexed(server.connect(), points[np.arange(200) % 4])
    for change in ("id < 40", "id % 3 = 0"):
        db.sql(f"DELETE FROM items WHERE {change}")
        db.sql("VACUUM items")
        db.copy("items", points[[0, 1] * 10] * (1 + 1e-6 * normal(20, 1)), 1000)
        for ties in ("first", "last"):
            assert check_exact(db, array(points), 45, ties=ties) == 4


def test_an_index_that_does_not_fit_keeps_what_is_resident(server):
    db = indexed(server.connect(), normal(3000, 64))
    db.sql("SET vamana_gpu.gpu_memory_limit = '128kB'; SET work_mem = '64kB'")
    assert db.one("SELECT vamana_gpu_prewarm('items_v')") == 512
    assert check_exact(db, array(normal(5, 64, 1)), 10) == 5
    assert (status(db).sent_vectors, status(db).evicted_vectors) == (3000, 0)


def test_a_search_makes_an_index_resident_and_the_next_reads_no_vector(server):
    db = indexed(server.connect(), normal(300, TOASTED_DIMS))
    statement = call(array(normal(3, TOASTED_DIMS, 1)), 10)
    db.set("vamana_gpu.rerank_device", "gpu")
    rows, reads = toast_reads(db, statement)
    assert reads == 2 * 300
    assert toast_reads(db, statement) == (rows, 0)


def test_partial_expression_and_unlogged_indexes_are_searched(server):
    db = server.connect()
    create_table(db, normal(300, 6), kind="UNLOGGED")
    column, where = "(v + v)::vector(6)", "id % 2 = 0"
    db.sql(
        f"CREATE INDEX items_v ON items USING vamana_gpu (({column}) vector_l2_ops) WHERE {where}"
    )
    assert check_exact(db, array(normal(3, 6, 1)), 10, column=column, where=where) == 3
    assert status(db).resident_vectors == 0


def test_filter_columns_change_nothing(server):
    db, vectors = server.connect(), normal(300, 64)
    vectors[::50] = 0
    create_table(db, vectors)
    db.sql("INSERT INTO items VALUES (-1, NULL), (NULL, NULL)")
    create_index(db, INNER_PRODUCT, columns=["id"])
    assert db.one("SELECT vamana_gpu_prewarm('items_v')") == 294
    assert check_exact(db, array(vectors[1:4]), 160, "<#>") == 3
    check_exact(db, array(vectors[1:4]), 400, "<#>", "last")
    assert db.one("SELECT recall FROM vamana_gpu_recall('items_v', sample => 20)") > 0.95


def test_many_queries_that_share_pages_each_get_their_own_rows_versions(server):
    db = server.connect()
    create_table(db, normal(600, 2))
    db.sql("ALTER TABLE items ADD note int, SET (fillfactor = 50)")
    db.sql("VACUUM FULL items")
    create_index(db, L2)
    db.sql("UPDATE items SET note = 1 WHERE id % 3 = 0; DELETE FROM items WHERE id % 7 = 0")
    queries = "ARRAY(SELECT ARRAY[sin(i), cos(3 * i)]::vector FROM generate_series(1, 4500) i)"
    assert check_exact(db, queries, 10) == 4500


def test_a_call_reports_its_stages(server):
    db = indexed(server.connect(), normal(100, 2))
    batch(db, "gpu", array([[1, 2]]), 3)
    assert re.findall(r"([a-z][a-zN -]+) took \d+\.\d{3} s", str(db.notices)) == [
        "checking queries",
        "beginning a k-NN search",
        "sending queries",
        "naming rows",
        "sending rows that are not resident",
        "fetching the nearest rows",
        "storing results",
    ]


def test_more_queries_than_a_group_holds_are_all_answered_in_turn(server):
    db = indexed(server.connect(), np.arange(40.0)[:, None])
    queries = "(SELECT array_agg(ARRAY[i % 40]::vector) FROM generate_series(1, 33000) i)"
    db.set("vamana_gpu.rerank_device", "gpu")
    counts = "count(*), count(*) FILTER (WHERE query = ordinality AND id = query % 40)"
    found = f"vamana_gpu_search('items_v', {queries}, 1, true) WITH ORDINALITY"
    assert db.sql(f"SELECT {counts} FROM {found} JOIN items ON ctid = tid") == [(33000, 33000)]


@pytest.fixture
def large(new_cluster):
    data = embed(30000, 32, queries=200)
    server = new_cluster({"vamana_gpu.build_device": "cpu", **EMULATED})
    db = server.connect()
    create_table(db, data.base)
    create_index(db, degree=12, build_list_size=24)
    return server, db, data


def test_an_inexact_batch_takes_the_cheapest_way(large):
    _, db, data = large
    ids = dict(db.sql("SELECT ctid, id FROM items"))
    rows, ways = batch(db, "auto", array(data.queries), 10, exact=False)
    answers = np.array([ids[row[2]] for row in rows]).reshape(-1, 10)
    assert ways == {"graph": 200}
    assert Truth(data.base, data.queries).recall(answers) >= 0.95
    single = f"SELECT id FROM items ORDER BY v <-> {literal(data.queries[-1])} LIMIT 10"
    assert db.column(single) == answers[-1].tolist()
    assert not db.one("SELECT swept FROM vamana_gpu_last_scan()")
    assert status(db).starts == 0

    db.sql("SELECT vamana_gpu_prewarm('items_v')")
    assert batch(db, "auto", array(data.queries[:2]), 10, exact=False)[1] == {"graph": 2}
    assert batch(db, "auto", array(data.queries), 50, exact=False)[1] == {"GPU": 200}

    db.copy("items", data.base[[5] * 30], 30000)
    for ties in ("first", "last"):
        rows, ways = batch(db, "cpu", array(data.base[5:6]), 10, ties, exact=False)
        assert (rows, ways) == (by_sorting(db, array(data.base[5:6]), 10, ties=ties), {"graph": 1})


def test_max_scan_rows_cuts_neither_a_batch_nor_its_recall(large):
    _, db, data = large

    def answers():
        found = batch(db, "cpu", array(data.queries[:3]), 10, exact=False)
        return *found, db.sql("SELECT * FROM vamana_gpu_recall('items_v', sample => 20)")

    rows, ways, recall = answers()
    assert (len(rows), ways) == (30, {"graph": 3})
    db.set("vamana_gpu.max_scan_rows", 5)
    assert answers() == (rows, ways, recall)


def test_recall_is_that_of_new_queries_and_names_the_list_that_is_needed(large):
    _, db, data = large
    truth, ids = Truth(data.base, data.queries), dict(db.sql("SELECT ctid, id FROM items"))

    def real_recall(list_size):
        db.set("vamana_gpu.search_list_size", list_size)
        rows = batch(db, "cpu", array(data.queries), 10, exact=False)[0]
        return truth.recall(np.array([ids[row[2]] for row in rows]).reshape(-1, 10))

    real = real_recall(12)
    ((told, list_size, needed, queries),) = db.sql("SELECT * FROM vamana_gpu_recall('items_v')")
    assert (list_size, queries, db.one("SHOW vamana_gpu.search_list_size")) == (12, 200, "12")
    assert real < 0.9
    assert real - 0.08 < told < real + 0.03
    assert real_recall(needed) == pytest.approx(0.96, abs=0.025)

    db.sql("DELETE FROM items")
    assert db.sql("SELECT * FROM vamana_gpu_recall('items_v')") == [(None, needed, None, 0)]


@pytest.mark.parametrize("way", ["gpu", "cpu", "graph"])
def test_a_batch_can_be_cancelled_and_leaves_nothing_open(large, way):
    server, db, data = large
    db.sql("SELECT vamana_gpu_prewarm('items_v'); SET vamana_gpu.service_timeout = '1min'")
    db.set("vamana_gpu.rerank_device", "gpu" if way == "gpu" else "cpu")
    descriptors = Path(f"/proc/{status(db).engine_pid}/fd")
    before = len(list(descriptors.iterdir()))
    queries = (
        f"array_fill({literal(data.queries[0])}::vector, ARRAY[{400 if way == 'gpu' else 100000}])"
    )
    db.set("statement_timeout", "100ms")
    assert db.error(call(queries, 10, exact=way != "graph")).sqlstate == "57014"
    db.sql("RESET statement_timeout")
    wait_until(lambda: len(list(descriptors.iterdir())) <= before, "the k-NN search to end")
    assert check_exact(db, array(data.queries[:2]), 3) == 2
    assert status(server.connect()).starts == 1


@pytest.mark.parametrize("way", ["gpu", "cpu"])
def test_further_groups_of_queries_take_no_more_memory(new_cluster, way):
    server = new_cluster({"vamana_gpu.build_device": "cpu", **EMULATED})
    indexed(server.connect(), np.arange(120.0)[:, None])

    def peak_kilobytes(queries):
        with server.connect() as db:
            db.set("vamana_gpu.rerank_device", way)
            given = f"array_fill('[0]'::vector, ARRAY[{queries}])"
            found = f"vamana_gpu_search('items_v', {given}, 100, true)"
            assert db.one(f"SELECT count(*) FROM {found}") == 100 * queries
            return int(Path(f"/proc/{db.pid}/status").read_text().split("VmHWM:")[1].split()[0])

    # The hits alone of the further queries are 48 MB.
    assert peak_kilobytes(42000) < peak_kilobytes(11000) + 8000


def test_with_no_gpu_only_a_search_that_asks_for_one_fails(new_cluster):
    server = new_cluster(
        {"vamana_gpu.build_device": "cpu"}, environment={"CUDA_VISIBLE_DEVICES": ""}
    )
    db = indexed(server.connect(), normal(2000, 2))
    queries = "array_fill('[1,2]'::vector, ARRAY[16000])"
    rows, ways = batch(db, "auto", queries, 1)
    assert ways == {"GPU": 0, "CPU": 16000}
    assert rows[0] == by_sorting(db, "ARRAY['[1,2]'::vector]", 1)[0]
    db.set("vamana_gpu.rerank_device", "gpu")
    assert db.error(call(queries, 1)).message == "could not search on the GPU"


def test_bad_arguments_are_refused_with_a_hint(db):
    indexed(db, normal(20, 2))
    good = array([[1, 2]])
    for function, arguments, message in (
        ("search", "NULL::vector[], 1", 'argument "queries" must not be null'),
        ("search", f"{good}, NULL", 'argument "k" must not be null'),
        ("search", f"{good} || NULL::vector, 1", "query 2 is null"),
        ("search", f"{good} || '[1]'::vector, 1", "different vector dimensions 2 and 1"),
        ("search", f"{good}, 0", "k must be between 1 and 1000"),
        ("search", f"{good}, 1001", "k must be between 1 and 1000"),
        ("search", f"{good}, 1, ties => 'any'", 'invalid value for "ties": "any"'),
        ("recall", "k => -1", "k must be between 1 and 1000"),
        ("recall", "wanted => 'NaN'", "the wanted recall must be above 0 and at most 1"),
        ("recall", "sample => 0", "the sample must be between 1 and 1000 rows"),
    ):
        error = db.error(f"SELECT * FROM vamana_gpu_{function}('items_v', {arguments})")
        assert (error.message, bool(error.hint)) == (message, True)
    assert db.error(call(good, 1, exact="NULL")).hint == "Give true or false, or leave it out."
    assert db.sql(call("'{}'::vector[]", 3)) == []
    assert "is not an index" in db.error(call(good, 1).replace("items_v", "items")).message


@pytest.mark.pgvector_0_7
def test_queries_of_another_type_are_refused(db):
    indexed(db, normal(20, 2))
    assert db.error(call("ARRAY['[1,2]']::halfvec[]", 1)).sqlstate == "42804"


def test_a_caller_gets_no_row_that_it_may_not_read(cluster, db):
    indexed(db, normal(20, 2))
    db.sql("CREATE ROLE guest LOGIN")
    guest = cluster.connect("guest")
    for statement in (call(array([[1, 2]]), 1), "SELECT vamana_gpu_recall('items_v')"):
        assert guest.error(statement).message == "permission denied for table items"
        db.sql("GRANT SELECT ON items TO guest")
        assert len(guest.sql(statement)) == 1
        db.sql("ALTER TABLE items ENABLE ROW LEVEL SECURITY")
        if "recall" in statement:
            assert "row-level security" in guest.error(statement).message
        else:
            assert guest.sql(statement) == []
        db.sql("ALTER TABLE items DISABLE ROW LEVEL SECURITY; REVOKE ALL ON items FROM guest")


@pytest.mark.parametrize(
    "change", ["ALTER TABLE items ENABLE ROW LEVEL SECURITY", "REVOKE ALL ON items FROM reader"]
)
def test_rights_that_are_lost_during_the_wait_for_the_table_are_not_used(new_cluster, change):
    server = new_cluster()
    db = indexed(server.connect(), normal(20, 2))
    db.sql("CREATE ROLE reader LOGIN; GRANT SELECT ON items TO reader")
    reader = server.connect("reader")
    db.sql(f"BEGIN; LOCK items; {change}")
    reader.start(call(array([[1, 2]]), 1))
    await_lock(db)
    db.sql("COMMIT")
    with pytest.raises(SqlError) as refusal:
        reader.finish()
    assert refusal.value.sqlstate == "42501"


def test_an_expression_runs_as_the_owner_but_not_on_the_callers_path(new_cluster):
    server = new_cluster()
    db = server.connect()
    create_table(db, normal(1, 2))
    db.sql(
        "CREATE FUNCTION told(v vector) RETURNS vector IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN"
        " RAISE NOTICE '% with %', current_user, current_setting('search_path'); RETURN v; END $$;"
        " CREATE INDEX items_v ON items USING vamana_gpu ((told(v)::vector(2)) vector_l2_ops);"
        " CREATE ROLE reader LOGIN; GRANT SELECT ON items TO reader"
    )
    reader = server.connect("reader")
    assert len(reader.sql(call(array([[1, 2]]), 1))) == 1
    assert {notice.message for notice in reader.notices} == {
        f"{db.one('SELECT current_user')} with pg_catalog, pg_temp"
    }


def test_a_serializable_search_conflicts_with_a_row_that_has_yet_to_reach_the_index(new_cluster):
    server = new_cluster()
    reader, writer = server.connect(), server.connect()
    create_table(reader, normal(20, 2))
    reader.sql(
        "CREATE TABLE notes (id int);"
        " CREATE FUNCTION held(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql"
        " AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN id; END';"
        " CREATE INDEX ON items (held(id))"
    )
    create_index(reader)
    reader.sql("SELECT pg_advisory_lock(1)")
    writer.sql("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT FROM notes")
    writer.start("INSERT INTO items VALUES (-1, '[0,0]')")
    await_lock(reader)
    reader.sql("BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO notes VALUES (1)")
    assert batch(reader, "cpu", array([[0, 0]]), 1)[1] == {"CPU": 1}
    reader.sql("SELECT pg_advisory_unlock(1)")
    writer.finish()
    writer.sql("COMMIT")
    assert reader.error("COMMIT").sqlstate == "40001"


def test_serializable_searches_that_each_miss_the_others_row_conflict(server):
    sessions = [indexed(server.connect(), normal(50, 2)), server.connect()]
    for db in sessions:
        db.sql("BEGIN ISOLATION LEVEL SERIALIZABLE")
        batch(db, "gpu", array([[0, 0]]), 1)
    for db in sessions:
        db.sql("INSERT INTO items VALUES (-1, '[0,0]')")
    sessions[0].sql("COMMIT")
    assert sessions[1].error("COMMIT").sqlstate == "40001"
