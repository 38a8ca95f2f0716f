"""Indexes of sparsevec. Every answer is compared with that of a sort."""

import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from index_file import BLOCK, HEADER, LIVE, TREE_PAGE, IndexFile, file_bytes

from harness import (
    COSINE,
    INNER_PRODUCT,
    L2,
    METRICS,
    flush,
    index_info,
    last_scan,
    uses_index,
    wait_until,
)
from harness.datasets import embed
from harness.sparse import L1, Sparse, SparseTruth, learnt

VERIFY = "SELECT vamana_gpu_verify('items_v', true)"
WORDS = 20_000
each_metric = pytest.mark.parametrize("metric", [*METRICS, L1], ids=str)

pytestmark = [
    pytest.mark.pgvector_0_7,
    pytest.mark.settings({"vamana_gpu.recall": None, "ignore_checksum_failure": "on"}),
]


def words(count, most, seed=1, dims=WORDS, signed=False):
    """Texts of up to so many words, by Zipf's law. A word's weight is about its count."""
    rng = np.random.default_rng([seed, most])
    rows = np.repeat(np.arange(count), rng.integers(1, most + 1, count))
    terms = (WORDS ** rng.random(len(rows))).astype(np.int64) * (dims // WORDS) - 1
    texts = Sparse.of_sums(dims, count, rows, terms, rng.uniform(0.5, 1, len(rows)))
    texts.weights *= rng.choice([-1, 1] if signed else [1], len(texts.weights))
    return texts


def make(db, base, metric=INNER_PRODUCT, options="", columns=""):
    db.sql(f"CREATE TABLE items (id int, v sparsevec({base.dims}))")
    db.copy_binary("items", base.copy_stream())
    db.sql(
        f"CREATE INDEX items_v ON items USING vamana_gpu (v sparsevec_{metric}_ops{columns})"
        f" WITH (degree = 8, build_list_size = 16{options})"
    )
    db.set("enable_seqscan", "off")


def check_answers(db, queries, metric=INNER_PRODUCT, where="true", limit=10):
    """Returns how many scans swept the index, and the mean of their estimates."""
    swept, estimates = 0, 0
    for number in range(len(queries)):
        distance = f"v {metric.operator} {queries.literal(number)}"
        statement = f"SELECT {distance} FROM items WHERE {where.format(distance)} ORDER BY"
        assert uses_index(db, f"{statement} 1 LIMIT {limit}")
        ours = db.column(f"{statement} 1 LIMIT {limit}")
        swept += last_scan(db, "swept")
        estimates += last_scan(db, "estimates")
        exact = db.column(f"{statement} ({distance}) + 0 LIMIT {limit}")
        np.testing.assert_allclose(np.array(ours, float), np.array(exact, float), rtol=1e-4)
    return swept, estimates / len(queries)


@each_metric
def test_short_queries_get_the_answers_of_a_sort_from_few_nodes(engine_db, metric):
    make(engine_db, words(5000, 40), metric)
    swept, estimates = check_answers(engine_db, words(30, 4, seed=2), metric)
    assert swept <= 6
    assert estimates < 1000
    assert last_scan(engine_db, "hops") == 0


@each_metric
def test_signed_weights_in_very_many_dimensions_survive_changes(engine_db, metric):
    """Most rows have a rest, and there are copies, zero vectors and NULLs.

    With one dimension more, pgvector writes past its buffer when it prints a zero vector.
    """
    db, dims = engine_db, 999_999_999
    queries = words(6, 5, seed=2, dims=dims, signed=True)
    make(db, words(1500, 40, dims=dims, signed=True), metric, ", code_terms = 8", ", (id % 5)")
    db.copy_binary("items", words(300, 60, seed=3, dims=dims, signed=True).copy_stream(2000))
    db.sql("INSERT INTO items SELECT id + 3000, v FROM items WHERE id % 9 = 0")
    db.sql(f"INSERT INTO items VALUES (-1, NULL), (-2, '{{}}/{dims}')")
    for change in [
        "ANALYZE items",
        "SELECT vamana_gpu_flush('items_v')",
        "DELETE FROM items WHERE id % 4 = 1 OR id < 900 AND id % 9 = 0",
        "VACUUM items",
    ]:
        db.sql(change)
        check_answers(db, queries, metric)
    db.sql(VERIFY)
    for where in ["id % 5 = 2", "id % 7 = 3", "id % 500 = 6", "{} < 3", "{} < -0.5", "{} <= 0.9"]:
        check_answers(db, queries.part(0, 3), metric, where)
    check_answers(db, queries.part(0, 2), metric, limit=5000)
    check_answers(db, Sparse(dims, np.zeros(2, int), np.int32([]), np.float32([])), metric)


def test_a_rare_word_is_found_among_the_light_terms_of_long_rows(engine_db):
    """With the IDF in the query, a rare word weighs least in its row."""
    base = words(3000, 200)
    make(engine_db, base, options=", code_terms = 64")
    rare = np.flatnonzero(np.bincount(base.terms) == 12)[:10]
    queries = Sparse.of_sums(WORDS, 10, np.arange(10), rare, np.full(10, 9))
    assert check_answers(engine_db, queries)[0] == 0


@each_metric
def test_rows_that_tie_are_not_all_reranked(engine_db, metric):
    """Every weight is 1, and the queries are a word of 200 rows, and one of none."""
    rows = np.repeat(np.arange(3000), 2)
    terms = np.where([1, 0] * 3000, rows % 15 * 2, rows + 30)
    make(engine_db, Sparse.of_sums(WORDS, 3000, rows, terms, rows >= 0), metric)
    for word in (0, 1):
        query = Sparse.of_sums(WORDS, 1, np.zeros(1, int), np.array([word]), [1])
        check_answers(engine_db, query, metric)
        assert last_scan(engine_db, "reranked") <= 20


def test_a_score_above_zero_ends_with_the_rows_that_have_the_word(engine_db):
    base = words(3000, 20)
    make(engine_db, base)
    rare = np.flatnonzero(np.bincount(base.terms) == 3)[:5]
    queries = Sparse.of_sums(WORDS, 5, np.arange(5), rare, np.ones(5))
    assert check_answers(engine_db, queries, where="{} < 0") == (0, 3)


def test_an_equal_row_comes_before_those_of_nearly_its_direction(engine_db):
    db = engine_db
    make(db, words(3000, 12), COSINE, ", code_terms = 256")
    value = f"format('{{7:1,9:%s}}/{WORDS}', 1 + i * 0.001)::sparsevec"
    db.sql(f"INSERT INTO items SELECT i, {value} FROM generate_series(-20, 20) i")
    flush(db)
    for weight in (1, 1.01, 0.99):
        order = f"v <=> '{{7:1,9:{weight}}}/{WORDS}'"
        assert db.one(f"SELECT {order} FROM items ORDER BY 1 LIMIT 1") < 3e-7
        assert not last_scan(db, "swept")


def test_a_scan_finds_the_postings_that_moved_behind_it(cluster, engine_db):
    db = engine_db
    make(db, words(12_000, 6, dims=WORDS * 2), options=", code_terms = 8")

    def link(term, rows):
        value = f"format('{{{term}:%s}}/{WORDS * 2}', i)::sparsevec"
        db.sql(f"INSERT INTO items SELECT i, {value} FROM generate_series(1, {rows}) i")
        flush(db)

    link(1, 1000)
    reader, order = cluster.connect(), f"v <#> '{{1:1}}/{WORDS * 2}'"
    reader.sql("SET enable_seqscan = off; SET vamana_gpu.approximate_cursors = on; BEGIN")
    reader.sql(f"DECLARE c CURSOR FOR SELECT id FROM items WHERE {order} < 0 ORDER BY {order}")
    rows = reader.column("FETCH 5 FROM c")
    link(3, 2500)
    assert not any(postings_by_tree(file_bytes(cluster, db))[:2])
    assert rows + reader.column("FETCH ALL FROM c") == [*range(1000, 0, -1)]


def recall_of_searches(db, base, queries, metric):
    """Only the queries that followed the graph and did not sweep are judged."""
    truth, judged = SparseTruth(base, metric), []
    for number, near in enumerate(truth.near_rows(queries)):
        order = f"v {metric.operator} {queries.literal(number)}"
        answer = db.column(f"SELECT id FROM items ORDER BY {order} LIMIT 10")
        judged += [(near, answer)] * last_scan(db, "hops > 0 AND NOT swept")
    assert len(judged) >= 15
    return truth.recall(*zip(*judged, strict=True))


def like_a_model(count, seed):
    return learnt(count, 40, 4000, seed)


def tags(count, seed):
    """Every weight is 1, and every list is as long, so no posting tells a near row."""
    rng = np.random.default_rng(seed)
    terms = np.random.default_rng(0).integers(150, size=(400, 8))[rng.integers(400, size=count)]
    terms = np.where(rng.random(terms.shape) < 0.2, rng.integers(150, size=terms.shape), terms)
    rows = Sparse.of_sums(150, count, np.arange(count).repeat(8), terms.ravel(), terms.ravel())
    rows.weights[:] = 1
    return rows


def half_dense(count, seed):
    vectors = embed(4040, 48).base[4000 * (seed - 1) :][:count]
    rows, terms = np.nonzero(vectors > 0)
    return Sparse.of_sums(48, count, rows, terms, vectors[rows, terms])


@pytest.mark.parametrize(
    ("draw", "metric"),
    [
        (like_a_model, INNER_PRODUCT),
        (like_a_model, L2),
        (tags, COSINE),
        (half_dense, INNER_PRODUCT),
    ],
)
def test_long_queries_keep_the_default_recall(engine_db, draw, metric):
    db, base, queries = engine_db, draw(4000, 1), draw(40, 2)
    make(db, base, metric)
    assert recall_of_searches(db, base, queries, metric) >= 0.95


def test_sets_of_words_are_searched_for_longer(engine_db):
    """Every weight is 1. The usual effort finds 0.98 here, and under 0.95 in a large table."""
    db, base, queries = engine_db, words(20_000, 40), words(100, 40, seed=2)
    base.weights[:], queries.weights[:] = 1, 1
    make(db, base)
    assert recall_of_searches(db, base, queries, INNER_PRODUCT) >= 0.985


def test_the_longest_rows_and_queries_are_taken(db):
    rng = np.random.default_rng(1)
    terms = np.concatenate([rng.permutation(40_000)[:16_000] for _ in range(13)])
    rows = Sparse.of_sums(40_000, 43, np.arange(13).repeat(16_000), terms, rng.normal(size=208_000))
    make(db, rows.part(0, 12), options=", code_terms = 960")
    db.sql(VERIFY)
    check_answers(db, rows.part(11, 13))


def test_only_equal_rows_are_chained(engine_db):
    """The rows differ in a term that the code does not keep, by less than a level."""
    db = engine_db
    make(db, words(100, 5), options=", code_terms = 4")
    value = f"format('{{1:9,2:9,3:9,4:9,5:2,6:%s}}/{WORDS}', 1 + i % 50 * 1e-6)::sparsevec"
    db.sql(f"TRUNCATE items; INSERT INTO items SELECT i, {value} FROM generate_series(1, 150) i")
    for statement in ("SELECT vamana_gpu_flush('items_v')", "REINDEX INDEX items_v"):
        db.sql(statement)
        assert index_info(db, "chained_rows") == 100
        order = f"v <#> '{{6:1}}/{WORDS}'"
        assert {
            row % 50 for row in db.column(f"SELECT id FROM items ORDER BY {order} LIMIT 3")
        } == {49}


def postings_by_tree(content):
    """The entries of each tree's leaves."""
    index, trees = IndexFile(content), {0: [], 1: [], 2: []}
    for page in index.pages:
        tree = index.tree_page(page.number)
        if page["kind"] == TREE_PAGE and tree["level"] == 0 and tree["tree"] in trees:
            items = content[page.start + HEADER + 24 : page.start + page["lower"]]
            trees[tree["tree"]] += struct.iter_unpack("II", items)
    return [*trees.values()]


@pytest.mark.settings({"wal_consistency_checking": "generic", "maintenance_work_mem": "1MB"})
def test_batches_move_through_the_trees_on_a_standby_and_after_a_crash(
    cluster, engine_db, new_cluster
):
    db, queries, base = engine_db, words(5, 4, seed=2), words(6000, 40)
    make(db, base.part(0, 5000))
    standby = new_cluster(primary=cluster)
    replica = standby.connect()
    replica.set("enable_seqscan", "off")
    first, shapes = 5000, []
    for rows in (300, 10, 10, 100, 580):
        db.copy_binary("items", base.part(first, first + rows).copy_stream(first))
        first += rows
        flush(db)
        trees = postings_by_tree(file_bytes(cluster, db))
        shapes.append([len(tree) > 0 for tree in trees])
        assert sum(map(len, trees)) == len(set().union(*trees))
        standby.catch_up(cluster)
        assert check_answers(replica, queries)[0] == 0
    assert shapes == [[0, 1, 1], [1, 1, 1], [1, 1, 1], [0, 1, 1], [0, 0, 1]]
    db.sql("DELETE FROM items WHERE id % 50 = 0")
    db.sql("VACUUM items")
    db.sql("SELECT pg_logical_emit_message(true, '', '')")
    standby.catch_up(cluster)
    replica.sql(VERIFY)
    cluster.crash()
    cluster.start()
    db = cluster.connect()
    db.set("enable_seqscan", "off")
    db.sql(VERIFY)
    assert check_answers(db, queries)[0] == 0


@pytest.mark.settings({"vamana_gpu.background_linking": "on"})
def test_workers_and_vacuum_share_the_trees(cluster, engine_db):
    db, base = engine_db, words(8000, 12)
    make(db, base.part(0, 0))

    def load():
        with cluster.connect() as own:
            for first in range(0, len(base), 400):
                own.copy_binary("items", base.part(first, first + 400).copy_stream(first))
                own.sql(f"DELETE FROM items WHERE id >= {first} AND id % 3 = 0")
                own.sql("SELECT pg_sleep(0.05)")

    with ThreadPoolExecutor() as pool:
        loading = pool.submit(load)
        while not loading.done():
            db.sql("VACUUM (INDEX_CLEANUP on) items")
            db.sql(VERIFY)
        loading.result()
    wait_until(lambda: index_info(db, "pending_rows") < 1024, "the rows are linked")
    db.sql(VERIFY)
    check_answers(db, words(10, 3, seed=2))


@pytest.mark.settings(
    {
        "autovacuum": "on",
        "autovacuum_naptime": 1,
        "autovacuum_vacuum_cost_limit": 1,
        "autovacuum_vacuum_cost_delay": "1ms",
        "deadlock_timeout": "10ms",
    }
)
def test_linking_waits_for_autovacuum_and_does_not_cancel_it(cluster, engine_db):
    db = engine_db
    make(db, words(2000, 20))
    db.sql("DELETE FROM items WHERE id % 2 = 0")
    held = "SELECT count(*) FROM pg_locks WHERE locktype = 'page' AND page = 5 AND granted"
    db.sql("INSERT INTO items SELECT * FROM items LIMIT 5")
    wait_until(lambda: db.one(held), "autovacuum has the postings lock")
    flush(db)
    assert "canceling autovacuum" not in cluster.log()
    db.sql(VERIFY)


def test_no_term_of_a_deleted_row_stays(cluster, engine_db):
    """Each doomed row has a term of its own, and so a list of its own."""
    db, rows = engine_db, np.arange(4000)
    make(db, Sparse.of_sums(400_000, 4000, rows, 300_000 + 7 * rows, rows + 1))
    doomed = 300_000 + 7 * rows[rows % 10 != 9]

    def traces():
        content = file_bytes(cluster, db)
        index, found = IndexFile(content), np.zeros(len(doomed), bool)
        for page in index.pages:
            held = np.frombuffer(content, np.uint32, (BLOCK - HEADER) // 4, page.start + HEADER)
            found |= np.isin(doomed, held >> 13) if page["kind"] == TREE_PAGE else False
            found |= np.isin(doomed, held)
        return found.sum()

    assert traces() == len(doomed)
    db.sql("DELETE FROM items WHERE id % 10 <> 9")
    db.sql("VACUUM (INDEX_CLEANUP on) items")
    db.sql(VERIFY)
    assert traces() == 0


def overstep_the_dimensions(index):
    start = index.node(LIVE).start + 32 + 28 + 2 * 256
    index.data[start : start + 4] = struct.pack("I", WORDS)


def change_a_weight(index):
    index.tree_page(3)["word0"] -= 1


def lose_a_posting(index):
    index.tree_page(3)["lower"] -= 8


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (overstep_the_dimensions, "node"),
        (change_a_weight, "tree of column 1"),
        (lose_a_posting, "missing"),
    ],
)
def test_verify_finds_damaged_terms_and_postings(cluster, engine_db, damage, said):
    make(engine_db, words(100, 5))
    path = cluster.data / engine_db.one("SELECT pg_relation_filepath('items_v')")
    cluster.stop()
    index = IndexFile(path.read_bytes())
    damage(index)
    path.write_bytes(index.data)
    cluster.start()
    error = cluster.connect().error(VERIFY)
    assert error.sqlstate == "XX002"
    assert said in error.detail


