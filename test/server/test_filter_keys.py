"""A condition on a filter column gives the rows that it gives on the table, for every type."""

import os
import random
from itertools import permutations, product

import numpy as np
import pytest

from harness import COSINE, check_index, create_index, create_table, flush
from harness.datasets import embed
from harness.table import index_conditions, plan_of

ORDERED = ("<", "<=", "=", ">=", ">")
INT2 = ["-32768", "-1", "0", "1", "2", "32767"]
INT4 = [*INT2, "-2147483648", "-32769", "32768", "2147483647"]
INT8 = [*INT4, "-9223372036854775808", "-2147483649", "2147483648", "4294967297", str(2**63 - 1)]
FLOAT4 = ["-inf", "-1e30", "-1.5", "-1e-40", "-0", "0", "1e-40", "0.1", "1.5", "inf", "nan", "-nan"]
FLOAT8 = [*FLOAT4, "-1e300", "5e-324", "1e300"]
DAYS = ["-infinity", "4714-11-24 BC", "1999-12-31", "2000-01-01", "2024-03-31", "infinity"]
DATES = [*DAYS, "294277-01-01", "5874897-12-31"]
TIMES = [*DAYS[:1], *DAYS[2:], "1999-12-31 23:59:59.999999", "2024-03-31 02:30", "294276-12-31"]
UUIDS = [f"{number:032x}" for number in (0, 1, 2**32, 2**64 - 1, 2**64, 2**127, 2**128 - 1)]
MOODS = ["sad", "calm", "glad", "wild"]
WORDS = ["", "a", "A", "a ", "ä", "b", "long" * 2000]
INTEGERS = {"int2": INT2, "int4": INT4, "int8": INT8}
MOMENTS = {"date": DATES, "timestamp": TIMES, "timestamptz": TIMES}

# Each column's type, its operators, and the values of each type that it is compared with.
COLUMNS = {
    "int2": (ORDERED, INTEGERS),
    "int4": (ORDERED, INTEGERS),
    "int8": (ORDERED, INTEGERS),
    "bool": (ORDERED, {"bool": ["f", "t"]}),
    "float4": (ORDERED, {"float4": FLOAT4, "float8": FLOAT8}),
    "float8": (ORDERED, {"float4": FLOAT4, "float8": FLOAT8}),
    **dict.fromkeys(MOMENTS, (ORDERED, MOMENTS)),
    "uuid": (ORDERED, {"uuid": UUIDS}),
    "mood": (ORDERED, {"mood": MOODS}),
    "text": (("=",), {"text": WORDS}),
    "varchar": (("=",), {"varchar": WORDS}),
}
QUERY = "'[1,2,3,4]'"


def array(values, kind):
    listed = ", ".join("NULL" if each is None else f"'{each}'" for each in values)
    return f"ARRAY[{listed}]::{kind}[]"


def make_table(db, rows, built):
    """Rows of every role: vertices, duplicates, zero vectors and NULLs."""
    db.sql("CREATE TYPE mood AS ENUM ('calm', 'wild'); SET timezone = 'Europe/Berlin'")
    db.sql("ALTER TYPE mood ADD VALUE 'sad' BEFORE 'calm'")
    db.sql("ALTER TYPE mood ADD VALUE 'glad' BEFORE 'wild'; SELECT setseed(0)")
    columns = [
        f"c_{kind} {kind} DEFAULT ({array(others[kind], kind)})"
        f"[1 + floor(random() * {len(others[kind]) + 1})]"
        for kind, (_, others) in COLUMNS.items()
    ]
    vectors = embed(rows, 4).base
    vectors[::3], vectors[::50] = vectors[: len(vectors[::3])], 0
    db.sql(f"CREATE TABLE items (id int, v vector(4), {', '.join(columns)})")
    if not built:
        create_index(db, COSINE, columns=[f"c_{kind}" for kind in COLUMNS])
    db.copy("items", vectors)
    db.sql("INSERT INTO items (id) SELECT -i FROM generate_series(1, 200) i")
    if built:
        create_index(db, COSINE, columns=[f"c_{kind}" for kind in COLUMNS])


def comparisons(kind):
    operators, others = COLUMNS[kind]
    return [
        f"c_{kind} {operator} '{value}'::{other}"
        for operator in operators
        for other, values in others.items()
        for value in values
    ]


def random_condition(rng, kind):
    operators, others = COLUMNS[kind]
    other, values = rng.choice([*others.items()])
    elements = array(rng.choices([*values, None], k=rng.randint(1, 5)), other)
    return rng.choice(
        [
            *[rng.choice(comparisons(kind))] * 3,
            f"c_{kind} = ANY ({elements})",
            f"c_{kind} {rng.choice(operators)} ANY ({elements})",
            f"c_{kind} IS NULL",
            f"c_{kind} IS NOT NULL",
        ]
    )


