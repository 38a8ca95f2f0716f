"""Indexes of vector[] and halfvec[], ordered by MaxSim."""

import numpy as np
import pytest
from index_file import LIVE, IndexFile, file_bytes

from harness import flush, index_info, last_scan, uses_index
from harness.maxsim import ArrayFormat, Passages, copy_rows, maxsim_distances
from harness.table import plan_of
from harness.tokens import tokens_literal

VERIFY = "SELECT vamana_gpu_verify('items_v', true)"
HALFVEC = pytest.param("halfvec", marks=pytest.mark.pgvector_0_7)

pytestmark = pytest.mark.settings({"vamana_gpu.recall": None, "ignore_checksum_failure": "on"})


def make(db, rows, dims, kind="vector", options="degree = 16", columns=""):
    db.sql(f"CREATE TABLE items (id int, v {kind}({dims})[])")
    copy_rows(db, rows, kind=kind)
    keys = f"v {kind}_maxsim_ops{columns}"
    db.sql(f"CREATE INDEX items_v ON items USING vamana_gpu ({keys}) WITH ({options})")


def check_answers(db, queries, kind="vector", where="true", limit=10):
    """The index gives the very distances of a sort."""
    db.set("enable_seqscan", "off")
    for query in queries:
        distance = f"v <##> {tokens_literal(query, kind)}"
        statement = f"SELECT ({distance})::text FROM items WHERE {where.format(distance)} ORDER BY"
        assert uses_index(db, f"{statement} {distance} LIMIT {limit}")
        ours = db.column(f"{statement} {distance} LIMIT {limit}")
        exact = db.column(f"{statement} ({distance}) + 0 LIMIT {limit}")
        assert [each and float(each) for each in ours] == [each and float(each) for each in exact]


def graph_recall(db, distances, queries):
    """Of the scans that did not sweep, which most must be. distances are by query and id."""
    ids, arrays, shares = np.array(db.column("SELECT id FROM items")), ArrayFormat(db), []
    for query, own in zip(queries, distances, strict=True):
        found = db.execute("nearest", arrays.binary(query))
        if last_scan(db, "hops > 0 AND NOT swept"):
            shares.append(np.isin(found, ids[np.argsort(own[ids])[:10]]).mean())
    assert len(shares) > len(queries) / 2
    return np.mean(shares)


def test_the_graph_gives_the_default_recall_after_a_build_a_load_and_vacuum(engine_db):
    db, text = engine_db, Passages(32, topics=20)
    rows, queries = text.many(8000, 4, 12), text.many(40, 4, 8)
    distances = [maxsim_distances(rows, query) for query in queries]
    make(db, rows[:7000], 32, options="code_tokens = 12")
    db.prepare("nearest", "SELECT id FROM items ORDER BY v <##> $1 LIMIT 10")
    assert graph_recall(db, distances, queries) >= 0.93
    copy_rows(db, rows[7000:], 7000)
    flush(db)
    db.sql("DELETE FROM items WHERE id < 50")
    db.sql("VACUUM (INDEX_CLEANUP on) items")
    db.sql(VERIFY)
    assert graph_recall(db, distances, queries) >= 0.93


@pytest.mark.parametrize("kind", ["vector", HALFVEC])
def test_odd_rows_keep_the_operators_order_through_changes_and_filters(engine_db, kind):
    """The rows are of uneven length, and some are clustered, repeated, zero, empty or NULL."""
    db, text = engine_db, Passages(7)
    rows = [row * np.exp(text.rng.normal(size=(len(row), 1))) for row in text.many(600, 1, 20)]
    queries = [*text.many(3, 1, 40), np.zeros((2, 7)), np.zeros((0, 7))]
    make(db, rows[:400], 7, kind, "code_tokens = 8", ", (id % 5)")
    copy_rows(db, [*rows[400:], np.zeros((3, 7))], 400, kind)
    db.sql("INSERT INTO items SELECT id + 1000, v FROM items WHERE id % 9 = 0")
    db.sql("INSERT INTO items VALUES (-1, NULL), (-2, '{}'), (-3, '{}')")
    for change in [
        "SELECT vamana_gpu_flush('items_v')",
        "DELETE FROM items WHERE id % 4 = 1",
        "VACUUM items",
        "REINDEX INDEX items_v",
    ]:
        check_answers(db, queries, kind)
        db.sql(change)
        db.sql(VERIFY)
    for where in ["id % 5 = 2", "id % 7 = 3", "{} < -3", "{} < 'Infinity'"]:
        check_answers(db, queries, kind, where)
    check_answers(db, queries, kind, limit=5000)
    assert index_info(db, "rows_outside_graph") == 3


