"""With no setting changed, the planner takes the index where it is the better plan."""

import pytest

from harness import create_index, create_table, literal, uses_index
from harness.datasets import embed


@pytest.mark.parametrize(("rows", "dims"), [(20000, 32), (10000, 768)])
def test_index_serves_a_small_limit_and_not_the_whole_table(db, rows, dims):
    data = embed(rows, dims, queries=1)
    create_table(db, data.base)
    create_index(db, passes=0)
    db.sql("ANALYZE items")
    order = f"ORDER BY v <-> {literal(data.queries[0])}"

    assert uses_index(db, f"SELECT id FROM items {order} LIMIT 10")
    assert uses_index(db, f"SELECT id FROM items WHERE id % 2 <> 0 {order} LIMIT 10")
    lateral = "LATERAL (SELECT id FROM items ORDER BY v <-> q.v LIMIT 10) nearest"
    assert uses_index(db, f"SELECT nearest.id FROM items q, {lateral} WHERE q.id < 100")
    db.sql("PREPARE search (vector) AS SELECT id FROM items ORDER BY v <-> $1 LIMIT 10")
    db.set("plan_cache_mode", "force_generic_plan")
    assert uses_index(db, f"EXECUTE search ({literal(data.queries[0])})")

    assert not uses_index(db, f"SELECT id FROM items {order}")
    assert not uses_index(db, f"SELECT id FROM items WHERE id < 20 {order} LIMIT 10")


def test_whole_table_is_sorted_even_where_the_sort_spills(db):
    data = embed(5000, 16, queries=1)
    create_table(db, data.base)
    db.sql("ALTER TABLE items ADD body text; ALTER TABLE items ALTER body SET STORAGE plain")
    db.sql("UPDATE items SET body = repeat('x', 1500)")
    create_index(db, passes=0)
    db.sql("VACUUM (FULL, ANALYZE) items")
    db.set("work_mem", "64kB")
    assert not uses_index(db, f"SELECT * FROM items ORDER BY v <-> {literal(data.queries[0])}")
