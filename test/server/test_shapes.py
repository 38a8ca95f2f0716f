"""Whatever stands around a search, the plan is sound and gives the rows of an exact one."""

from pathlib import Path

from harness import COSINE, create_index, create_table, last_scan, literal
from harness.datasets import embed
from harness.table import plan_of

DATA = embed(6000, 16, queries=1)
QUERY = f"{literal(DATA.queries[0])}::vector"
SHAPES = Path(__file__).with_name("shapes.sql").read_text().split("\n\n")[1].split(";\n")[:-1]
PARALLEL = """SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
    SET min_parallel_table_scan_size = 0; SET min_parallel_index_scan_size = 0;
    SET max_parallel_workers_per_gather = 1"""

# Half of the rows pass, and the planner expects one.
HALF = "meta->>'h' = '1' AND meta->>'h' IN ('1', '2')"


def make_tables(db):
    """One with other indexes, one with filter columns, and one with partitions of several kinds."""
    create_table(db, DATA.base, "given")
    db.sql("""
        CREATE TABLE items AS SELECT id, v, id / 4 AS doc, id % 100 AS tenant,
            ARRAY[id % 2, 10 + id % 300] AS tags,
            jsonb_build_object('k', id % 400, 'h', id % 2) AS meta
        FROM given;
        ALTER TABLE items ADD PRIMARY KEY (id); CREATE INDEX ON items (doc);
        CREATE INDEX ON items USING gin (tags); CREATE INDEX ON items (tenant);
        CREATE TABLE columns AS TABLE items;
        CREATE TABLE parts (LIKE items) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (3000);
        CREATE TABLE high (meta jsonb, tags int[], tenant int, doc int, v vector(16),
            id int NOT NULL) PARTITION BY HASH (id);
        ALTER TABLE parts ATTACH PARTITION high FOR VALUES FROM (3000) TO (9000);
        CREATE TABLE even PARTITION OF high FOR VALUES WITH (modulus 2, remainder 0);
        CREATE TABLE odd PARTITION OF high FOR VALUES WITH (modulus 2, remainder 1);
        CREATE TABLE rest PARTITION OF parts DEFAULT;
        INSERT INTO parts TABLE items; CREATE INDEX ON parts (doc);
        CREATE INDEX ON low USING gin (tags);
        CREATE TABLE docs AS SELECT i AS doc, i % 50 AS owner,
            jsonb_build_object('k', i % 100, 'h', i % 2) AS info FROM generate_series(0, 1450) i;
        CREATE TABLE owners AS SELECT i AS owner, 'n' || i AS name FROM generate_series(0, 45) i;
        CREATE TABLE grants AS SELECT reader, doc FROM docs, unnest(ARRAY[2, 150]) reader
            WHERE doc % reader = 0;
        CREATE TABLE members (tenant, u) AS VALUES (7, 'u'), (9, 'u'), (NULL, 'u');
        ALTER TABLE docs ADD PRIMARY KEY (doc); ALTER TABLE owners ADD PRIMARY KEY (owner);
        ALTER TABLE grants ADD PRIMARY KEY (reader, doc)""")
    for table in ("items", "columns", "parts"):
        create_index(db, COSINE, table, ["tenant", "doc"] * (table == "columns"), degree=16)
    db.sql("VACUUM (ANALYZE)")
    db.sql("SET jit = off; SET max_parallel_workers_per_gather = 0")


def test_each_shape_gives_the_exact_rows(db):
    make_tables(db)
    db.set("vamana_gpu.search_list_size", 100)
    searches = 0
    for table in ("items", "columns", "parts"):
        if table == "parts":
            db.sql(PARALLEL)
        for number, shape in enumerate(SHAPES):
            if number % 3 == 0:
                shape = shape.replace("BY {distance} LIMIT", "BY 1 - {distance} DESC LIMIT")
            statement = shape.format(table=table, distance=f"(i.v <=> {QUERY})")
            exact = shape.format(table=table, distance=f"((i.v <=> {QUERY}) + 0)")
            assert db.sql(statement) == db.sql(exact), statement
            searches += "Vector Search" in plan_of(db, statement, "VERBOSE")
    assert searches > 2 * len(SHAPES)


