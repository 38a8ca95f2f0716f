"""A linear form of the distance serves as the order and as a limit, with the rows of a sort."""

import random

import numpy as np
import pytest

from harness import COSINE, METRICS, create_index, create_table, last_scan, literal, uses_index
from harness.datasets import embed
from harness.exact import Truth, distances
from harness.table import plan_of

ODD_VECTORS = ["[0,0]", "[0,0]", "[1,0]", "[1,0]", "[3e38,3e38]", "[-3e38,3e38]", "[1e-30,0]"]
ODD_NUMBERS = ["0", "-1", "1", "0.5", "1e15", "'inf'", "'-inf'", "'nan'", "NULL"]
FORMS = ["1 - {d}", "-{d}", "{d} * $2", "$2 - {d} / 2", "({d} + $2) * -3", "$2 * (1 - {d}) - $2"]


@pytest.fixture(params=METRICS, ids=str)
def odd(request, db):
    """A small table that has every kind of distance, and generic plans. Gives the distance."""
    create_table(db, np.random.default_rng(1).normal(size=(40, 2)).astype(np.float32))
    db.sql(f"""INSERT INTO items SELECT 100 + n, v
        FROM unnest(ARRAY{ODD_VECTORS}::vector[] || ARRAY[NULL, NULL]::vector[])
        WITH ORDINALITY AS given (v, n)""")
    create_index(db, request.param)
    db.set("plan_cache_mode", "force_generic_plan")
    return f"(v {request.param.operator} $1)"


def both_ways(db, statement, arguments, sign):
    """The arguments give the same rows by the index, whose plan has `sign`, and without."""
    answers = []
    for other in ("indexscan", "seqscan"):
        db.sql(f"BEGIN; SET LOCAL enable_{other} = off")
        db.sql(f"PREPARE q (vector, float8, float8) AS {statement}")
        assert (sign in plan_of(db, f"EXECUTE q ({arguments[0]})")) == (other == "seqscan")
        answers.append([db.column(f"EXECUTE q ({each})") for each in arguments])
        db.sql("DEALLOCATE q; COMMIT")
    for each, expected, found in zip(arguments, *answers, strict=True):
        assert found == expected, (statement, each)


def test_order_is_that_of_a_sort(db, odd):
    queries = ["'[1,0]'", "'[0,0]'", "'[3e38,3e38]'", "NULL"]
    arguments = [f"{query}, {number}, 0" for query in queries for number in ODD_NUMBERS]
    for form in FORMS:
        key = form.format(d=odd)
        for order in ("DESC", "DESC NULLS LAST", *(["NULLS FIRST", ""] if "$2 *" in form else [])):
            for limit in (3, 100):
                inner = f"SELECT {key} AS key FROM items ORDER BY 1 {order} LIMIT {limit}"
                statement = f"SELECT (key + 0)::text FROM ({inner}) s"  # -0 sorts as 0
                both_ways(db, statement, arguments, "Order By")


@pytest.mark.parametrize("order", ["", "ORDER BY {d} LIMIT 99", "ORDER BY 1 - {d} DESC LIMIT 99"])
def test_threshold_keeps_the_rows_of_a_scan(db, odd, order):
    rng = random.Random(1)
    for form in FORMS:
        key = form.format(d=odd)
        own = key.replace("$1", "'[1,0]'").replace("$2", "0.5")
        edges = [f"'{each}'" for each in db.column(f"SELECT ({own})::text FROM items LIMIT 5")]
        arguments = [f"'[1,0]', 0.5, {edge}" for edge in edges + ODD_NUMBERS]
        for query in ("'[1,0]'", "'[0,0]'", "'[3e38,3e38]'"):
            arguments += [f"{query}, {a}, {rng.choice(ODD_NUMBERS)}" for a in ODD_NUMBERS]
        for where in (f"{key} > $3", f"$3 <= {key}"):
            inner = f"SELECT id FROM items WHERE {where} {order.format(d=odd)}"
            statement = f"SELECT array(SELECT unnest(array({inner})) ORDER BY 1)::text"
            both_ways(db, statement, arguments, "Distance Limit")


