"""The docs' SQL runs, their links lead somewhere, and they name all that the extension defines."""

import re

import pytest

from harness import host
from harness.manual import ROOT, examples, pages

QUERY = "'[3,1,2]'"  # stands for $1
NEEDS_PGVECTOR_0_7 = re.compile("halfvec|sparsevec|binary_quantize|subvector|<[+~%]>|_l1_ops")
HAVE_OWN_TESTS = {"scaling.md", "rag.md", "hybrid.md"}  # these need several servers, or each other
NEEDS_CITUS = {"citus.md"}  # which is not packaged

ITEMS = """
    CREATE TABLE items (id bigint, price int, embedding vector(3));
    INSERT INTO items SELECT i, i, ARRAY[sin(i), cos(i), i % 7] FROM generate_series(1, 300) i;
    CREATE INDEX items_hnsw_idx ON items USING hnsw (embedding vector_cosine_ops)
"""

SQL_PAGES = [
    page
    for page in pages()
    if examples(page, "sql") and page.name not in HAVE_OWN_TESTS | NEEDS_CITUS
]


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
            assert target.exists(), f"{page} links to {file}"
            assert not anchor or anchor in anchors(target), f"{page} links to {file}#{anchor}"


def test_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert not [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme]


def test_architecture_leads_to_every_page_of_the_internals():
    start = (ROOT / "docs/architecture.md").read_text()
    names = [page.name for page in ROOT.glob("docs/internals/*.md")]
    assert names
    assert not [name for name in names if f"(internals/{name})" not in start]


def in_source(pattern):
    files = (ROOT / "src").rglob("*.c")
    return {name for file in files for name in re.findall(pattern, file.read_text())}


def not_named_in(page, names):
    code = " ".join(re.findall(r"`([^`\n]+)`", (ROOT / "docs" / page).read_text()))
    return set(names) - set(re.findall(r"\w+", code))


def test_reference_names_every_option_setting_class_and_function(db):
    db.sql("LOAD 'vamana_gpu'")
    names = in_source(r'add_\w+_reloption\(option_kind, "(\w+)"').union(
        db.column(
            "SELECT split_part(name, '.', 2) FROM pg_settings WHERE name LIKE 'vamana_gpu.%' UNION"
            " SELECT opcname FROM pg_opclass JOIN pg_am a ON a.oid = opcmethod"
            " WHERE amname = 'vamana_gpu' UNION"
            " SELECT proname FROM pg_proc WHERE proname LIKE 'vamana_gpu%'"
            " AND 'internal'::regtype <> ALL (proargtypes)"
            " AND (pronargs > 0 OR prorettype <> 'integer'::regtype)"  # not an operator class's
        )
    )
    assert {"edge_codes", "search_list_size", "uuid_ops", "vamana_gpu_info"} <= names
    assert not not_named_in("sql.md", names)


@pytest.mark.parametrize(
    ("page", "functions"),
    [
        ("sql.md", "verify|info|last_scan|device"),
        ("rerank.md", "service_status"),
        ("batch.md", "search|recall"),
    ],
)
def test_every_argument_and_result_column_is_described(db, page, functions):
    names = db.column(
        f"SELECT unnest(proargnames) FROM pg_proc WHERE proname ~ '^vamana_gpu_({functions})$'"
    )
    assert names
    assert not not_named_in(page, names)


def test_every_wait_event_is_listed_once():
    listed = re.findall(r"^\| `(VamanaGpu\w+)`", (ROOT / "docs/operations.md").read_text(), re.M)
    assert sorted(listed) == sorted(in_source(r'"(VamanaGpu\w+)"')) != []
