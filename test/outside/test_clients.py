"""The recipes of docs/clients.md, run against a server. No embedding model is used."""

import sys
import types

import django
import pytest
from django.conf import settings
from django.core.management import call_command
from django.db import connection
from langchain_core.embeddings import Embeddings
from llama_index.core.schema import TextNode

from harness import COSINE, Cluster
from harness.cluster import TEST_SETTINGS
from harness.datasets import embed
from harness.exact import Truth
from harness.manual import ROOT, examples

DATA = embed(2500, 384, queries=1)
QUERY = DATA.queries[0]
METADATA = [{"lang": ("en", "de")[at % 2]} for at in range(len(DATA.base))]
LOG_PLANS = {"shared_preload_libraries": "auto_explain", "auto_explain.log_min_duration": 0}


class RowEmbeddings(Embeddings):
    """A document's text is the number of its vector."""

    def embed_documents(self, texts):
        return [DATA.base[int(text)].tolist() for text in texts]

    def embed_query(self, text):
        return QUERY.tolist()


@pytest.fixture
def cluster():
    with Cluster(TEST_SETTINGS | LOG_PLANS) as server:
        server.connect().sql(
            "SET auto_explain.log_min_duration = -1; CREATE EXTENSION vamana_gpu CASCADE"
        )
        yield server
        assert not server.crashes()


def recipes(section):
    return examples(ROOT / "docs/clients.md", "python", section)


def follow(recipe, cluster, monkeypatch, **given):
    """Run a recipe as a module, and return the rows of its two searches."""
    module = types.ModuleType("recipe")
    monkeypatch.setitem(sys.modules, "recipe", module)
    module.dsn = f"host={cluster.directory} user=postgres"
    module.url = f"postgresql+psycopg://postgres@/postgres?host={cluster.directory}"
    vars(module).update(vectors=DATA.base, query=QUERY, **given)
    exec(recipe, vars(module))
    return module.nearest, module.filtered


def check_answers(cluster, nearest, filtered, has_threshold):
    """The rows are the nearest, and our index found them. It is so small that it is swept."""
    assert len(nearest) == len(filtered) == 10
    assert Truth(DATA.base, DATA.queries, 10, COSINE).recall([nearest]) >= 0.9
    assert all(row % 2 == 0 for row in filtered)
    assert (
        Truth(DATA.base[::2], DATA.queries, 10, COSINE).recall([[row // 2 for row in filtered]])
        >= 0.9
    )
    plain, second = (plan for plan in cluster.log().split("Query Text:") if "<=>" in plan)
    assert "Nearest Rows" in plain
    assert "Nearest Rows" in second
    assert "Vector Search" in second
    assert ("Distance Limit" in second) == has_threshold


@pytest.mark.parametrize("section", ["psycopg", "SQLAlchemy"])
def test_pgvectors_own_package(cluster, monkeypatch, section):
    (recipe,) = recipes(section)
    check_answers(cluster, *follow(recipe, cluster, monkeypatch), True)


def test_django_migrates_and_searches(cluster, monkeypatch, tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").touch()
    (tmp_path / "shop/models.py").write_text(*recipes("Django"))
    monkeypatch.syspath_prepend(tmp_path)
    database = {"ENGINE": "django.db.backends.postgresql", "HOST": str(cluster.directory)}
    settings.configure(
        DATABASES={"default": database | {"NAME": "postgres", "USER": "postgres"}},
        INSTALLED_APPS=["django.contrib.postgres", "shop"],
        DEFAULT_AUTO_FIELD="django.db.models.AutoField",
    )
    django.setup()
    call_command("makemigrations", "shop")
    call_command("migrate", skip_checks=False)
    from shop.models import Item, search, search_filtered

    Item.objects.bulk_create(
        Item(id=at + 1, embedding=row, metadata=METADATA[at]) for at, row in enumerate(DATA.base)
    )
    found = [[item.id - 1 for item in each(QUERY)] for each in (search, search_filtered)]
    connection.close()
    check_answers(cluster, *found, True)


@pytest.mark.parametrize("recipe", recipes("LangChain"), ids=["PGVectorStore", "PGVector"])
def test_langchain(cluster, monkeypatch, recipe):
    texts = [str(at) for at in range(len(DATA.base))]
    given = {
        "embeddings": RowEmbeddings(),
        "texts": texts,
        "metadatas": METADATA,
        "question": "any",
    }
    found = follow(recipe, cluster, monkeypatch, **given)
    check_answers(cluster, *([int(row.page_content) for row in each] for each in found), False)


def test_llamaindex(cluster, monkeypatch):
    nodes = [
        TextNode(text=str(at), embedding=row.tolist(), metadata=METADATA[at])
        for at, row in enumerate(DATA.base)
    ]
    found = follow(*recipes("LlamaIndex"), cluster, monkeypatch, nodes=nodes)
    check_answers(cluster, *([int(node.text) for node in each] for each in found), False)