@pytest.fixture
def data(db):
    made = embed(15000, 48, queries=40)
    create_table(db, made.base)
    create_index(db, COSINE, degree=32)
    db.sql("ANALYZE items")
    db.sql("""CREATE FUNCTION match(q vector, least_similar float, most int)
        RETURNS TABLE (id int, similarity float) LANGUAGE sql STABLE AS $$
        SELECT id, 1 - (v <=> q) AS similarity FROM items WHERE 1 - (v <=> q) > least_similar
        ORDER BY similarity DESC LIMIT least(most, 200) $$""")
    return made


def test_each_spelling_searches_the_graph(db, data):
    similarity = "SELECT id, 1 - (v <=> {q}) AS similarity FROM items"
    for template in [
        f"{similarity} ORDER BY similarity DESC LIMIT 10",
        f"SELECT id FROM ({similarity}) s WHERE similarity > -1 ORDER BY similarity DESC LIMIT 10",
        f"WITH s AS ({similarity} ORDER BY 2 DESC, id) SELECT id FROM s LIMIT 10",
        "SELECT id FROM items ORDER BY ({q} <=> v) * -1 DESC LIMIT 10",
        "SELECT id FROM items ORDER BY (v <=> {q}) / 2::real + 1 LIMIT 10",
        "SELECT id FROM match({q}, 0, 10)",
    ]:
        answers = []
        for query in data.queries:
            answers.append(db.column(template.format(q=literal(query))))
            assert last_scan(db, "hops") > 0
            assert last_scan(db, "reranked") < 100
        assert uses_index(db, template.format(q=literal(query)))
        assert Truth(data.base, data.queries, 10, COSINE).recall(answers) >= 0.95, template


def test_adding_zero_or_sorting_the_farthest_first_takes_no_index(db, data):
    distance = f"(v <=> {literal(data.queries[0])})"
    db.set("enable_seqscan", "off")
    for order in ("{} + 0", "1 - ({} + 0) DESC", "{} DESC", "1 - {}", "{} * 0", "1 / {} DESC"):
        assert not uses_index(db, f"SELECT FROM items ORDER BY {order.format(distance)} LIMIT 1")


def test_threshold_ends_the_search(db, data):
    db.set("vamana_gpu.search_list_size", 40)
    for query in data.queries[:10]:
        away = distances(data.base, query, COSINE)
        found = db.column(
            f"SELECT id FROM match({literal(query)}, {1 - np.sort(away)[2] + 1e-6}, 9)"
        )
        assert set(found) <= {*np.argsort(away)[:2]}
        assert (last_scan(db, "swept"), last_scan(db, "list_size")) == (False, 40)
        assert last_scan(db, "reranked") < 20


@pytest.mark.parametrize("rest", ["", "ORDER BY {}", "ORDER BY id", "LIMIT 1000"])
def test_radius_search_is_exact_and_measures_few_rows(db, rest):
    data = embed(4000, 768, queries=8)
    create_table(db, data.base)
    create_index(db, COSINE, degree=4, passes=0)
    db.sql("ANALYZE items")
    db.set("enable_seqscan", "LIMIT" not in rest)
    for query in data.queries:
        distance = f"v <=> {literal(query)}"
        radius = db.one(
            f"SELECT ({distance})::text FROM items ORDER BY ({distance}) + 0 OFFSET 29 LIMIT 1"
        )
        expected = db.column(f"SELECT id FROM items WHERE ({distance}) + 0 <= {radius} ORDER BY 1")
        statement = f"SELECT id FROM items WHERE {distance} <= {radius} {rest.format(distance)}"
        assert "Distance Limit" in plan_of(db, statement)
        assert sorted(db.column(statement)) == expected
        assert len(expected) <= last_scan(db, "reranked") < 600
