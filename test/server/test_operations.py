"""Partitions, dumps, upgrades, logical replication, and a schema of the user's choice."""

import os

import pytest

from harness import (
    COSINE,
    check_index,
    create_index,
    create_table,
    host,
    index_info,
    literal,
    nearest,
    recall,
    uses_index,
    wait_until,
)
from harness.datasets import embed

pytestmark = pytest.mark.settings({"vamana_gpu.search_list_size": 24})


@pytest.fixture(scope="module")
def data():
    return embed(7500, 48, queries=20)


def create_partitions(db, vectors):
    db.sql(f"CREATE TABLE items (id int, v vector({vectors.shape[1]})) PARTITION BY HASH (id)")
    for part in range(3):
        bounds = f"FOR VALUES WITH (MODULUS 3, REMAINDER {part})"
        db.sql(f"CREATE TABLE items_{part} PARTITION OF items {bounds}")
    db.copy("items", vectors)
    create_index(db, degree=24)
    db.sql("ANALYZE items")


def check_partitions(db, queries):
    plan = db.column(f"EXPLAIN SELECT id FROM items ORDER BY v <-> {literal(queries[0])} LIMIT 10")
    assert any("Merge Append" in line for line in plan)
    assert sum("Order By:" in line for line in plan) == 3
    leaves = "FROM pg_partition_tree('items_v') WHERE isleaf"
    db.sql(f"SELECT vamana_gpu_verify(relid, true) {leaves}")
    assert db.column(f"SELECT (vamana_gpu_info(relid)).degree {leaves}") == [24] * 3
    assert recall(db, queries) >= 0.95


def dump_and_restore(cluster):
    server = [f"--host={cluster.directory}", "--username=postgres", "--jobs=3"]
    cluster.connect().sql("CREATE DATABASE restored")
    cluster.run("pg_dump", *server, "--format=directory", "--file=dump", "postgres")
    cluster.run("pg_restore", *server, "--exit-on-error", "--dbname=restored", "dump")
    return cluster.connect(database="restored")


def test_partitions_are_searched_together_as_they_change(db, data):
    create_partitions(db, data.base)
    check_partitions(db, data.queries)

    db.sql("UPDATE items SET id = id + 10000 WHERE id % 50 = 0")  # which moves rows
    db.sql("ALTER TABLE items DETACH PARTITION items_2; DROP INDEX items_2_v_idx")
    assert recall(db, data.queries) >= 0.95
    db.sql("ALTER TABLE items ATTACH PARTITION items_2 FOR VALUES WITH (MODULUS 3, REMAINDER 2)")
    db.sql("VACUUM items")
    db.sql("REINDEX INDEX CONCURRENTLY items_v")
    check_partitions(db, data.queries)


def test_parallel_restore_builds_every_index_again(cluster, db, data):
    create_partitions(db, data.base)
    restored = dump_and_restore(cluster)
    restored.sql("ANALYZE")
    check_partitions(restored, data.queries)


def test_extensions_live_in_any_schemas_and_can_be_moved(new_cluster, data):
    cluster = new_cluster(extension=False)
    db = cluster.connect()
    db.sql('CREATE SCHEMA types; CREATE SCHEMA "Our index"; CREATE SCHEMA "moved; twice"')
    db.sql('CREATE EXTENSION vector SCHEMA types; CREATE EXTENSION vamana_gpu SCHEMA "Our index"')
    db.sql("CREATE TABLE items (id int, v types.vector(48))")
    db.copy("items", data.base[:2500])
    db.sql('CREATE INDEX items_v ON items USING vamana_gpu (v "Our index".vector_l2_ops)')
    search = f"SELECT id FROM items ORDER BY v OPERATOR(types.<->) {literal(data.base[7])} LIMIT 1"
    assert uses_index(db, search)
    assert db.one(search) == 7

    db.sql('ALTER EXTENSION vamana_gpu SET SCHEMA "moved; twice"')
    db.sql('ALTER EXTENSION vector SET SCHEMA "Our index"')
    restored = dump_and_restore(cluster)
    restored.sql('SET search_path = public, "Our index", "moved; twice"')
    restored.copy("items", data.base[2500:2600], 2500)
    check_index(restored)
    assert restored.one("SELECT state FROM vamana_gpu_status") == "stopped"