def compare(db, where, query=QUERY):
    """Returns the rows' count, having shown that the index alone chose them."""
    statement = f"SELECT id FROM items WHERE {where} ORDER BY v <=> {query}"
    assert index_conditions(db, statement) == (True, False), where
    found = sorted(db.column(statement))
    assert found == sorted(db.column(f"SELECT id FROM items WHERE ({where}) IS TRUE")), where
    return len(found)


@pytest.fixture
def session(engine_db):
    for name in ("enable_seqscan", "enable_sort", "vamana_gpu.strict_order"):
        engine_db.set(name, "off")
    return engine_db


def test_each_comparison_with_each_extreme_value(session):
    make_table(session, 400, built=True)
    counts = {compare(session, where) for kind in COLUMNS for where in comparisons(kind)}
    assert min(counts) == 0
    assert len(counts) > 50


@pytest.mark.parametrize("built", [True, False])
def test_random_conditions_on_several_columns(session, built):
    make_table(session, 2500, built)
    flush(session)
    check_index(session, COSINE)
    session.set("vamana_gpu.strict_order", "off")
    session.set("vamana_gpu.search_list_size", 4)
    rng = random.Random(built)
    ways = set()
    for _ in range(150):
        kinds = rng.choices(rng.sample([*COLUMNS], 3), k=rng.randint(1, 4))
        where = " AND ".join(random_condition(rng, kind) for kind in kinds)
        query = rng.choices([QUERY, "'[0,0,0,0]'", "(SELECT NULL::vector)"], [8, 1, 1])[0]
        if "One-Time" in "".join(session.column(f"EXPLAIN SELECT FROM items WHERE {where}")):
            continue  # the planner sees the contradiction
        if compare(session, where, query):
            ways.add(session.one("SELECT hops > 0 FROM vamana_gpu_last_scan()"))
    assert ways == {True, False}


def test_null_and_empty_arguments_match_nothing(session):
    make_table(session, 100, built=True)
    for argument in ["(SELECT NULL::int)", "ANY ((SELECT NULL::int[])::int[])", "ANY ('{}')"]:
        assert compare(session, f"c_int4 = {argument}") == 0
    assert compare(session, "c_int4 = ANY ('{{1,2},{0,NULL}}')") > 0


def test_null_tests_of_the_vector_itself(session):
    make_table(session, 100, built=True)
    assert compare(session, "v IS NULL") == 200
    assert compare(session, "v IS NOT NULL") == 100
    assert 0 < compare(session, "v IS NULL AND c_int2 > 0") < 200


def test_boolean_column_needs_no_operator(session):
    make_table(session, 100, built=True)
    for where in ("c_bool", "NOT c_bool", "c_bool IS TRUE", "c_bool IS FALSE", "c_bool <> true"):
        assert compare(session, where) > 0


def test_times_of_another_type_where_clocks_are_reset(session):
    """Clocks skip or repeat an hour, the hour at midnight, and a whole day; and time ends."""
    session.sql("CREATE TABLE items (id serial, v vector(4), d date, t timestamp, z timestamptz)")
    create_index(session, COSINE, columns=["d", "t", "z"])
    session.sql("CREATE TABLE bounds (d date, t timestamp, z timestamptz)")
    for zone, around in [
        ("Europe/Berlin", "2024-03-31 01:00"),
        ("Europe/Berlin", "2024-10-27 01:00"),
        ("America/Sao_Paulo", "2018-11-04 03:00"),
        ("America/Havana", "2023-11-05 05:00"),
        ("Pacific/Apia", "2011-12-30 10:00"),
        ("America/Sitka", "1867-10-19 00:31:13"),
        ("Asia/Tokyo", "294276-12-30 17:00"),
        ("America/Lima", "4714-11-25 06:00 BC"),
    ]:
        moments = (
            "SELECT t::date, t, t AT TIME ZONE 'UTC' FROM generate_series(-30, 30, {}) hours,"
            " generate_series(0, 1) us, LATERAL (SELECT"
            f" '{around}'::timestamp + hours * interval '1 hour' + us * interval '1 us') m (t)"
        )
        session.sql(f"SET timezone = '{zone}'; TRUNCATE items, bounds")
        session.sql(
            f"INSERT INTO items (d, t, z, v) SELECT *, {QUERY} FROM ({moments.format(0.5)}) m"
        )
        session.sql(f"INSERT INTO bounds {moments.format(1.25)}")
        for (column, bound), operator in product(permutations("dtz", 2), ORDERED):
            where = f"{column} {operator} b.{bound}"
            statement = (
                "SELECT (SELECT sum(hashint4(id)) FROM"
                f" (SELECT id FROM items WHERE {{}} ORDER BY v <=> {QUERY}) n) FROM bounds b"
            )
            assert index_conditions(session, statement.format(where)) == (True, False)
            expected = session.sql(statement.format(f"({where}) IS TRUE"))
            assert session.sql(statement.format(where)) == expected, (zone, where)


