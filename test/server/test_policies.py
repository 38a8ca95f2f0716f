"""Row security in its usual spellings narrows a search, and shows nothing of hidden rows."""

import numpy as np
import pytest

from harness import L2, create_index, create_table, last_scan, literal
from harness.datasets import embed
from harness.exact import Truth, distances
from harness.table import plan_of

ROWS, TENANTS = 12000, 400
DATA = embed(ROWS, 32, queries=10)
ME = "current_setting('app.member')::int"
LISTED = f"tenant IN (SELECT tenant FROM members WHERE member = {ME})"
POLICIES = {
    "in": LISTED,
    "exists": f"EXISTS (SELECT FROM members m WHERE m.tenant = items.tenant AND member = {ME})",
    "or admin": f"{LISTED} OR is_admin()",
    "or in admins": f"{ME} IN (SELECT 0) OR {LISTED}",
    "text": f"name IN (SELECT tenant::varchar FROM members WHERE member = {ME})"
    " OR (SELECT is_admin())",
}
ALL, ONE, TWO, NONE = 0, 1, 2, 3
TENANTS_OF = {ALL: range(TENANTS), ONE: [7], TWO: [8, 9], NONE: []}


def make_table(db, policy, indexed_by):
    create_table(db, DATA.base)
    db.sql(f"""
        ALTER TABLE items ADD tenant int GENERATED ALWAYS AS (id % {TENANTS}) STORED,
            ADD name varchar GENERATED ALWAYS AS (id % {TENANTS}) STORED;
        CREATE TABLE members (member int, tenant int);
        INSERT INTO members VALUES (1, 7), (1, NULL), (2, 8), (2, 9), (2, 9);
        CREATE FUNCTION is_admin() RETURNS bool STABLE LANGUAGE plpgsql
            AS $$BEGIN RETURN {ME} = 0; END$$;
        CREATE FUNCTION tell(int) RETURNS bool STABLE COST 0.001 LANGUAGE plpgsql
            AS $$BEGIN RAISE NOTICE '%', $1; RETURN true; END$$;
        CREATE ROLE reader; GRANT SELECT ON items, members TO reader;
        ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON items USING ({policy})""")
    if "admin" not in policy and "SELECT 0" not in policy:
        db.sql(f"INSERT INTO members SELECT 0, generate_series(0, {TENANTS})")
    if indexed_by == "b-tree":
        db.sql("CREATE INDEX ON items (tenant); CREATE INDEX ON items (name)")
    create_index(db, columns=["tenant", "name"] if indexed_by == "column" else [], degree=32)
    db.sql("ANALYZE; SET ROLE reader; SET plan_cache_mode = force_generic_plan")
    db.set("vamana_gpu.search_list_size", 40)


@pytest.mark.parametrize("indexed_by", ["b-tree", "column", "nothing"])
@pytest.mark.parametrize("policy", POLICIES)
def test_one_plan_serves_every_member(db, policy, indexed_by):
    make_table(db, POLICIES[policy], indexed_by)
    db.set("app.member", ONE)
    db.sql("""PREPARE near (vector, float8) AS
        SELECT id FROM items WHERE tell(id) AND v <-> $1 < $2 ORDER BY v <-> $1 LIMIT 10""")
    for member, tenants in TENANTS_OF.items():
        db.set("app.member", member)
        ids = np.flatnonzero(np.isin(np.arange(ROWS) % TENANTS, tenants))
        db.notices.clear()
        answers = [db.column(f"EXECUTE near ({literal(query)}, 9)") for query in DATA.queries]
        assert {int(each.message) for each in db.notices} <= {*ids}
        assert all(len(each) == min(10, len(ids)) and {*each} <= {*ids} for each in answers)
        if len(ids):
            places = [np.searchsorted(ids, each) for each in answers]
            assert Truth(DATA.base[ids], DATA.queries).recall([*map(list, places)]) >= 0.95
        assert last_scan(db, "hops") < (1 if member != ALL and indexed_by != "nothing" else 1000)

        near = distances(DATA.base, DATA.queries[0], L2).min() - 1e-4
        assert "Distance Limit" in plan_of(db, f"EXECUTE near ({literal(DATA.queries[0])}, 0)")
        assert db.sql(f"EXECUTE near ({literal(DATA.queries[0])}, {near})") == []
        assert last_scan(db, "reranked") < 10


def test_administrator_is_narrowed_by_the_rest_of_the_filter(db):
    make_table(db, POLICIES["or admin"], "b-tree")
    db.set("app.member", ALL)
    search = f"SELECT id FROM items WHERE id % 2000 = 1 ORDER BY (v <-> {literal(DATA.queries[0])})"
    assert "Narrowed: true" in plan_of(db, f"{search} LIMIT 10", "ANALYZE")
    assert db.column(f"{search} LIMIT 10") == db.column(f"{search} + 0")


def test_hidden_rows_are_not_counted_by_distance(db):
    make_table(db, "id % 2 + 1 = 0", "nothing")
    db.set("enable_seqscan", "off")
    distance = f"v <-> {literal(DATA.base[5])}"
    statement = f"SELECT FROM items WHERE {distance} < 0.5 ORDER BY {distance} LIMIT 10"
    plan = plan_of(db, statement, "ANALYZE")
    assert "Distance Limit" in plan
    assert "Rows Removed" not in plan
    assert last_scan(db, "reranked") == 0
