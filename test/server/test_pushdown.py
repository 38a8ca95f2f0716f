"""A scan tests the plan's own filter before it reads a vector, where that changes only the time."""

import re

import numpy as np
import pytest
from rerank.service import TOASTED_DIMS, indexed, normal, toast_reads

from harness import SqlError, create_index, create_table, literal, uses_index
from harness.table import index_conditions

ROWS = 600
CHUNKS = 2  # of a vector in TOAST
VECTORS = normal(ROWS, TOASTED_DIMS)
QUERY = normal(1, TOASTED_DIMS, seed=1)[0]
DISTANCE = f"v <-> {literal(QUERY)}"
BY_DISTANCE = np.argsort(np.linalg.norm(VECTORS - QUERY, axis=1)).tolist()
TWENTIETHS = [row for row in BY_DISTANCE if row % 20 == 0]

# What the executor removes on its way to the tenth. Pushdown reads ahead, and removes more.
PASSED_OVER = BY_DISTANCE.index(TWENTIETHS[9]) - 9


@pytest.fixture
def table(db):
    db.sql("SET enable_seqscan = off")
    return indexed(db, VECTORS)


def search(where, limit=10, order=DISTANCE):
    return f"SELECT id FROM items WHERE {where} ORDER BY {order} LIMIT {limit}"


def vectors_read(db, statement, expected):
    assert uses_index(db, statement)
    rows, chunks = toast_reads(db, statement)
    assert [row[0] for row in rows] == expected
    return chunks // CHUNKS


@pytest.mark.parametrize(
    "where",
    [
        "id % 20 = 0",
        "v IS NOT NULL AND id % 20 = 0",
        "id % (SELECT 20) = 0",
        "(id % 20)::text LIKE '0' OR id IS NULL",
        "jsonb_build_object('a', id % 20) @> '{\"a\": 0}'",
        "id % 20 = 0 AND random() + random() + random() < 4",
        f"{DISTANCE} > 0 AND id % 20 + 0 + 0 = 0",
        "id IN (SELECT generate_series(0, 600, 20)) OR id < 0",
        "id % 20 = 0 AND ctid <> '(0,0)' AND tableoid = 'items'::regclass",
    ],
)
def test_rows_that_fail_are_not_detoasted(table, where):
    assert 10 <= vectors_read(table, search(where), TWENTIETHS[:10]) <= len(TWENTIETHS)


@pytest.mark.parametrize(
    "where",
    [
        "id % 20 = floor(random())",
        "dear(id)",
        "id % 20 + vector_norm(v) * 0 = 0",
        "(to_json(items) ->> 'id')::int % 20 = 0",
        "(SELECT id % 20 + floor(random())) = 0",
    ],
    ids=["volatile", "dear", "of the vector", "of the whole row", "a subquery"],
)
def test_other_filters_are_left_to_the_executor(table, where):
    body = "BEGIN RETURN $1 % 20 = 0; END"
    table.sql(f"CREATE FUNCTION dear(int) RETURNS bool STABLE LANGUAGE plpgsql AS '{body}'")
    statement = search(where)
    assert uses_index(table, statement)
    assert table.column(statement) == TWENTIETHS[:10]
    assert removed_rows(table, statement) == PASSED_OVER


def removed_rows(db, statement):
    plan = "\n".join(db.column(f"EXPLAIN (ANALYZE) {statement}"))
    return int(re.search(r"Rows Removed by Filter: (\d+)", plan)[1])


def test_explain_counts_each_removed_row_once(table):
    assert removed_rows(table, search("id % 20 = 0", ROWS)) == ROWS - len(TWENTIETHS)
    assert removed_rows(table, search("id % 20 = 0")) > PASSED_OVER


@pytest.mark.parametrize("every", [2, 5000])
def test_rows_are_tested_early_when_all_the_rest_are_measured(db, every):
    vectors = normal(20000, 4)
    create_table(db, vectors)
    create_index(db, passes=0, build_list_size=8)
    db.sql("SET enable_seqscan = off; SET enable_sort = off; SET work_mem = '64kB'")
    db.sql("SET vamana_gpu.strict_order = off")
    statement = search(f"id % {every} = 0", 20000, "v <-> '[0,0,0,0]'")
    assert uses_index(db, statement)
    assert sorted(db.column(statement)) == [*range(0, 20000, every)]
    assert removed_rows(db, statement) == 20000 - 20000 // every


def test_filter_sees_the_version_of_the_snapshot(table, cluster):
    table.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM items LIMIT 1")
    cluster.connect().sql("UPDATE items SET id = id + 1")
    assert table.column(search("id % 20 = 0")) == TWENTIETHS[:10]
    table.sql("COMMIT")
    assert table.column(search("id % 20 = 1")) == [row + 1 for row in TWENTIETHS[:10]]


def test_each_outer_row_and_each_execution_has_its_own_filter(table):
    expected = [row for rest in range(3) for row in [r for r in BY_DISTANCE if r % 20 == rest][:4]]
    lateral = f"LATERAL ({search('id % 20 = rest', 4)}) AS near"
    joined = f"SELECT near.id FROM generate_series(0, 2) AS rest, {lateral}"
    assert vectors_read(table, joined, expected) <= 3 * len(TWENTIETHS)

    table.set("plan_cache_mode", "force_generic_plan")
    table.sql(f"PREPARE near (int) AS {search('id % 20 = $1', 4)}")
    for rest in range(3):
        own = expected[4 * rest : 4 * rest + 4]
        assert vectors_read(table, f"EXECUTE near ({rest})", own) <= len(TWENTIETHS)


