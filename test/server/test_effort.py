"""A scan's effort follows vamana_gpu.recall, unless its list is set. hnsw.ef_search raises it."""

import numpy as np
import pytest
from index_file import IndexFile, file_bytes

from harness import (
    COSINE,
    L2,
    create_index,
    create_table,
    flush,
    last_scan,
    literal,
    nearest,
    recall,
    uses_index,
)
from harness.datasets import Dataset, embed
from harness.exact import INNER_PRODUCT
from harness.table import plan_of

pytestmark = pytest.mark.settings({"vamana_gpu.recall": None})

# With 200 queries, the mean recall has a standard error of up to 0.01.
QUERIES, SLACK = 200, 0.02


def noise(rng, rows, length, dims=128):
    return rng.normal(0, length / np.sqrt(dims), (rows, dims)).astype(np.float32)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def uneven_lengths(rng):
    topics = noise(rng, 700, 0.7)[np.arange(21000) % 700]
    rows = unit(topics + noise(rng, 21000, 0.8)) * np.exp(rng.normal(size=(21000, 1)), dtype="f4")
    return Dataset(rows[QUERIES:], rows[:QUERIES]), L2


def signed_queries(rng):
    rows = abs(rng.normal(size=(20000, 40))) * np.exp(rng.normal(0, 0.5, (20000, 1)))
    queries = rng.normal(-0.3, 1, (QUERIES, 40))
    return Dataset(rows.astype(np.float32), queries.astype(np.float32)), INNER_PRODUCT


def separate_cones(rng):
    topics = noise(rng, 700, 0.7)
    rows = noise(rng, 1, 1.2) + topics[np.arange(21000) % 700] + noise(rng, 21000, 0.8)
    queries = noise(rng, 1, 3) + topics[:QUERIES] + noise(rng, QUERIES, 1.5)
    return Dataset(unit(rows), unit(queries)), COSINE


def usual_list(db, queries, metric=L2):
    sizes = []
    for query in queries[:40]:
        nearest(db, query, metric)
        sizes.append(last_scan(db, "list_size"))
    return np.median(sizes)


def calibrated_vertices(cluster, db):
    return IndexFile(file_bytes(cluster, db)).meta["calibrated_vertices"]


@pytest.mark.parametrize("metric", [L2, COSINE, INNER_PRODUCT], ids=str)
def test_each_recall_is_reached_and_a_lower_one_takes_less(make_index, db, metric):
    data = embed(20000, 64, queries=QUERIES)
    make_index(data.base, metric, degree=16)
    lists = []
    for wanted in (0.8, 0.9, 0.95, 0.99):
        db.set("vamana_gpu.recall", wanted)
        assert recall(db, data.queries, metric) >= wanted - SLACK
        lists.append(usual_list(db, data.queries, metric))
    assert lists == sorted(lists)
    assert lists[-1] > 2 * lists[0]


def test_the_default_holds_for_other_limits_under_filters_and_in_a_batch(db):
    data = embed(30000, 64, queries=QUERIES)
    create_table(db, data.base)
    create_index(db, degree=16, columns=["(id % 2)"])
    assert recall(db, data.queries, k=1) >= 0.95 - SLACK
    assert recall(db, data.queries[:60], k=100) >= 0.95 - SLACK
    for where in ("id % 2 = 0", "id % 5 = 0"):
        assert recall(db, data.queries, where=where) >= 0.95 - SLACK
    array = f"ARRAY[{', '.join(map(literal, data.queries))}]::vector[]"
    db.set("vamana_gpu.rerank_device", "cpu")
    measured = f"SELECT recall, queries FROM vamana_gpu_recall('items_v', {array})"
    ((found, count),) = db.sql(measured)
    assert (found, count) == (pytest.approx(recall(db, data.queries), abs=0.005), QUERIES)
    assert 0.95 - SLACK <= found < 1


@pytest.mark.parametrize("make", [uneven_lengths, signed_queries, separate_cones])
def test_the_default_holds_on_hard_data(db, make):
    data, metric = make(np.random.default_rng(1))
    create_table(db, data.base)
    create_index(db, metric)
    assert recall(db, data.queries, metric, may_sweep=True) >= 0.94


def test_rows_in_small_groups_do_not_make_the_calibration_easy(db):
    rng, data = np.random.default_rng(2), embed(4000, 64, queries=QUERIES)
    create_table(db, rng.permutation(np.repeat(data.base, 5, axis=0) + noise(rng, 20000, 0.2, 64)))
    create_index(db, COSINE)
    for wanted in (0.95, 0.99):
        db.set("vamana_gpu.recall", wanted)
        assert recall(db, data.queries, COSINE) >= wanted - SLACK


def easy_rows(rng, rows):
    return noise(rng, rows, 2, 4) @ noise(np.random.default_rng(9), 4, 4, 64)


