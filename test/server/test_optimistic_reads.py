"""A search reads codes optimistically, with no pin or lock. No answer may show that."""

import numpy as np
import pytest

from harness import check_index, create_index, create_table, literal, nearest, recall
from harness.datasets import embed

pytestmark = pytest.mark.settings(
    {"vamana_gpu.build_device": "cpu", "vamana_gpu.search_list_size": 24}
)


def was_searched(db):
    return not db.one("SELECT swept FROM vamana_gpu_last_scan()")


@pytest.mark.settings({"shared_buffers": "1MB"})
def test_answers_do_not_depend_on_what_is_in_shared_buffers(cluster, db):
    """Pages are evicted all the time, so most guesses at where a record lies are wrong."""
    data = embed(8000, 200, queries=40)
    create_table(db, data.base)
    create_index(db)
    cramped = [nearest(db, query) for query in [*data.queries] * 2]
    cluster.configure({"shared_buffers": "128MB"})
    cluster.restart()
    db = cluster.connect()
    assert [nearest(db, query) for query in [*data.queries] * 2] == cramped


def test_ties_fall_alike_in_a_new_session_an_old_one_and_a_temporary_table(cluster, db):
    """A new session has few guesses, an old one has all, and local buffers are never guessed."""
    rows = np.random.default_rng(1).integers(2, size=(6020, 32)).astype(np.float32)
    queries, base = rows[:20], rows[20:]
    for table, kind in [("items", ""), ("own", "TEMPORARY")]:
        create_table(db, base, table, kind)
        create_index(db, table=table, degree=16)

    locked = [nearest(db, query, table="own") for query in queries]
    assert was_searched(db)
    assert [nearest(cluster.connect(), query) for query in queries] == locked
    assert [nearest(db, query) for query in [*queries] * 2] == locked * 2


@pytest.mark.settings({"shared_buffers": "2MB"})
def test_rows_stay_found_while_slots_and_buffers_are_reused(cluster, db, new_cluster):
    """The rows of even id stay. The others are replaced again and again, under the readers."""
    data = embed(3000, 96, queries=1)
    create_table(db, data.base, "pool")
    create_table(db, data.base)
    create_index(db, degree=16)
    standby = new_cluster({"max_standby_streaming_delay": -1}, primary=cluster)
    standby.catch_up(cluster)
    readers = [cluster.connect(), standby.connect()]
    for reader in readers:
        reader.set("enable_seqscan", "off")

    found = []
    for repeat in range(3):
        replaced = f"id % 8 = {2 * repeat + 1}"
        for statement in [
            f"DELETE FROM items WHERE {replaced}",
            "VACUUM (TRUNCATE off) items",
            f"INSERT INTO items SELECT * FROM pool WHERE {replaced} ORDER BY id DESC",
        ]:
            db.start(statement)
            while True:
                for reader in readers:
                    own = 2 * len(found) % len(data.base)
                    distance = f"v <-> {literal(data.base[own])}"
                    rows = reader.sql(f"SELECT {distance}, id FROM items ORDER BY 1 LIMIT 10")
                    assert rows == sorted(rows)
                    assert len({row for _, row in rows}) == 10
                    assert was_searched(reader)
                    found.append(rows[0][1] == own)
                if db.wait(0):
                    break
            db.finish()
    assert found.count(False) <= 1 + len(found) // 50
    check_index(db)
    assert recall(db, data.base[:50]) >= 0.95