def test_a_low_estimate_never_makes_a_search_read_all_its_rows(db):
    make_tables(db)
    db.set("vamana_gpu.search_list_size", 20)
    order = f"ORDER BY v <=> {QUERY}"
    quoted = HALF.replace("'", "''")
    for statement in [
        f"SELECT 1 FROM parts WHERE {HALF} {order} LIMIT 10",
        f"SELECT 1 FROM items WHERE {HALF} {order}, id LIMIT 10",
        f"SELECT 1 FROM items JOIN docs USING (doc) WHERE info->>'h' = '1' AND {HALF}"
        f" {order}, id LIMIT 10",
        f"SELECT 1 FROM items JOIN docs USING (doc) WHERE {HALF} {order} LIMIT 10 FOR UPDATE",
        f"SELECT 1 FROM vamana_gpu_search('items_v', ARRAY[{QUERY}], 10, filter => 'true')",
        f"SELECT 1 FROM vamana_gpu_search('items_v', ARRAY[{QUERY}], 10, filter => '{quoted}')",
    ]:
        db.sql(f"SET enable_sort = off; SELECT 1 FROM items {order}; RESET enable_sort")
        assert len(db.sql(statement)) == 10
        assert last_scan(db, "reranked") < 300, statement


def test_generic_plan_gives_way_to_one_with_a_better_source(db):
    make_tables(db)
    db.sql(f"""CREATE INDEX ON items ((id::text) text_pattern_ops); ANALYZE items;
        PREPARE q (text) AS SELECT 1 FROM items WHERE id::text LIKE $1
        ORDER BY v <=> {QUERY} LIMIT 3""")
    for _ in range(8):
        db.sql("EXECUTE q ('123%')")
    assert db.one("SELECT generic_plans FROM pg_prepared_statements") == 0


def test_plans_that_cannot_be_searches_or_sources(db):
    make_tables(db)
    db.sql(f"""{PARALLEL}; SET parallel_leader_participation = off;
        SET plan_cache_mode = force_generic_plan""")
    db.sql("DROP INDEX items_doc_idx; CREATE INDEX ON items (doc) INCLUDE (v)")
    for statement in [
        "SELECT doc FROM items WHERE doc % 500 = 0 ORDER BY (v <=> {0}){1} LIMIT 3",
        "SELECT id FROM items ORDER BY 1 - ((v <=> unnest(ARRAY[{0}])){1}) DESC LIMIT 3",
        """SELECT n, id FROM (SELECT id n, v q FROM given LIMIT 3) o, LATERAL (SELECT id FROM parts
            WHERE tags @> '{{17}}' AND meta->>'h' = '1' ORDER BY (v <=> q){1} LIMIT 2) s""",
    ]:
        assert db.sql(statement.format(QUERY, "")) == db.sql(statement.format(QUERY, " + 0"))
    db.sql(f"""PREPARE q (float8) AS SELECT id, t FROM
        (SELECT id, v, $1 AS t FROM items UNION ALL SELECT id, v, $1 FROM columns) both_tables
        WHERE v <=> {QUERY} < t ORDER BY v <=> {QUERY} LIMIT 3""")
    assert [row[1] for row in db.sql("EXECUTE q (0.5)")] == [0.5] * 3


def test_a_void_key_is_not_evaluated(db):
    make_tables(db)
    db.sql("SET app.who = 'admin'")
    where = "(SELECT {0}) = 'admin' OR tenant = (SELECT {0}::int)".format(
        "current_setting('app.who')"
    )
    statement = f"SELECT id FROM columns WHERE {where} ORDER BY v <=> {QUERY} LIMIT 3"
    assert "Index Cond" in plan_of(db, statement)
    assert len(db.sql(statement)) == 3