def test_rows_to_which_the_graph_does_not_lead_are_found_by_themselves(db):
    rng = np.random.default_rng(1)
    create_table(db, np.vstack([easy_rows(rng, 16000), noise(rng, 4000, 8, 64)]))
    create_index(db)
    first = "SELECT id FROM items ORDER BY v <-> asked.v LIMIT 1"
    assert db.column(f"SELECT id FROM items asked WHERE id >= 19800 AND id <> ({first})") == []
    nearest(db, easy_rows(rng, 1)[0])
    assert not last_scan(db, "swept")


def test_the_default_holds_for_the_harder_rows_of_an_easy_table(db):
    """First a filter chooses them. Then they are all that is left, and too few to calibrate."""
    rng = np.random.default_rng(1)
    create_table(db, np.vstack([easy_rows(rng, 20000), noise(rng, 6000, 8, 64) + 3]))
    create_index(db, columns=["(id >= 20000)"])
    queries = noise(rng, QUERIES, 8, 64) + 3
    assert recall(db, queries, where="id >= 20000") >= 0.95 - SLACK
    db.sql("DELETE FROM items WHERE id < 20000")
    db.sql("VACUUM items")
    assert recall(db, queries, may_sweep=True) >= 0.95 - SLACK


def test_explain_shows_the_recall_and_the_list(db):
    create_table(db, embed(4000, 8).base)
    create_index(db, degree=8)
    search = "SELECT FROM items ORDER BY v <-> array_fill(1, ARRAY[8])::vector LIMIT 10"
    assert "Recall: 0.950" in plan_of(db, search, "COSTS")
    db.set("vamana_gpu.search_list_size", 17)
    plan = plan_of(db, search, "ANALYZE")
    assert ("Recall" in plan, plan.count("Search List Size: 17")) == (False, 1)


def test_the_graph_itself_serves_rows_of_uneven_length(make_index, db):
    data, metric = uneven_lengths(np.random.default_rng(1))
    make_index(data.base, metric)
    db.set("vamana_gpu.search_list_size", 100)
    assert recall(db, data.queries, metric) >= 0.95


def test_rows_of_uneven_length_are_found_by_themselves(db):
    create_table(db, uneven_lengths(np.random.default_rng(1))[0].base)
    create_index(db)
    first = "SELECT id FROM items ORDER BY v <-> asked.v LIMIT 1"
    assert db.one(f"SELECT count(*) FROM items asked WHERE id < 1000 AND id <> ({first})") <= 3
    assert not last_scan(db, "swept")


@pytest.mark.pgvector_0_7
@pytest.mark.parametrize(
    ("key", "opclass"),
    [
        ("v", "vector_l1_ops"),
        ("v::halfvec(64)", "halfvec_cosine_ops"),
        ("binary_quantize(v)::bit(64)", "bit_hamming_ops"),
        ("binary_quantize(v)::bit(64)", "bit_jaccard_ops"),
    ],
)
def test_the_default_holds_for_other_types_and_metrics(db, key, opclass):
    data = embed(20000, 64, queries=QUERIES)
    create_table(db, data.base - data.base.mean(axis=0))
    create_table(db, data.queries - data.base.mean(axis=0), "queries")
    db.sql(f"CREATE INDEX items_v ON items USING vamana_gpu (({key}) {opclass}) WITH (degree = 16)")
    db.set("vamana_gpu.rerank_device", "cpu")
    call = f"vamana_gpu_recall('items_v', (SELECT array_agg({key}) FROM queries))"
    assert db.one(f"SELECT recall FROM {call}") >= 0.95 - SLACK
    assert not last_scan(db, "swept")


@pytest.mark.pgvector_0_7
def test_l1_holds_where_most_dimensions_hardly_vary(db):
    rows = np.random.default_rng(1).normal(size=(10050, 200)) * np.arange(1.0, 201) ** -1.5
    create_table(db, rows[50:].astype(np.float32))
    create_table(db, rows[:50].astype(np.float32), "queries")
    db.sql("CREATE INDEX items_v ON items USING vamana_gpu (v vector_l1_ops) WITH (degree = 16)")
    db.set("vamana_gpu.rerank_device", "cpu")
    call = "vamana_gpu_recall('items_v', (SELECT array_agg(v) FROM queries))"
    assert db.one(f"SELECT recall FROM {call}") >= 0.95 - SLACK
    assert not last_scan(db, "swept")


@pytest.mark.pgvector_0_7
def test_a_hash_in_the_table_is_found_by_itself(db):
    hashed = "('x' || encode(sha256(int4send(id)), 'hex'))::bit(64)"
    db.sql(f"CREATE TABLE items AS SELECT id, {hashed} AS v FROM generate_series(1, 30000) id")
    db.sql("CREATE INDEX ON items USING vamana_gpu (v bit_hamming_ops); SET enable_seqscan = off")
    first = "SELECT id FROM items ORDER BY v <~> asked.v LIMIT 1"
    assert db.column(f"SELECT id FROM items asked WHERE id % 30 = 0 AND id <> ({first})") == []
    assert not last_scan(db, "swept")


