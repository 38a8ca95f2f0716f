"""How a scan finds a filter's rows, from half of the table down to one, and how a limit ends it."""

import json

import numpy as np
import pytest
from rerank.service import CLASSES

from harness import (
    L2,
    METRICS,
    create_index,
    create_table,
    literal,
    nearest,
    uses_index,
    wait_until,
)
from harness.datasets import embed
from harness.exact import Truth, distances
from harness.filters import KINDS, add_column, ranks
from harness.table import index_conditions, plan_of

ROWS = 20000


def last_scan(db):
    work = json.loads(db.one("SELECT to_json(vamana_gpu_last_scan())"))
    assert work["pages"] > 0, "no query has used the index"
    return work


def make_table(db, data, metric=L2, **options):
    """With a column for each kind of filter, which ranks the rows from 0."""
    columns = {kind: ranks(data, kind) for kind in KINDS}
    create_table(db, data.base)
    for kind, values in columns.items():
        add_column(db, kind, values)
    create_index(db, metric, columns=KINDS, **options)
    db.sql("ANALYZE items")
    return columns


def test_recall_at_every_selectivity(engine_db):
    db, data = engine_db, embed(ROWS, 48, queries=20)
    columns = make_table(db, data)
    db.set("vamana_gpu.search_list_size", 40)
    ways = set()
    for kind, values in columns.items():
        for kept in (ROWS // 2, ROWS // 5, ROWS // 10, ROWS // 100, 20, 1):
            ids = np.flatnonzero(values < kept)
            answers = []
            for query in data.queries:
                answers.append(nearest(db, query, where=f"{kind} < {kept}"))
                work = last_scan(db)
                ways.add((work["hops"] > 0, work["matches"] > 0))
                assert work["reranked"] <= min(kept, 60)
                assert kept > ROWS // 10 or not work["swept"]
            assert {len(answer) for answer in answers} == {min(kept, 10)}
            assert all(values[answer].max() < kept for answer in answers)
            places = [np.searchsorted(ids, answer).tolist() for answer in answers]
            assert Truth(data.base[ids], data.queries).recall(places) >= 0.95, (kind, kept)
    assert ways >= {(True, False), (True, True), (False, True)}


def test_few_matches_cost_few_pages_however_they_are_named(engine_db):
    db, data = engine_db, embed(ROWS, 16, queries=1)
    create_table(db, data.base)
    db.sql("INSERT INTO items SELECT -i, NULL FROM generate_series(1, 2000) i")
    keys = ["(id % 1000)", "(id / 1000)", "(id % 10)", "(nullif(id % 1000, 7))"]
    create_index(db, columns=keys, passes=0)
    for where, count in [
        ("id % 1000 = 3", 20),
        ("id % 1000 IN (3, 500, 999)", 60),
        ("id % 1000 = -3", 2),
        ("nullif(id % 1000, 7) IS NULL", 20),
        ("nullif(id % 1000, 7) < 1 AND id % 10 >= 0", 220),
        ("id / 1000 = 5 AND id % 10 = 1", 100),
        ("id % 1000 = 5000", 0),
    ]:
        statement = f"SELECT id FROM items WHERE {where} ORDER BY v <-> {literal(data.queries[0])}"
        db.set("enable_sort", "off")
        assert len(db.sql(statement)) == count
        ((report,),) = db.sql(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT json) {statement}")
        plan = json.loads(report)[0]["Plan"]
        assert plan["Shared Hit Blocks"] + plan["Shared Read Blocks"] <= 40 + 3 * count, where


def test_rows_of_one_duplicate_list_are_judged_by_their_own_values(engine_db):
    db, data = engine_db, embed(8000, 16, queries=20)
    create_table(db, np.vstack([data.base, data.base, data.queries[[0] * 5000]]))
    create_index(db, columns=["id"])
    db.set("vamana_gpu.search_list_size", 24)
    answers = [nearest(db, q, where="id >= 8000 AND id < 16000") for q in data.queries[1:]]
    assert not last_scan(db)["swept"]
    assert Truth(data.base, data.queries[1:]).recall(np.array(answers) - 8000) >= 0.95

    assert nearest(db, data.queries[0], k=1, where="id <= 16000") == [16000]
    assert last_scan(db)["reranked"] < 5


def test_matches_beyond_a_searchs_memory_keep_their_order(engine_db):
    db = engine_db
    create_table(db, (np.arange(700_000, dtype=np.float32) % 7000)[:, None])
    create_index(db, columns=["id"], degree=4)
    db.set("vamana_gpu.search_list_size", 100_000)
    found = nearest(db, [-1], k=200, where="id >= 1")
    assert [row % 7000 for row in found] == [0] * 99 + [1] * 100 + [2]
    assert last_scan(db)["swept"]


def test_batch_search_and_recall_take_an_index_with_filter_columns(engine_db):
    db, data = engine_db, embed(500, 16, queries=1)
    create_table(db, data.base)
    db.sql("INSERT INTO items VALUES (-1, NULL)")
    create_index(db, columns=["id"])
    queries = f"ARRAY[{literal(data.queries[0])}]::vector[]"
    assert db.one(f"SELECT count(*) FROM vamana_gpu_search('items_v', {queries}, 10)") == 10
    assert db.one("SELECT min(recall) FROM vamana_gpu_recall('items_v')") == 1


def test_planner_takes_the_index_for_any_filter_with_a_limit(engine_db):
    db, data = engine_db, embed(ROWS, 32, queries=1)
    make_table(db, data, passes=0)
    order = f"ORDER BY v <-> {literal(data.queries[0])}"
    for kept in (ROWS // 2, ROWS // 100, 20, 1):
        select = f"SELECT id FROM items WHERE independent < {kept}"
        assert index_conditions(db, f"{select} {order} LIMIT 10") == (True, False)
        assert not uses_index(db, f"{select} {order}")
    db.set("enable_seqscan", "off")
    assert db.one("SELECT count(*) FROM items WHERE independent < 20") == 20
    assert db.one("SELECT count(*) FROM items a JOIN items b ON a.id = b.following") == ROWS


def test_each_rescan_takes_its_own_values(engine_db):
    db, data = engine_db, embed(ROWS // 2, 16, queries=1)
    make_table(db, data)
    db.set("enable_seqscan", "off")
    lateral = """
        SELECT q.id, array(
            SELECT id FROM items
            WHERE independent <= q.following AND v <-> q.v < (ARRAY[0.2, 2, NULL])[q.id % 3 + 1]
            ORDER BY (v <-> q.v){} LIMIT 3)
        FROM items q WHERE q.following IN (0, 1, 2, 30, 31, 32, 9000, 9001, 9002) ORDER BY 1"""
    assert index_conditions(db, lateral.format(""))[0]
    assert db.sql(lateral.format("")) == db.sql(lateral.format(" + 0"))


@pytest.mark.parametrize("metric", METRICS, ids=str)
def test_distance_limit_ends_the_scan(engine_db, metric):
    db, data = engine_db, embed(6000, 48, queries=12)
    create_table(db, np.vstack([data.base, 0 * data.base[:1]]))
    db.sql("INSERT INTO items SELECT -i, NULL FROM generate_series(1, 100) i")
    create_index(db, metric)
    db.set("vamana_gpu.search_list_size", 48)
    forms = ["{d} < {x}", "{d} <= {x}", "{x} > {d}", "{x}::real >= {r}", "{d} BETWEEN -9 AND {x}"]
    forms += ["{d} < 5 AND {d} < (SELECT {x})"]
    found = wanted = 0
    for number, query in enumerate(data.queries):
        away = distances(data.base, query, metric)
        count = number % 4 * 3
        limit = np.sort(away)[count] - 1e-5
        sides = ["v", metric.operator, literal(query)]
        where = forms[number % len(forms)].format(
            d=" ".join(sides), r=" ".join(sides[::-1]), x=f"({limit})"
        )
        answer = nearest(db, query, metric, where=where)
        work = last_scan(db)
        assert (work["swept"], work["list_size"]) == (False, 48), where
        assert work["reranked"] <= count + 15
        assert all(away[answer] < limit)
        found, wanted = found + len(answer), wanted + count
    assert found >= 0.95 * wanted


@pytest.mark.parametrize("metric", METRICS, ids=str)
def test_odd_limits_give_the_rows_that_the_table_does(db, metric):
    db.sql("CREATE TABLE items (id serial, v vector(2), tag int DEFAULT 1)")
    create_index(db, metric, columns=["tag"])
    vectors = ["[0,0]", "[1,0]", "[1,0]", "[0,1]", "[-1,0]", "[3e38,3e38]", "[-3e38,3e38]"]
    db.sql(f"INSERT INTO items (v) SELECT unnest(ARRAY{vectors}::vector[] || NULL::vector)")
    db.set("enable_sort", "off")
    for query in ("'[1,0]'", "'[0,0]'", "'[3e38,3e38]'", "NULL"):
        db.sql(f"PREPARE q (vector, float8) AS SELECT id FROM items WHERE tag = 1"
               f" AND v {metric.operator} $1 <= $2 ORDER BY v {metric.operator} $1")  # fmt: skip
        db.set("plan_cache_mode", "force_generic_plan")
        for limit in ("'-inf'", -1, 0, 1, 2, 1e39, "'inf'", "'nan'", "NULL"):
            statement = f"EXECUTE q ({query}, {limit})"
            assert "Distance Limit" in plan_of(db, statement)
            plain = f"SELECT id FROM items WHERE v {metric.operator} {query}::vector <= {limit}"
            assert sorted(db.column(statement)) == sorted(db.column(plain)), statement
        db.sql("DEALLOCATE q")


@pytest.mark.parametrize("other", ["$3", "(SELECT $3)"])
def test_limit_holds_where_the_query_is_given_twice(engine_db, other):
    """As JDBC gives it, whose parameters have no names. The two need not be the same."""
    db, data = engine_db, embed(6000, 16, queries=2)
    create_table(db, data.base)
    create_index(db)
    db.set("enable_seqscan", "off")
    db.set("plan_cache_mode", "force_generic_plan")
    db.set("vamana_gpu.search_list_size", 48)
    db.sql(
        "PREPARE q (vector, float8, vector) AS"
        f" SELECT id FROM items WHERE v <-> $1 < $2 ORDER BY v <-> {other} LIMIT 10"
    )
    away = distances(data.base, data.queries[0], L2)
    given = f"{literal(data.queries[0])}, {np.sort(away)[2] - 1e-5}"
    for order, swept in zip(data.queries, [False, True], strict=True):
        db.set("vamana_gpu.strict_order", not swept)
        assert set(db.column(f"EXECUTE q ({given}, {literal(order)})")) == {*np.argsort(away)[:2]}
        assert last_scan(db)["swept"] == swept
    assert len(db.sql(f"EXECUTE q ({given}, NULL)")) == 2
    assert db.sql(f"EXECUTE q (NULL, 9, {literal(data.queries[0])})") == []


@pytest.mark.pgvector_0_7
@pytest.mark.parametrize("dims", [24, 96])
def test_rows_at_the_very_limit_are_returned(engine_db, dims):
    db = engine_db
    create_table(db, embed(1000, dims).base)
    db.set("enable_sort", "off")
    db.set("plan_cache_mode", "force_generic_plan")
    for kind, metric, operator in CLASSES:
        key = f"({'binary_quantize({})' if kind == 'bit' else '{}'}::{kind}({dims}))"
        db.sql(
            f"CREATE INDEX one ON items USING vamana_gpu ({key.format('v')} {kind}_{metric}_ops)"
        )
        distance = f"{key.format('items.v')} {operator} {key.format('q.v')}"
        itself = f"{key.format('q.v')} {operator} {key.format('q.v')}"
        statement = (
            f"SELECT q.id FROM items q, LATERAL (SELECT id FROM items WHERE {distance} <= {itself}"
            f" ORDER BY {distance} LIMIT 1000) n WHERE q.id < 30 AND n.id = q.id ORDER BY 1"
        )
        assert "Distance Limit" in plan_of(db, statement)
        assert db.column(statement) == [*range(30)], (kind, metric)
        db.sql("DROP INDEX one")


def test_limit_on_one_side_of_a_join_drops_no_row(db):
    db.sql(
        "CREATE TABLE items (id int, v vector(1), tag int) PARTITION BY HASH (id);"
        "CREATE TABLE even PARTITION OF items FOR VALUES WITH (modulus 2, remainder 0);"
        "CREATE TABLE odd PARTITION OF items FOR VALUES WITH (modulus 2, remainder 1);"
        "INSERT INTO items SELECT i, ARRAY[i], i % 3 FROM generate_series(1, 40) i;"
        "CREATE TABLE tags AS SELECT i AS tag, 5 * i AS most FROM generate_series(1, 3) i"
    )
    create_index(db, columns=["tag"])
    for name in ("enable_seqscan", "enable_sort"):
        db.set(name, "off")
    away = "i.v <-> '[0]'"
    for source in [
        f"items i LEFT JOIN tags t ON i.tag = t.tag AND {away} < 9",
        f"items i LEFT JOIN tags t USING (tag) WHERE {away} < 9 AND tag IN (0, 2)",
        f"tags t LEFT JOIN items i ON i.tag = t.tag AND {away} < 2",
        f"tags t LEFT JOIN items i USING (tag) WHERE coalesce({away}, 0) < 9",
        f"tags t FULL JOIN items i ON i.tag = t.tag AND {away} < 9",
        f"items i JOIN tags t USING (tag) WHERE {away} < t.most",
        "items i JOIN items t USING (tag) WHERE t.v <-> '[0]' < 3",
        f"items i, tags t WHERE {away} < (SELECT max(most) FROM tags u WHERE u.tag <= i.tag)",
    ]:
        statement = f"SELECT coalesce(i.id, 0), coalesce(t.tag, 9) FROM {source}"
        expected = sorted(db.sql(statement))
        assert sorted(db.sql(f"{statement} ORDER BY {away} LIMIT 1000")) == expected != [], source


def test_only_a_true_limit_of_the_same_distance_is_used(db):
    create_table(db, embed(100, 3).base)
    create_index(db)
    db.set("enable_sort", "off")
    for where in [
        "v <-> '[1,2,3]' > 1",
        "1 - (v <-> '[1,2,3]') < 1",
        "1 / (v <-> '[1,2,3]') > 1",
        "(v <-> '[1,2,3]') + 0 < 1",
        "(v <-> '[1,2,3]') - id < 1",
        "v <-> '[1,2,3]' <> 1",
        "v <-> '[1,2,4]' < 1",
        "v <=> '[1,2,3]' < 1",
        "v <-> '[1,2,3]' < id",
        "v <-> '[1,2,3]' < random()",
        "v <-> '[1,2,3]' < (0 IN (SELECT random()::int FROM items))::int",
        "v <-> ARRAY[1, 2, random()]::vector < 1",
        "v <-> (v + v) < 1",
        "v <-> '[1,2,3]' < 1 OR id = 1",
    ]:
        statement = f"SELECT id FROM items WHERE {where} ORDER BY v <-> '[1,2,3]'"
        plan = plan_of(db, statement)
        assert ("Order By" in plan, "Distance Limit" in plan) == (True, False), where


def test_limit_and_text_are_rechecked_for_a_row_that_changes(cluster, db):
    db.sql("CREATE TABLE items (id int, v vector(1), name text)")
    db.sql("INSERT INTO items VALUES (1, '[1]', 'a'), (2, '[2]', 'a'), (3, '[9]', 'a')")
    create_index(db, columns=["name"])
    other = cluster.connect()
    other.sql("BEGIN; UPDATE items SET name = CASE id WHEN 1 THEN 'b' ELSE 'a' END")
    db.set("enable_sort", "off")
    statement = "SELECT id FROM items WHERE name = 'a' AND v <-> '[0]' < 5 ORDER BY v <-> '[0]'"
    assert index_conditions(db, f"{statement} FOR UPDATE")[0]
    db.start(f"{statement} FOR UPDATE")
    wait_until(lambda: other.one(f"SELECT pg_blocking_pids({db.pid}) <> '{{}}'"), "a row's lock")
    other.sql("COMMIT")
    assert db.finish() == [(2,)]


def test_row_security_policy_is_applied_by_the_index(engine_db):
    db, data = engine_db, embed(8000, 16, queries=1)
    create_table(db, data.base)
    add_column(db, "tenant", np.arange(8000) % 100)
    create_index(db, columns=["tenant"])
    db.sql(
        "CREATE ROLE reader; GRANT SELECT ON items TO reader; ANALYZE items;"
        "ALTER TABLE items ENABLE ROW LEVEL SECURITY;"
        "CREATE POLICY own ON items USING (tenant = current_setting('app.tenant')::int);"
        "SET ROLE reader"
    )
    distance = f"v <-> {literal(data.queries[0])}"
    statement = f"SELECT id FROM items ORDER BY {distance} LIMIT 10"
    for tenant in (7, 8):
        db.set("app.tenant", tenant)
        assert index_conditions(db, statement) == (True, False)
        own = distances(data.base[tenant::100], data.queries[0], L2)
        assert db.column(statement) == (tenant + 100 * np.argsort(own)[:10]).tolist()
        assert last_scan(db)["matches"] == 80

    limited = f"EXPLAIN SELECT id FROM items WHERE {distance} < 0.5 ORDER BY {distance} LIMIT 10"
    assert "Distance Limit" in "".join(db.column(limited))
    db.sql("RESET ROLE; ALTER POLICY own ON items USING (id % 2 < random()); SET ROLE reader")
    db.set("enable_sort", "off")
    assert "Distance Limit" not in "".join(db.column(limited))
