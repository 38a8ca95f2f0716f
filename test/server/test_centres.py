"""Linking adds a centre where codes would be too coarse, and nowhere else."""

import numpy as np
import pytest

from harness import check_index, create_index, create_table, flush, index_info, nearest, recall
from harness.datasets import embed


def load(db, vectors, **options):
    create_table(db, vectors[:0])
    create_index(db, **options)
    db.copy("items", vectors)
    flush(db)
    check_index(db)


def mean_reranked(db, queries):
    counts = []
    for query in queries:
        nearest(db, query)
        counts.append(db.one("SELECT reranked FROM vamana_gpu_last_scan()"))
    return np.mean(counts)


def test_ordinary_data_has_one_centre(db):
    load(db, embed(1500, 300).base)
    assert index_info(db, "centres") == 1


# A centre of 2,100 dimensions spans two pages; those of 64 share one.
@pytest.mark.parametrize("dims", [64, 2100])
def test_each_far_cluster_gets_a_centre_and_its_first_rows_are_recoded(db, dims):
    rng = np.random.default_rng(1)
    rows = rng.normal(0, 1000, (5, dims))[np.arange(420) % 5] + embed(420, dims).base
    load(db, rows[:400], code_bits=4)
    assert 5 <= index_info(db, "centres") <= 1 + 5
    assert mean_reranked(db, rows[400:]) < 30


def test_outlier_as_first_row_does_not_make_all_others_duplicates(db):
    data = embed(1000, 96, queries=10)
    data.base[0] *= 1e9
    load(db, data.base)
    assert (index_info(db, "centres"), index_info(db, "chained_rows")) == (1, 0)
    assert mean_reranked(db, data.queries) < 30


def test_zero_vectors_under_l2_add_no_centre(db):
    base = embed(600, 96).base
    base[1::2] = 0
    load(db, base)
    assert (index_info(db, "centres"), index_info(db, "chained_rows")) == (1, 299)


def test_rows_that_share_a_coarse_code_are_told_apart(db):
    rng = np.random.default_rng(1)
    first = rng.normal(size=(1, 100))
    close = (first + rng.normal(0, 3e-5, (820, 100))).astype(np.float32)
    load(db, 500 * embed(100, 100).base)
    db.copy("items", close[:800], 100)
    flush(db)
    assert index_info(db, "chained_rows") == 0
    assert mean_reranked(db, close[800:]) < 30


def test_centres_do_not_multiply_with_the_batches(db):
    rng = np.random.default_rng(1)
    rows = rng.normal(0, 1000, (4, 64))[np.arange(3220) % 4] + embed(3220, 64).base
    load(db, rows[:200], code_bits=4)
    for first in range(200, 3200, 200):
        db.copy("items", rows[first : first + 200], first)
        flush(db)
    db.sql("VACUUM items")
    check_index(db)
    assert index_info(db, "centres") <= 4 * (1 + 4)
    loaded = mean_reranked(db, rows[3200:])
    db.sql("REINDEX INDEX items_v")
    assert loaded < 1.2 * mean_reranked(db, rows[3200:])


def with_outlier(at):
    data = embed(3000, 272, queries=40)
    data.base[at] *= 300
    return data


def assert_fine_codes(db, data):
    flush(db)
    db.set("vamana_gpu.search_list_size", 40)
    assert recall(db, data.queries) >= 0.95
    assert mean_reranked(db, data.queries) < 30


@pytest.mark.parametrize("outlier", [0, 20])
@pytest.mark.parametrize(
    "follow_up",
    [
        "UPDATE items SET state = 1 WHERE id = r.id",
        "DELETE FROM items WHERE id = r.id; INSERT INTO items VALUES (r.id, r.v * shrink)",
    ],
    ids=["updated", "replaced"],
)
def test_recall_is_the_same_if_each_row_changes_after_its_insert(db, outlier, follow_up):
    data = with_outlier(outlier)
    create_table(db, data.base, "source")
    db.sql("CREATE TABLE items (id int PRIMARY KEY, v vector(272), state int)")
    create_index(db, columns=["state"])
    db.sql(
        "DO $$ DECLARE r record; shrink vector := array_fill(0.999, '{272}'); BEGIN"
        f" FOR r IN TABLE source LOOP INSERT INTO items VALUES (r.id, r.v); {follow_up};"
        " END LOOP; END $$"
    )
    db.sql("VACUUM items")
    check_index(db)
    assert_fine_codes(db, data)


@pytest.mark.parametrize("storage", ["plain", "external"])
def test_recall_is_the_same_if_many_open_transactions_load_the_rows(cluster, db, storage):
    data = with_outlier(0)
    create_table(db, data.base[:0])
    db.sql(f"ALTER TABLE items ALTER v SET STORAGE {storage}, SET (toast_tuple_target = 128)")
    create_index(db)
    loaders = [cluster.connect() for _ in range(16)]
    for loader in loaders:
        loader.sql("BEGIN")
    for row, vector in enumerate(data.base):
        loaders[row % 16].copy("items", vector[None], row)
    for loader in loaders:
        loader.sql("COMMIT")
    assert_fine_codes(db, data)


@pytest.mark.parametrize("storage", ["external", "extended"])
@pytest.mark.parametrize("indexed", ["v", "(v::real[]::vector(4000))"])
def test_an_uncommitted_row_whose_toast_is_gone_is_passed_over(cluster, db, storage, indexed):
    """A rollback can do that at any moment. Here a superuser removes a part of the TOAST table."""
    base = np.repeat(embed(40, 1000).base, 4, 1)
    create_table(db, base[:0])
    db.sql(f"ALTER TABLE items ALTER v SET STORAGE {storage}")
    db.sql(f"CREATE INDEX items_v ON items USING vamana_gpu ({indexed} vector_l2_ops)")
    toast = db.one("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'items'")
    other = cluster.connect()
    other.sql("BEGIN")
    other.copy("items", base[:32])
    db.sql("CREATE EXTENSION pg_surgery")
    doomed = other.one(f"SELECT array_agg(ctid) FROM {toast} WHERE chunk_id::int % 2 = 0")
    db.sql(f"SELECT heap_force_kill('{toast}', '{doomed}')")
    db.copy("items", base[32:], 32)
    flush(db)
    assert index_info(db, "centres") == 1
