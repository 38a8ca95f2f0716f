"""What the tests of the rerank service share."""

from types import SimpleNamespace

import numpy as np

from harness import L2, create_index, create_table, nearest

EMULATED = {"vamana_gpu.emulate_gpu": "on"}
TOASTED_DIMS = 520


def normal(rows, dims, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, dims), np.float32)


def indexed(db, vectors, metric=L2, **table):
    """Make a table and its index, and return the session."""
    create_table(db, vectors, **table)
    create_index(db, metric, table.get("table", "items"))
    return db


def status(db):
    names = db.column("SELECT json_object_keys(to_json(s)) FROM vamana_gpu_status s")
    (values,) = db.sql("SELECT * FROM vamana_gpu_status")
    return SimpleNamespace(**dict(zip(names, values, strict=True)))


def search(db, rerank_device, query, metric=L2, k=100, **options):
    db.set("vamana_gpu.rerank_device", rerank_device)
    return nearest(db, query, metric, k, **options)


def check_devices_agree(db, query, metric=L2, k=100, **options):
    """Returns how many rows the GPU measured, and how many vectors it was sent."""
    expected = search(db, "cpu", query, metric, k, **options)
    before = status(db)
    assert search(db, "gpu", query, metric, k, **options) == expected
    after = status(db)
    assert expected
    assert after.requests > before.requests
    return after.gpu_rows - before.gpu_rows, after.sent_vectors - before.sent_vectors