def test_the_longest_rows_and_queries_and_the_widest_vectors_are_taken(engine_db):
    db, text, wide = engine_db, Passages(16), Passages(4096, topics=1)
    make(db, [*text.many(50, 1, 300), text.one(2048)], 16, options="code_tokens = 2048")
    check_answers(db, [text.one(2048), text.one(1)])
    db.sql(f"{VERIFY}; DROP TABLE items")
    make(db, wide.many(40, 1, 3), 4096, options="degree = 200")
    check_answers(db, [wide.one(2)])
    db.sql(VERIFY)


def test_huge_and_tiny_values_keep_the_operators_order(db):
    text = Passages(5)
    scales = [1e-40, 1e-20, 1, 1e18, 3e38]
    make(db, [row * scales[at % 5] for at, row in enumerate(text.many(100, 1, 4))], 5)
    check_answers(db, [text.one(1) * scale for scale in scales], limit=100)
    check_answers(db, [text.one(1) * scale for scale in scales], limit=3)
    db.sql(VERIFY)


def test_a_radius_search_loses_no_row_whose_code_understates_its_error(db):
    """One long vector is the match of all the query's, so their errors add up."""
    random = np.random.default_rng(1)
    axis, aside = random.standard_normal((2, 128))
    query = 0.3 * axis + random.standard_normal((1024, 128))
    rows = [np.outer(np.resize([0.3, -0.3], 136), aside) for _ in range(30)]
    for row in rows:
        row[0] = 0.7 * (axis + random.standard_normal(128))
    make(db, rows, 128, columns=", id")
    db.set("enable_seqscan", "off")
    asked = ArrayFormat(db).binary(query)
    for number, distance in enumerate(maxsim_distances(rows, query)):
        within = f"id = {number} AND v <##> $1 < {distance + 1}"
        db.prepare(f"within_{number}", f"SELECT id FROM items WHERE {within}")
        assert db.execute(f"within_{number}", asked) == [(number,)]
    assert last_scan(db, "reranked") == 1


def test_rows_with_one_mean_are_chained_only_if_they_are_equal(engine_db):
    db, along = engine_db, np.float32([[1, 0], [-1, 0]])
    make(db, [along * (1 + at % 50 * 1e-6) for at in range(150)], 2)
    assert index_info(db, "chained_rows") == 100
    check_answers(db, [along], limit=4)


@pytest.mark.settings({"wal_consistency_checking": "generic"})
def test_a_standby_and_a_crashed_server_have_every_row(cluster, engine_db, new_cluster):
    db, text = engine_db, Passages(24)
    queries = text.many(3, 4, 8)
    make(db, text.many(300, 1, 30), 24)
    standby = new_cluster(primary=cluster)
    copy_rows(db, text.many(100, 1, 30), 300)
    flush(db)
    db.sql("DELETE FROM items WHERE id % 3 = 0")
    db.sql("VACUUM items")
    copy_rows(db, queries, 400)
    standby.catch_up(cluster)
    cluster.crash()
    cluster.start()
    for server in (standby, cluster):
        own = server.connect()
        own.sql(VERIFY)
        assert own.one("SELECT rows FROM vamana_gpu_info('items_v')") == 269
        check_answers(own, queries)