def test_long_arrays_of_repeated_bounds(session):
    make_table(session, 100, built=True)
    assert compare(session, "c_mood < ANY (array_fill('wild'::mood, '{5000}'))") > 0
    assert compare(
        session, "c_int4 = ANY (array(SELECT i * 7 % 999 FROM generate_series(1, 5000) i))"
    )


def test_domains_are_filtered_as_their_types(session):
    session.sql(
        "CREATE TYPE mood AS ENUM ('sad', 'calm', 'glad'); CREATE DOMAIN feeling AS mood;"
        "CREATE DOMAIN tenant AS int2 CHECK (VALUE >= 0); CREATE DOMAIN code AS varchar(5);"
        "CREATE TABLE items (id int, v vector(4), t tenant, c code, f feeling);"
        f"INSERT INTO items SELECT i, {QUERY}, i % 5, i % 4, (enum_range(NULL::mood))[i % 3 + 1]"
        " FROM generate_series(1, 60) i"
    )
    create_index(session, COSINE, columns=["t", "c", "f"])
    assert compare(session, "t > -1 AND t < 2::tenant") == 24
    assert compare(session, "c IN ('1', '2', 'too long')") == 30
    assert compare(session, "f::mood >= 'calm'") == 40


def test_label_added_later_takes_its_place_in_the_order(session):
    make_table(session, 100, built=True)
    before = compare(session, "c_mood < 'glad'")
    session.sql("ALTER TYPE mood ADD VALUE 'glum' BEFORE 'sad'")
    session.sql("INSERT INTO items (id, v, c_mood) VALUES (1000, '[1,1,1,1]', 'glum')")
    assert compare(session, "c_mood < 'glad'") == before + 1


def test_keys_outlast_an_upgrade(new_cluster):
    """Labels must keep their OIDs, and text its hashes."""
    old = new_cluster(prefix=os.environ.get("PG_OLD_PREFIX"))
    with old.connect() as db:
        make_table(db, 300, built=True)
    new = new_cluster(extension=False)
    new.upgrade_from(old)

    db = new.connect()
    check_index(db, COSINE)
    db.sql("SET enable_sort = off; SET vamana_gpu.strict_order = off")
    for kind in COLUMNS:
        assert sum(compare(db, where) for where in comparisons(kind)[::3]) > 0
    limited = f"SELECT FROM items WHERE v <=> {QUERY} < 0.1 ORDER BY v <=> {QUERY}"
    assert "Distance Limit" in plan_of(db, limited)


def test_text_follows_its_collation(session):
    if not session.one("SELECT count(*) FROM pg_collation WHERE collname = 'und-x-icu'"):
        pytest.skip("PostgreSQL was built without ICU")
    session.sql(
        "CREATE COLLATION caseless"
        " (provider = icu, locale = 'und-u-ks-level2', deterministic = false);"
        "CREATE TABLE items (id int, v vector(4), name text COLLATE caseless);"
        f"INSERT INTO items SELECT i, {QUERY}, (ARRAY['ann', 'ANN', 'bob'])[i % 3 + 1]"
        " FROM generate_series(1, 30) i"
    )
    create_index(session, COSINE, columns=["name"])
    assert compare(session, "name = 'Ann'") == 20
    other = f"SELECT id FROM items WHERE name = 'ANN' COLLATE \"C\" ORDER BY v <=> {QUERY}"
    assert index_conditions(session, other) == (False, True)
    assert len(session.sql(other)) == 10


def test_expressions_and_the_most_columns(session):
    create_table(session, embed(300, 4).base)
    keys = [f"(md5((id % {2 + i})::text)::uuid)" for i in range(31)]
    create_index(session, COSINE, columns=keys)
    session.sql("INSERT INTO items SELECT id + 300, v FROM items WHERE id < 40")
    check_index(session, COSINE)
    session.set("vamana_gpu.strict_order", "off")
    assert compare(session, " AND ".join(f"{key} = md5('1')::uuid" for key in keys)) == 1
    assert compare(session, f"{keys[30]} = md5('3')::uuid") == 11


def test_unsuitable_columns_are_refused_with_a_hint(db):
    create_table(db, np.ones((1, 4), np.float32))
    for columns, said in [
        ("id, v vector_l2_ops", "must be the vector"),
        ("id", "must be the vector"),
        ("v vector_l2_ops, v vector_l2_ops", "cannot be of type"),
        ("v vector_l2_ops, (id::numeric)", "no default operator class"),
    ]:
        error = db.error(f"CREATE INDEX ON items USING vamana_gpu ({columns})")
        assert said in error.message
        assert error.hint
