"""With no setting changed, the planner takes the index where it is the better plan."""

import pytest

from harness import create_index, create_table, literal, uses_index
from harness.datasets import embed
from harness.table import create_tagged_table, plan_of

JOINED = "id IN (SELECT id FROM owners WHERE indexed < {})"


@pytest.mark.parametrize("toasted", [False, True], ids=["inline", "toasted"])
@pytest.mark.parametrize("dims", [128, 384, 1536])
def test_each_kind_of_query_gets_its_plan(db, dims, toasted):
    data = embed(5000, dims, queries=1)
    create_tagged_table(db, data.base, toasted)
    in_toast = "SELECT pg_relation_size(reltoastrelid) > 0 FROM pg_class WHERE relname = 'items'"
    assert db.one(in_toast) == toasted
    create_index(db, passes=0, build_list_size=8)
    query = literal(data.queries[0])

    def search(where="true", limit="10"):
        return f"SELECT id FROM items WHERE {where} ORDER BY v <-> {query} LIMIT {limit}"

    assert uses_index(db, search())
    assert uses_index(db, search(limit="50"))
    assert uses_index(db, search("bare < 0.5"))
    assert uses_index(db, search("indexed < 0.5"))
    assert uses_index(db, search(JOINED.format(0.5)))
    lateral = "LATERAL (SELECT id FROM items ORDER BY v <-> q.v LIMIT 10) nearest"
    assert uses_index(db, f"SELECT nearest.id FROM items q, {lateral} WHERE q.id < 100")

    assert not uses_index(db, search(limit="ALL"))
    for few in (search("bare < 0.002"), search(JOINED.format(0.01), "3")):
        plan = plan_of(db, few, "ANALYZE")
        assert "Narrowed: true" in plan or "Sort" in plan
    for few in (search("indexed < 0.002"), search("indexed < 0.002", "1")):
        plan = "\n".join(db.column(f"EXPLAIN {few}"))
        assert "Sort" in plan
        assert "items_indexed_idx" in plan

    db.set("plan_cache_mode", "force_generic_plan")
    db.sql("PREPARE search (vector, int) AS SELECT id FROM items ORDER BY v <-> $1 LIMIT $2")
    assert uses_index(db, f"EXECUTE search ({query}, 10)")


def test_index_serves_a_table_that_was_never_analysed(db):
    data = embed(3000, 768, queries=1)
    create_table(db, data.base)
    create_index(db, passes=0)
    order = f"ORDER BY v <-> {literal(data.queries[0])}"
    assert uses_index(db, f"SELECT id FROM items {order} LIMIT 10")
    assert not uses_index(db, f"SELECT id FROM items {order}")
    assert uses_index(db, f"SELECT id FROM items WHERE id = 1 {order} LIMIT 10")


def test_whole_table_is_sorted_even_where_the_sort_spills(db):
    data = embed(5000, 16, queries=1)
    create_table(db, data.base)
    db.sql("ALTER TABLE items ADD body text; ALTER TABLE items ALTER body SET STORAGE plain")
    db.sql("UPDATE items SET body = repeat('x', 1500)")
    create_index(db, passes=0)
    db.sql("VACUUM (FULL, ANALYZE) items")
    db.set("work_mem", "64kB")
    assert not uses_index(db, f"SELECT * FROM items ORDER BY v <-> {literal(data.queries[0])}")
