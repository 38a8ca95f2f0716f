"""The index under the options, the kinds of query and the tools that users bring to it."""

import numpy as np
import pytest

from harness import (
    METRICS,
    check_index,
    create_index,
    create_table,
    literal,
    nearest,
    recall,
    uses_index,
)
from harness.datasets import embed
from harness.exact import distances

pytestmark = pytest.mark.settings({"vamana_gpu.search_list_size": 24})


@pytest.fixture(scope="module")
def data():
    return embed(2500, 96, queries=30)


@pytest.mark.parametrize(
    ("options", "least_recall"),
    [
        ({"degree": 4, "build_list_size": 1, "alpha": 1, "passes": 0}, 0),
        ({"degree": 200, "alpha": 2, "passes": 0.1}, 0.95),
        ({"build_list_size": 1000, "passes": 0.1}, 0.95),
        ({"degree": 33, "code_bits": 2}, 0.9),
        ({"degree": 31, "code_bits": 4}, 0.95),
        ({"m": 12, "ef_construction": 40, "code_bits": 32}, 0.95),
    ],
    ids=["least", "most_edges", "longest_list", "2_bits", "4_bits", "exact"],
)
def test_options_at_their_limits_lose_no_row(engine_db, data, options, least_recall):
    db = engine_db
    create_table(db, data.base[:2400])
    create_index(db, **options)
    db.sql("DELETE FROM items WHERE id % 100 = 0")
    db.sql("VACUUM items")
    db.copy("items", data.base[2400:], 2400)
    check_index(db)
    assert len(nearest(db, data.queries[0], k=1000)) == 1000
    if least_recall:
        assert recall(db, data.queries, may_sweep=options.get("degree") == 200) >= least_recall


@pytest.mark.parametrize("metric", METRICS, ids=str)
def test_long_and_filtered_scans_that_sweep_keep_recall_and_order(engine_db, data, metric):
    db = engine_db
    create_table(db, data.base)
    create_index(db, metric)
    db.set("work_mem", "64kB")  # so that the rest of the table spills
    assert recall(db, data.queries, metric, where="id % 10 = 0", may_sweep=True) >= 0.95
    assert recall(db, data.queries, metric, where="id % 200 = 0", may_sweep=True) >= 0.95
    assert recall(db, data.queries[:5], metric, k=1500, may_sweep=True) >= 0.99
    found = distances(
        data.base[nearest(db, data.queries[0], metric, None)], data.queries[0], metric
    )
    assert np.diff(found).min() > -1e-6
    check_index(db, metric)


def test_join_gives_each_outer_row_the_answer_of_its_own_query(engine_db, data):
    db = engine_db
    create_table(db, data.base)
    create_index(db)
    create_table(db, data.queries, "queries")
    db.sql("UPDATE queries SET v = NULL WHERE id = 3")
    join = "SELECT id, ARRAY(SELECT id FROM items ORDER BY v <-> q.v LIMIT 10) FROM queries q"
    db.set("enable_seqscan", "off")
    assert uses_index(db, join)
    answers = {row: [*map(int, ids.strip("{}").split(","))] for row, ids in db.sql(join)}
    assert len(answers.pop(3)) == 10
    assert answers == {row: nearest(db, data.queries[row]) for row in answers}


def test_scan_works_in_a_parallel_worker_a_scroll_cursor_and_under_row_locks(engine_db, data):
    db = engine_db
    create_table(db, data.base)
    create_index(db)
    expected = nearest(db, data.queries[0])
    search = f"SELECT id FROM items ORDER BY v <-> {literal(data.queries[0])} LIMIT 10"
    db.set("enable_seqscan", "off")
    assert db.column(f"{search} FOR UPDATE") == expected

    db.sql(f"BEGIN; DECLARE c SCROLL CURSOR WITH HOLD FOR {search}; MOVE 4 IN c; COMMIT")
    assert db.column("FETCH ALL FROM c") == expected[4:]
    assert db.column("FETCH BACKWARD ALL FROM c") == expected[::-1]

    names = "'debug_parallel_query', 'force_parallel_mode'"
    db.set(db.one(f"SELECT name FROM pg_settings WHERE name IN ({names})"), "on")
    assert "Gather" in db.column(f"EXPLAIN {search}")[0]
    assert db.column(search) == expected


def test_ordinary_user_builds_and_sees_only_what_row_security_allows(cluster, db, data):
    db.sql("CREATE USER tenant; GRANT CREATE ON SCHEMA public TO tenant")
    own = cluster.connect("tenant")
    create_table(own, data.base)
    create_index(own)
    own.sql("ALTER TABLE items ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    own.sql("CREATE POLICY few ON items USING (id % 20 = 7)")
    assert {row % 20 for row in nearest(own, data.queries[0], k=50)} == {7}
    assert recall(own, data.queries, may_sweep=True) >= 0.95


def test_temporary_index_changes_within_the_fewest_buffers(db, data):
    db.set("temp_buffers", 100)
    create_table(db, np.tile(data.base, 4), kind="TEMPORARY")
    create_index(db)
    assert db.one("SELECT pg_relation_size('items_v')") > 100 * 8192
    db.sql("DELETE FROM items WHERE id % 10 = 0")
    db.sql("VACUUM items")
    db.copy("items", np.tile(-data.base[:100], 4), len(data.base))
    check_index(db)
    assert recall(db, np.tile(data.queries, 4)) >= 0.95
