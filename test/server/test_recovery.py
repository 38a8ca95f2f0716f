"""Crash recovery and standbys. test_model.py crashes at random moments."""

import os
import select

import pytest

from harness import (
    SqlError,
    check_index,
    create_index,
    create_table,
    flush,
    nearest,
    recall,
    wait_until,
)
from harness.datasets import embed

pytestmark = pytest.mark.settings({"vamana_gpu.search_list_size": 24})
CHECKED = {"wal_consistency_checking": "generic"}


@pytest.fixture(scope="module")
def data():
    data = embed(3000, 48, queries=50)
    data.base[2500::10] = data.base[7]
    data.base[2900:] += 100
    return data


def answers(db, data):
    return [nearest(db, query) for query in data.queries]


def changes(db, data):
    """Make every kind of change to an index, pausing after each."""
    create_table(db, data.base[:2400])
    create_index(db)
    yield
    db.copy("items", data.base[2400:], 2400)
    db.sql("INSERT INTO items SELECT -i, NULL FROM generate_series(1, 20) i")
    yield
    db.sql("DELETE FROM items WHERE id % 4 = 0")
    db.sql("VACUUM items")
    yield
    db.copy("items", -data.base[:200], 3000)
    yield


def recover(cluster, db):
    db.sql("SELECT pg_logical_emit_message(true, '', '')")  # its commit flushes VACUUM's log too
    cluster.crash()
    cluster.start()
    return cluster.connect()


@pytest.mark.settings(CHECKED)
def test_recovery_restores_the_same_answers(cluster, engine_db, data):
    for _ in changes(engine_db, data):
        before = answers(engine_db, data)
    db = recover(cluster, engine_db)
    check_index(db)
    assert answers(db, data) == before


@pytest.mark.settings(CHECKED)
def test_standby_without_a_gpu_gives_the_primarys_answers(cluster, engine_db, new_cluster, data):
    standby = new_cluster(primary=cluster, environment={"CUDA_VISIBLE_DEVICES": ""})
    replica = standby.connect()
    for _ in changes(engine_db, data):
        standby.catch_up(cluster)
        check_index(replica)
        assert answers(replica, data) == answers(engine_db, data)

    replica.sql("SELECT pg_promote()")
    replica.sql("DELETE FROM items WHERE id % 9 = 0")
    replica.sql("VACUUM items")
    replica.copy("items", data.base[:100] * 2, 4000)
    check_index(replica)
    assert recall(replica, data.queries) >= 0.95


@pytest.mark.settings({"wal_level": "minimal", "max_wal_senders": 0})
@pytest.mark.parametrize("threshold", ["0", "1GB"], ids=["synced", "logged_at_commit"])
def test_build_under_minimal_wal_outlasts_a_crash(cluster, engine_db, data, threshold):
    db = engine_db
    db.sql(f"SET wal_skip_threshold = '{threshold}'; BEGIN")
    create_table(db, data.base[:2500])
    create_index(db)
    db.copy("items", data.base[2500:], 2500)
    db.sql("COMMIT")
    before = answers(db, data)
    db = recover(cluster, db)
    check_index(db)
    assert answers(db, data) == before


def test_unlogged_index_is_empty_and_usable_after_a_crash(cluster, engine_db, data):
    create_table(engine_db, data.base, kind="UNLOGGED")
    create_index(engine_db)
    before = answers(engine_db, data)
    cluster.restart()
    db = cluster.connect()
    assert answers(db, data) == before

    db = recover(cluster, db)
    assert nearest(db, data.queries[0]) == []
    db.copy("items", data.base[:2500])
    flush(db)
    check_index(db)
    assert recall(db, data.queries) >= 0.95


def test_crash_in_a_rebuild_leaves_the_old_index_and_no_engine(cluster, engine_db, data):
    create_table(engine_db, data.base)
    create_index(engine_db, passes=8)
    before = answers(engine_db, data)
    engine_db.start("REINDEX INDEX items_v")

    def engines():
        return [pid for pid, command in cluster.processes().items() if "_engine build" in command]

    (engine,) = wait_until(engines, "the engine to start")
    ended = os.pidfd_open(engine)
    cluster.crash()
    with pytest.raises(SqlError):
        engine_db.finish()
    assert select.select([ended], [], [], 10)[0], "the engine outlived the server"
    os.close(ended)
    cluster.start()
    db = cluster.connect()
    check_index(db)
    assert answers(db, data) == before
