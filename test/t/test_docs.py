"""The docs' SQL runs, their links lead somewhere, and they name all that the extension defines."""

import re

import pytest

from harness import host
from harness.manual import ROOT, examples, pages

QUERY = "'[3,1,2]'"  # stands for $1
NEEDS_PGVECTOR_0_7 = re.compile("halfvec|binary_quantize|subvector|<[+~%]>|_l1_ops")
HAVE_OWN_TESTS = {"scaling.md"}  # its examples need several servers

ITEMS = """
    CREATE TABLE items (id bigint, price int, embedding vector(3));
    INSERT INTO items SELECT i, i, ARRAY[sin(i), cos(i), i % 7] FROM generate_series(1, 300) i;
    CREATE INDEX items_hnsw_idx ON items USING hnsw (embedding vector_cosine_ops)
"""

SQL_PAGES = [page for page in pages() if examples(page, "sql") and page.name not in HAVE_OWN_TESTS]


def supply_what_it_assumes(db, example):
    needs_items = "items" in example and "CREATE TABLE items" not in example
    if "CREATE EXTENSION" not in example:
        db.sql("CREATE EXTENSION vamana_gpu CASCADE")
    if needs_items:
        db.sql(f"CREATE EXTENSION IF NOT EXISTS vector; {ITEMS}")
    if needs_items and "CREATE INDEX" not in example:
        db.sql("CREATE INDEX ON items USING vamana_gpu (embedding vector_l2_ops)")


@pytest.mark.parametrize("page", SQL_PAGES, ids=lambda page: page.name)
def test_sql_examples_run(new_cluster, page):
    cluster = new_cluster({"vamana_gpu.emulate_gpu": bool(host.why_no_gpu())}, extension=False)
    for number, example in enumerate(examples(page, "sql")):
        if NEEDS_PGVECTOR_0_7.search(example) and host.pgvector_version() < (0, 7):
            continue
        name = f"example_{number}"
        cluster.connect().sql(f"CREATE DATABASE {name}")
        db = cluster.connect(database=name)
        supply_what_it_assumes(db, example)
        for statement in re.split(r"; *(?:--.*)?\n", example.replace("$1", QUERY)):
            db.sql(statement)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    for page in pages():
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to #{anchor}"


def test_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert not [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme]


def test_every_setting_and_function_for_users_is_documented(db):
    text = "".join(page.read_text() for page in pages())
    db.sql("LOAD 'vamana_gpu'")
    names = db.column(
        "SELECT split_part(name, '.', 2) FROM pg_settings WHERE name LIKE 'vamana_gpu.%' UNION"
        " SELECT proname FROM pg_proc WHERE proname LIKE 'vamana_gpu%'"
        " AND 'internal'::regtype <> ALL (proargtypes) AND proname <> 'vamana_gpu_service_status'"
        " AND (pronargs > 0 OR prorettype <> 'integer'::regtype)"  # not an operator class's
    )
    assert {"search_list_size", "vamana_gpu_info"} <= set(names)
    assert not [name for name in names if name not in text]