def test_column_of_an_indexed_expression_counts_as_the_vector(db):
    create_table(db, VECTORS)
    value = f"(v + v)::vector({TOASTED_DIMS})"
    db.sql(f"CREATE INDEX ON items USING vamana_gpu (({value}) vector_l2_ops)")
    db.sql("SET enable_seqscan = off")
    order = f"{value} <-> {literal(2 * QUERY)}"
    twice_each = vectors_read(db, search("id % 20 = 0", order=order), TWENTIETHS[:10])
    assert twice_each <= 2 * len(TWENTIETHS)
    not_pushed = search("id % 20 + vector_norm(v) * 0 = 0", order=order)
    assert removed_rows(db, not_pushed) == PASSED_OVER


def test_max_scan_rows_still_counts_the_rows_that_fail(table):
    table.set("vamana_gpu.max_scan_rows", 100)
    assert table.column(search("id % 20 = 0")) == [r for r in BY_DISTANCE[:100] if r % 20 == 0]


def read_under_policy(db, policy):
    """Become a role that the policy binds. tell() gives away each row that it sees."""
    db.sql(
        "CREATE ROLE reader; GRANT SELECT ON items TO reader;"
        " ALTER TABLE items ENABLE ROW LEVEL SECURITY;"
        f" CREATE POLICY own ON items USING ({policy});"
        " CREATE FUNCTION tell(int) RETURNS bool STABLE COST 0.001 LANGUAGE plpgsql"
        " AS $$BEGIN RAISE NOTICE '%', $1; RETURN true; END$$; SET ROLE reader"
    )
    db.notices.clear()


@pytest.mark.parametrize(
    "policy",
    ["id % 20 = 0", "id % 20 = floor(random())", "id IN (SELECT generate_series(0, 600, 20))"],
)
def test_no_clause_sees_a_row_that_a_policy_hides(table, policy):
    read_under_policy(table, policy)
    assert uses_index(table, search("tell(id)"))
    assert table.column(search("tell(id)")) == TWENTIETHS[:10]
    assert set(TWENTIETHS[:10]) <= {int(each.message) for each in table.notices} <= set(TWENTIETHS)


def test_no_clause_sees_a_row_that_fails_the_recheck(db):
    """A function that changes after the build stands in for texts of the same hash."""
    create_table(db, normal(ROWS, 4))
    owner = "CREATE OR REPLACE FUNCTION owner(int) RETURNS text IMMUTABLE LANGUAGE plpgsql AS"
    db.sql(f"{owner} $$BEGIN RETURN '0'; END$$")
    create_index(db, columns=["(owner(id))"])
    db.sql(f"{owner} $$BEGIN RETURN $1 % 4; END$$; SET enable_seqscan = off")
    read_under_policy(db, "owner(id) = '0'")
    statement = search("tell(id)", order="v <-> '[0,0,0,0]'")
    assert index_conditions(db, statement) == (True, True)
    assert len(db.column(statement)) == 10
    assert {int(each.message) % 4 for each in db.notices} == {0}


def test_planner_counts_on_pushdown_only_where_the_scan_does_it(table):
    def startup_cost(where):
        plan = "\n".join(table.column(f"EXPLAIN {search(where)}"))
        return float(re.search(r"Index Scan .*cost=(\d+\.\d+)", plan)[1])

    table.sql("SET enable_sort = off; SET vamana_gpu.search_list_size = 200")
    suitable, unsuitable = "abs(id) IS NULL", "random() IS NOT NULL"
    pushed = startup_cost(f"{suitable} AND {unsuitable}")
    not_pushed = startup_cost(f"{unsuitable} AND {suitable}")
    assert pushed < not_pushed
    cheaper = "id IS NULL"
    last = startup_cost(f"{unsuitable} AND {cheaper}")
    assert 0 < last == startup_cost(f"{cheaper} AND {unsuitable}")
    table.set("vamana_gpu.max_scan_rows", 10**6)
    assert startup_cost(f"{suitable} AND {unsuitable}") == not_pushed


def test_error_in_a_filter_ends_only_the_statement(table):
    with pytest.raises(SqlError, match="division by zero"):
        table.sql(search(f"1 / (id - {BY_DISTANCE[0]}) = 0"))
    assert table.column(search("id % 20 = 0")) == TWENTIETHS[:10]


def test_scan_in_a_parallel_worker_tests_rows_early(table):
    name = "debug_parallel_query" if int(table.one("SHOW server_version_num")) >= 160000 else ""
    table.set(name or "force_parallel_mode", "on")
    statement = search("id % 20 = 0")
    assert "  Workers Launched: 1" in table.column(f"EXPLAIN (ANALYZE) {statement}")
    assert removed_rows(table, statement) > PASSED_OVER
    assert table.column(statement) == TWENTIETHS[:10]


def test_pushdown_follows_a_condition_that_is_rechecked(db):
    create_table(db, VECTORS)
    create_index(db, columns=["((id % 4)::text)"])
    db.sql("SET enable_seqscan = off")
    statement = search("(id % 4)::text = '0' AND id % 5 = 0")
    assert index_conditions(db, statement) == (True, True)
    assert vectors_read(db, statement, TWENTIETHS[:10]) <= len(TWENTIETHS)
