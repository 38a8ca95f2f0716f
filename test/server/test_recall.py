"""Recall against exact answers, on ordinary data and on data that breaks other indexes."""

import numpy as np
import pytest

from harness import (
    COSINE,
    INNER_PRODUCT,
    L2,
    METRICS,
    check_index,
    create_index,
    create_table,
    flush,
    index_info,
    nearest,
    recall,
)
from harness.datasets import embed, sift

# A scan reads every page of a small index. With this list, it follows the graph of these tables.
ROWS = 3000
pytestmark = pytest.mark.settings({"vamana_gpu.search_list_size": 32})


def uneven(vectors, ratio):
    """The vectors, with lengths that differ by up to this ratio."""
    scales = ratio ** np.random.default_rng(len(vectors)).uniform(-0.5, 0.5, (len(vectors), 1))
    return (vectors * scales).astype(np.float32)


@pytest.mark.settings({"vamana_gpu.search_list_size": None})
@pytest.mark.parametrize("metric", METRICS, ids=str)
def test_index_created_empty_is_as_good_as_a_built_one(engine_db, metric):
    db, data = engine_db, embed(10000, 96, queries=100)
    base = uneven(data.base, 1.5)
    create_table(db, base[:0])
    create_index(db, metric)
    db.copy("items", base)
    flush(db)
    check_index(db, metric)
    loaded = recall(db, data.queries, metric)
    db.sql("REINDEX INDEX items_v")
    check_index(db, metric)
    built = recall(db, data.queries, metric)
    assert built >= 0.95
    assert loaded >= built - 0.02


@pytest.mark.settings({"vamana_gpu.search_list_size": None, "vamana_gpu.recall": 0.95})
@pytest.mark.parametrize("share", [0.03, 0.0003])
def test_inner_product_finds_a_few_rows_that_are_longer_than_the_rest(db, share):
    data = embed(30000, 48, queries=200)
    data.base[np.random.default_rng(0).random(30000) < share] *= 2
    create_table(db, data.base)
    create_index(db, INNER_PRODUCT, degree=12, build_list_size=24)
    assert recall(db, data.queries, INNER_PRODUCT) >= 0.95


@pytest.mark.settings({"vamana_gpu.search_list_size": None})
def test_real_vectors_have_their_recall_at_the_defaults(db):
    data = sift(15000)
    create_table(db, data.base)
    create_index(db)
    assert recall(db, data.queries[:100]) >= 0.95
    assert recall(db, data.queries[:20], k=30) >= 0.95


@pytest.mark.settings({"vamana_gpu.search_list_size": None})
def test_long_search_keeps_its_recall_at_the_default_effort(engine_db):
    db, data = engine_db, embed(50000, 32, queries=20)
    create_table(db, data.base)
    create_index(db, degree=16)
    for k, where in ((500, "true"), (10, "id % 30 = 0")):
        assert recall(db, data.queries, k=k, where=where) >= 0.95


@pytest.mark.parametrize(
    ("dims", "metric"), [(1, L2), (3, COSINE), (127, INNER_PRODUCT), (1025, L2)], ids=str
)
def test_awkward_dimensions_keep_recall(db, make_index, dims, metric):
    data = embed(ROWS, dims, queries=50)
    make_index(uneven(data.base, 1.5), metric)
    assert recall(db, uneven(data.queries, 1.5), metric) >= 0.95


@pytest.mark.parametrize("rows", [1, 2, 32, 64, 128, 256, 1024, 2048, 4096])
def test_no_row_count_is_special_to_the_engine(engine_db, rows):
    db, data = engine_db, embed(rows + 1, 24, queries=30)
    db.set("vamana_gpu.search_list_size", 16)
    for count in {max(1, rows - 1), rows, rows + 1}:
        create_table(db, data.base[:count])
        create_index(db)
        check_index(db)
        assert index_info(db, "unreachable_nodes") == 0, f"{count} rows"
        assert recall(db, data.queries, may_sweep=rows <= 1024) >= 0.9, f"{count} rows"
        db.sql("DROP TABLE items")


@pytest.mark.parametrize("metric", METRICS, ids=str)
def test_repeated_vector_is_found_in_full_and_occludes_no_other(db, make_index, metric):
    data, copies = embed(ROWS, 64, queries=50), 2000
    vectors = np.vstack([data.base, np.tile(data.base[0], (copies, 1))])
    order = np.random.default_rng(1).permutation(len(vectors))
    make_index(vectors[order], metric)
    expected = np.flatnonzero((order == 0) | (order >= ROWS)).tolist()
    assert sorted(nearest(db, data.base[0], metric, copies + 1)) == expected
    assert recall(db, data.queries, metric) >= 0.95


def in_far_clusters(vectors, count):
    """Each vector moved to one of some places, a thousand times as far apart as the vectors are."""
    places = np.random.default_rng(1).normal(0, 100, (count, vectors.shape[1]))
    return vectors + places[np.arange(len(vectors)) % count]


DISTORTIONS = {
    "far_from_the_origin": lambda vectors: vectors + 1000,
    "tiny": lambda vectors: vectors * 1e-15,
    "huge": lambda vectors: vectors * 1e15,
    "few_far_clusters": lambda vectors: in_far_clusters(vectors, 10),
    "many_far_clusters": lambda vectors: in_far_clusters(vectors, 60),
    "one_outlier": lambda vectors: np.vstack([vectors[:1] * 1e9, vectors[1:]]),
}


@pytest.mark.parametrize("name", DISTORTIONS)
def test_scale_and_place_of_the_data_cost_no_recall(db, make_index, name):
    data = embed(ROWS, 96, queries=60)
    base, queries = (
        DISTORTIONS[name](part).astype(np.float32) for part in (data.base, data.queries)
    )
    make_index(base)
    assert recall(db, queries[1:]) >= 0.95


@pytest.mark.parametrize("metric", [INNER_PRODUCT, COSINE], ids=str)
def test_lengths_that_differ_a_thousandfold_cost_no_recall(db, make_index, metric):
    data = embed(ROWS, 96, queries=50)
    base = uneven(data.base, 1000)
    base[::100] = 0
    make_index(base, metric)
    check_index(db, metric)
    assert recall(db, uneven(data.queries, 1000), metric) >= 0.95


def test_rows_far_from_all_earlier_ones_have_the_recall_of_a_build(engine_db):
    db, near, far = engine_db, embed(ROWS, 96, queries=50), embed(2000, 96, seed=2, queries=100)
    create_table(db, near.base)
    create_index(db)
    db.copy("items", far.base + 100, ROWS)
    flush(db)
    loaded = recall(db, far.queries + 100)
    assert recall(db, near.queries) >= 0.95
    db.sql("REINDEX INDEX items_v")
    assert loaded >= max(0.95, recall(db, far.queries + 100) - 0.02)


def test_inserts_cut_off_no_row_that_lies_outside_the_others(db):
    """The short rows are the nearest neighbours of nearly all, and have no edge to spare."""
    rng = np.random.default_rng(1)
    base = (rng.normal(size=(ROWS, 100)) * rng.lognormal(0, 0.3, (ROWS, 1))).astype(np.float32)
    create_table(db, base[:0])
    create_index(db)
    db.copy("items", base)
    flush(db)
    assert index_info(db, "unreachable_nodes") <= ROWS // 1000
    assert recall(db, base[::20], k=1) >= 0.85
