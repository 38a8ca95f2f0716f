"""Sparse rows, each with several kinds of query: BM25 weights of real text, and generated ones."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from bench.text import read_pieces, read_sentences
from harness.datasets import DataError
from harness.host import CORES
from harness.sparse import Sparse, concatenate, learnt
from harness.vectors import Ids

K1, B = 1.2, 0.75
MOST_KEYWORDS = 4
MOST_LETTERS = 2000  # of a sentence, so that it stays within the 1,000 terms that HNSW takes
RUN_WORDS, LEAST_RUNS, MOST_RUNS = 50, 2, 8
ROW_TERMS, QUERY_TERMS = 120, 40
CHUNK_ROWS = 10_000


@dataclass
class SparseData:
    base: Sparse
    queries: dict[str, Sparse]


def _words(texts: list[str], vocabulary: dict[str, int]) -> tuple[Ids, Ids]:
    """Each word's text, and its number in the vocabulary, which grows."""
    split = [re.findall(r"[a-z0-9]+", text.lower()) for text in texts]
    numbers = [vocabulary.setdefault(word, len(vocabulary)) for words in split for word in words]
    return np.repeat(np.arange(len(texts)), [*map(len, split)]), np.array(numbers)


def _sentences(count: int, rng: np.random.Generator) -> Sparse:
    """How often each of so many sentences has each word."""
    sentences = [each for each in read_sentences() if len(each) <= MOST_LETTERS]
    vocabulary: dict[str, int] = {}
    if count > len(sentences):
        raise DataError(f"The text has {len(sentences):,} sentences. Ask for fewer.")
    chosen = [sentences[at] for at in rng.permutation(len(sentences))[:count]]
    rows, words = _words(chosen, vocabulary)
    return Sparse.of_sums(len(vocabulary), count, rows, words, np.ones(len(rows)))


def _passages(count: int, rng: np.random.Generator) -> Sparse:
    """The same for passages, which join runs of words from anywhere in the text."""
    vocabulary: dict[str, int] = {}
    text = _words(read_pieces(), vocabulary)[1]

    def chunk(size: int, seed: int) -> Sparse:
        own = np.random.default_rng(seed)
        runs = own.integers(LEAST_RUNS, MOST_RUNS + 1, size)
        firsts = own.integers(len(text) - RUN_WORDS, size=(runs.sum(), 1))
        words = text[firsts + np.arange(RUN_WORDS)].ravel()
        rows = np.repeat(np.arange(size), runs * RUN_WORDS)
        return Sparse.of_sums(len(vocabulary), size, rows, words, np.ones(len(rows)))

    sizes = _chunk_sizes(count)
    with ThreadPoolExecutor(CORES) as pool:
        return concatenate([*pool.map(chunk, sizes, rng.integers(2**62, size=len(sizes)))])


def _chunk_sizes(count: int) -> list[int]:
    return [min(CHUNK_ROWS, count - first) for first in range(0, count, CHUNK_ROWS)]


def _some_words(texts: Sparse, least: int, most: int, rng: np.random.Generator) -> Sparse:
    """A few of each text's distinct words, common or rare alike."""
    chosen = [
        rng.permutation(texts.part(row, row + 1).terms)[: rng.integers(least, most + 1)]
        for row in range(len(texts))
    ]
    rows = np.repeat(np.arange(len(texts)), [*map(len, chosen)])
    return Sparse.of_sums(texts.dims, len(texts), rows, np.concatenate(chosen), np.ones(len(rows)))


def bm25(kind: str, rows: int, queries: int, seed: int, idf_in_rows: bool) -> SparseData:
    """The inner product of a query and a row is the row's BM25 score, wherever the IDF is."""
    rng = np.random.default_rng(seed)
    counts = (_sentences if kind == "sentences" else _passages)(rows + queries, rng)
    base, held = counts.part(0, rows), counts.part(rows, rows + queries)
    having = np.bincount(base.terms, minlength=base.dims)
    idf = np.log1p((rows - having + 0.5) / (having + 0.5)).astype(np.float32)
    owners = base.owners()
    lengths = np.bincount(owners, base.weights, rows)
    damping = (K1 * (1 - B + B * lengths / lengths.mean())).astype(np.float32)
    base.weights = base.weights * (K1 + 1) / (base.weights + damping[owners])
    asked = {"keywords": _some_words(held, 1, MOST_KEYWORDS, rng)}
    if kind == "passages":
        asked["questions"] = _some_words(held, 8, 24, rng)
    asked[kind] = replace(held, weights=np.ones_like(held.weights))
    for vectors in [base] if idf_in_rows else asked.values():
        vectors.weights = vectors.weights * idf[vectors.terms]
    return SparseData(base, asked)


def generated(rows: int, queries: int, seed: int) -> SparseData:
    sizes = _chunk_sizes(rows)
    seeds = np.random.default_rng(seed).integers(2**62, size=len(sizes))
    with ThreadPoolExecutor(CORES) as pool:
        parts = pool.map(lambda size, own: learnt(size, ROW_TERMS, rows, own), sizes, seeds)
        return SparseData(
            concatenate([*parts]), {"queries": learnt(queries, QUERY_TERMS, rows, seed)}
        )