def test_a_deleted_rows_code_is_wiped_and_a_damaged_one_is_found(cluster, engine_db):
    db = engine_db
    make(db, Passages(24).many(100, 5, 5), 24)
    index = IndexFile(file_bytes(cluster, db))
    start = index.node(LIVE).start + 32
    entries = bytes(index.data[start + 164 : start + 164 + 5 * 17])
    db.sql("DELETE FROM items; INSERT INTO items VALUES (0, ARRAY[array_fill(1, '{24}')::vector])")
    db.sql("VACUUM items")
    assert any(entries)
    assert entries not in file_bytes(cluster, db)

    path = cluster.data / db.one("SELECT pg_relation_filepath('items_v')")
    cluster.stop()
    index = IndexFile(path.read_bytes())
    index.data[index.node(LIVE).start + 32 + 10] = 1
    path.write_bytes(index.data)
    cluster.start()
    error = cluster.connect().error(VERIFY)
    assert error.sqlstate == "XX002"
    assert "token vectors" in error.detail


def test_bad_values_and_options_are_refused_with_a_hint(db):
    make(db, Passages(2).many(5, 1, 3), 2)
    db.sql("SET enable_seqscan = off; CREATE TABLE bare (v vector[], wide vector(4097)[])")
    for value, said in [
        ("ARRAY['[1,2]', NULL]::vector[]", "must not contain nulls"),
        ("ARRAY[['[1,2]'], ['[1,2]']]::vector[]", "one-dimensional"),
        ("array_fill('[1,2]'::vector, '{2049}')", "more than 2048 vectors"),
    ]:
        for statement in (
            "INSERT INTO items VALUES (9, {})",
            "SELECT FROM items ORDER BY v <##> {} LIMIT 1",
        ):
            error = db.error(statement.format(value))
            assert said in error.message
            assert error.hint
    create = "CREATE INDEX ON {} USING vamana_gpu ({} vector_maxsim_ops) {}".format
    for statement, said in [
        ("SELECT FROM items ORDER BY v <##> ARRAY['[1]'::vector] LIMIT 1", "dimensions 1 and 2"),
        (create("bare", "v", ""), "does not have dimensions"),
        (create("bare", "wide", ""), "more than 4096 dimensions"),
        (create("items", "v", "WITH (code_bits = 8)"), "does not apply"),
        (
            "CREATE INDEX ON items USING vamana_gpu ((v[1]) vector_l2_ops) WITH (code_tokens = 8)",
            "only to arrays",
        ),
        ("SELECT FROM vamana_gpu_search('items_v', ARRAY['[1,2]'::vector], 1)", "in a batch"),
        ("SELECT FROM vamana_gpu_recall('items_v', ARRAY['[1,2]'::vector])", "two-dimensional"),
    ]:
        error = db.error(statement)
        assert said in error.message
        assert error.hint
    assert db.one("SELECT count(*) FROM items") == index_info(db, "rows") == 5


def test_the_planner_and_the_functions_know_arrays(engine_db):
    db, text = engine_db, Passages(128)
    make(db, text.many(1500, 4, 23), 128)
    assert index_info(db, "code_bits") == 8 * (36 + 128 + 24 * 17)
    db.sql("CREATE INDEX ON items (id); ANALYZE items; CREATE TABLE asked (id int, v vector[])")
    copy_rows(db, text.many(5, 6, 6), table="asked")
    order = f"ORDER BY v <##> {tokens_literal(text.one(3))} LIMIT 10"
    assert uses_index(db, f"SELECT id FROM items {order}")
    assert not uses_index(db, f"SELECT id FROM items WHERE id = 7 {order}")
    nearest = "SELECT id FROM items ORDER BY v <##> asked.v LIMIT 3"
    assert "items_v" in plan_of(db, f"SELECT * FROM asked, LATERAL ({nearest}) hits")

    # The operands do not commute.
    db.set("enable_seqscan", "off")
    assert not uses_index(
        db, f"SELECT id FROM items ORDER BY {tokens_literal(text.one(3))} <##> v LIMIT 1"
    )
    given = (
        "SELECT recall, queries FROM vamana_gpu_recall('items_v', (SELECT array_agg(v) FROM asked))"
    )
    db.set("vamana_gpu.search_list_size", 1000)
    assert db.sql(given) == [(1, 5)]
    assert db.one("SELECT recall FROM vamana_gpu_recall('items_v', sample => 5)") == 1
    db.sql("ALTER INDEX items_v SET (code_tokens = 40)")
    assert "options" in db.one("SELECT reindex_reason FROM vamana_gpu_info('items_v')")