def test_functions_work_or_say_why_not(engine_db):
    db, queries = engine_db, words(20, 4, seed=2)
    make(db, words(3000, 20))
    assert index_info(db, "code_bits") == 8 * (28 + 7 * 20)
    values = f"ARRAY[{', '.join(map(queries.literal, range(20)))}]::sparsevec[]"
    search = f"SELECT query, rank, distance FROM vamana_gpu_search('items_v', {values}, 5"
    exact = db.sql(f"{search}, true)")
    assert len(exact) == 100
    for device in ("auto", "gpu"):
        db.set("vamana_gpu.rerank_device", device)
        assert db.sql(f"{search})") == exact == db.sql(f"{search}, true)")
        check_answers(db, queries.part(0, 2))
    assert db.one(f"SELECT recall FROM vamana_gpu_recall('items_v', {values})") == 1
    assert db.one("SELECT recall FROM vamana_gpu_recall('items_v', sample => 30)") >= 0.95
    for function in ("prewarm", "prewarm_graph"):
        assert "pg_prewarm" in db.error(f"SELECT vamana_gpu_{function}('items_v')").hint

    reason = "SELECT reindex_reason FROM vamana_gpu_info('items_v')"
    assert db.one(reason) is None
    db.copy_binary("items", words(900, 90).copy_stream(3000))
    assert "more terms" in db.one(reason)
    db.sql("REINDEX INDEX items_v")
    assert db.one(reason) is None
    db.sql("ALTER INDEX items_v SET (code_terms = 40)")
    assert "options" in db.one(reason)
    assert "code_terms" in db.error("ALTER INDEX items_v SET (code_bits = 8)").hint
    assert "dimensions" in db.error("SELECT FROM items ORDER BY v <#> '{}/3' LIMIT 1").message
    dense = "CREATE INDEX ON items USING vamana_gpu ((ARRAY[id]::vector(1)) vector_l2_ops)"
    assert "only to sparse" in db.error(f"{dense} WITH (code_terms = 8)").message


def test_planner_takes_the_index_whatever_the_dimensions(engine_db):
    db, dims = engine_db, 1_000_000_000
    make(db, words(5000, 20, dims=dims))
    db.sql("RESET enable_seqscan; CREATE INDEX ON items (id); ANALYZE items")
    order = f"ORDER BY v <#> '{{1:1}}/{dims}' LIMIT 10"
    assert uses_index(db, f"SELECT id FROM items {order}")
    assert not uses_index(db, f"SELECT id FROM items WHERE id = 7 {order}")


def test_the_classes_of_0_1_0_ask_for_the_update(new_cluster):
    db = new_cluster(extension=False).connect()
    db.sql("CREATE EXTENSION vamana_gpu VERSION '0.1.0' CASCADE")
    db.sql("CREATE TABLE items AS SELECT '{1:1}/3'::sparsevec(3) AS v")
    create = "CREATE INDEX items_v ON items USING vamana_gpu (v sparsevec_l1_ops)"
    assert "ALTER EXTENSION" in db.error(create).hint
    db.sql(f"ALTER EXTENSION vamana_gpu UPDATE; {create}; {VERIFY}")