def test_a_query_unlike_the_rows_gets_more_effort(db):
    data = embed(30000, 64, queries=QUERIES)
    create_table(db, data.base)
    create_index(db, degree=16)
    db.set("vamana_gpu.recall", 0.9)
    unlike = unit(data.queries + noise(np.random.default_rng(1), 1, 1, dims=64))
    assert recall(db, unlike) >= 0.9 - SLACK
    assert usual_list(db, unlike) > 1.5 * usual_list(db, data.queries)


def test_the_calibration_follows_the_rows(cluster, db):
    """The first rows lie in a plane, where any list will do."""
    data = embed(16000, 48, queries=QUERIES)
    flat = data.base[:6000] * (np.arange(48) < 2)
    create_table(db, flat)
    create_index(db, degree=16)
    assert calibrated_vertices(cluster, db) == 6000
    db.copy("items", data.base, 6000)
    flush(db)
    assert calibrated_vertices(cluster, db) == 22000
    db.sql("DELETE FROM items WHERE id < 600")
    db.sql("VACUUM (INDEX_CLEANUP on) items")
    assert calibrated_vertices(cluster, db) == 22000
    db.sql("DELETE FROM items WHERE id < 6000")
    db.sql("VACUUM items")
    assert calibrated_vertices(cluster, db) == 16000
    assert recall(db, data.queries) >= 0.95 - SLACK


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -1e30, 1e30])
def test_a_damaged_calibration_costs_only_time_or_recall(new_cluster, value):
    cluster, data = new_cluster({"ignore_checksum_failure": "on"}), embed(8000, 8, queries=3)
    with cluster.connect() as db:
        create_table(db, data.base)
        create_index(db, degree=8)
        index = IndexFile(file_bytes(cluster, db))
        path = cluster.data / db.one("SELECT pg_relation_filepath('items_v')")
    cluster.stop()
    for name in ["distance_ratio", "lost_ratio", "lost_share", *(f"curve{i}" for i in range(24))]:
        index.meta[name] = value
    path.write_bytes(index.data)
    cluster.start()
    db = cluster.connect()
    assert [len(nearest(db, query, k=150)) for query in data.queries] == [150] * 3


def test_a_recall_of_one_is_exact(db):
    data = embed(8000, 32, queries=20)
    create_table(db, data.base)
    create_index(db, degree=4, passes=0)
    db.sql("ANALYZE items")
    search = f"SELECT id FROM items ORDER BY v <-> {literal(data.queries[0])} LIMIT 10"
    db.set("vamana_gpu.recall", 1)
    assert not uses_index(db, search)
    assert recall(db, data.queries, may_sweep=True) == 1
    assert last_scan(db, "reranked") == 8000
    db.set("vamana_gpu.search_list_size", 20)
    assert uses_index(db, search)
    assert recall(db, data.queries) < 1
    assert db.error("SET vamana_gpu.recall = 0.4").sqlstate == "22023"


def test_own_queries_are_checked(db):
    create_table(db, embed(100, 3).base)
    create_index(db)
    for queries, code in [("'{}'", "22023"), ("'{NULL}'", "22004"), ("ARRAY['[1,2]']", "22000")]:
        call = f"SELECT vamana_gpu_recall('items_v', {queries}::vector[])"
        assert db.error(call).sqlstate == code


def test_ef_search_only_raises_an_effort_that_nobody_chose(cluster, db):
    data = embed(8000, 8, queries=1)
    create_table(db, data.base)
    create_index(db, degree=8, passes=0)

    def effort(session=db):
        nearest(session, data.queries[0], k=1)
        return session.one("SELECT list_size FROM vamana_gpu_last_scan()")

    adapted = effort()
    assert adapted < 100
    db.set("hnsw.ef_search", 5)
    assert effort() == adapted
    assert len(nearest(db, data.queries[0], k=2000)) == 2000
    db.set("hnsw.ef_search", 300)
    assert effort() == 300

    db.sql("BEGIN; SET LOCAL vamana_gpu.search_list_size = 100")
    assert effort() == 100
    db.sql("COMMIT")
    assert effort() == 300
    db.set("vamana_gpu.search_list_size", 20)
    assert effort() == 20
    db.sql("RESET vamana_gpu.search_list_size")
    assert effort() == 300

    # These reach a session before either library is loaded.
    db.sql("ALTER DATABASE postgres SET hnsw.ef_search = 250")
    assert effort(cluster.connect()) == 250
    db.sql("ALTER DATABASE postgres SET vamana_gpu.search_list_size = 30")
    assert effort(cluster.connect()) == 30


def test_plain_role_can_keep_its_effort_once_the_library_is_loaded(cluster, db):
    db.sql("CREATE USER reader")
    reader = cluster.connect("reader")
    keep = "ALTER ROLE CURRENT_USER SET vamana_gpu.search_list_size = 200"
    assert reader.error(keep).sqlstate == "42501"
    reader.sql("SELECT FROM vamana_gpu_status")
    reader.sql(keep)
    assert cluster.connect("reader").one("SHOW vamana_gpu.search_list_size") == "200"