def test_installing_calls_no_function_that_the_schema_already_had(new_cluster):
    db = new_cluster(extension=False).connect()
    for arguments in ("text, name", "text, text, text", "text, text, text, text"):
        db.sql(
            f"CREATE FUNCTION format({arguments}) RETURNS text LANGUAGE plpgsql"
            " AS $$ BEGIN RAISE 'the schema had its own format()'; END $$"
        )
    db.sql("CREATE EXTENSION vamana_gpu CASCADE")
    assert db.one("SELECT count(*) FROM pg_am WHERE amname = 'vamana_gpu'") == 1


def test_dropping_the_extension_leaves_nothing_of_it(new_cluster):
    db = new_cluster(extension=False).connect()
    db.sql("CREATE EXTENSION vector")
    catalogs = ("am", "amop", "amproc", "class", "opclass", "operator", "opfamily", "proc", "type")
    counts = "SELECT " + ", ".join(f"(SELECT count(*) FROM pg_{name})" for name in catalogs)
    before = db.sql(counts)
    db.sql("CREATE EXTENSION vamana_gpu")
    db.sql("DROP EXTENSION vamana_gpu")
    assert db.sql(counts) == before


def test_upgrade_keeps_the_index_as_it_is(new_cluster, data):
    """From the installation that PG_OLD_PREFIX names, or else within one version."""
    old = new_cluster(prefix=os.environ.get("PG_OLD_PREFIX"))
    with old.connect() as db:
        create_table(db, data.base[:7000])
        create_index(db, COSINE)
        db.sql("DELETE FROM items WHERE id % 100 = 0; INSERT INTO items VALUES (-1, NULL)")
        answers = [nearest(db, query, COSINE) for query in data.queries]
        before = db.sql("SELECT * FROM vamana_gpu_info('items_v')")
    new = new_cluster(extension=False)
    new.upgrade_from(old)

    db = new.connect()
    db.sql("ALTER EXTENSION vector UPDATE")
    assert db.sql("SELECT * FROM vamana_gpu_info('items_v')") == before
    assert [nearest(db, query, COSINE) for query in data.queries] == answers
    db.sql("VACUUM items")
    db.copy("items", data.base[7000:], 7000)
    check_index(db, COSINE)


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_subscriber_keeps_an_index_of_its_own(new_cluster, db, data, identity):
    publisher = new_cluster({"wal_level": "logical"}, extension=False)
    source = publisher.connect()
    source.sql("CREATE EXTENSION vector")
    create_table(source, data.base[:2000])
    source.sql(f"ALTER TABLE items ADD PRIMARY KEY (id), REPLICA IDENTITY {identity}")
    source.sql("CREATE PUBLICATION vectors FOR TABLE items")

    create_table(db, data.base[:0])
    if identity == "DEFAULT":  # with FULL, ours is the only index that might find a row
        db.sql("ALTER TABLE items ADD PRIMARY KEY (id)")
    create_index(db)
    address = f"host={publisher.directory} user=postgres"
    # pgvector 0.5 cannot parse the text of one value twice, as applying an UPDATE does.
    options = f"WITH (binary = {host.pgvector_version() < (0, 7)})"
    db.sql(f"CREATE SUBSCRIPTION vectors CONNECTION '{address}' PUBLICATION vectors {options}")
    wait_until(lambda: db.one("SELECT count(*) FROM items") == 2000, "the first copy")

    source.copy("items", data.base[2000:2200], 2000)
    source.sql("UPDATE items SET v = v + v WHERE id % 40 = 1; DELETE FROM items WHERE id % 40 = 2")
    contents = "SELECT md5(string_agg(items::text, '' ORDER BY id)) FROM items"
    wait_until(lambda: db.one(contents) == source.one(contents), "the changes")
    db.sql("VACUUM items")
    check_index(db)
    assert index_info(db, "rows") == source.one("SELECT count(*) FROM items")
    assert recall(db, data.queries) >= 0.95
