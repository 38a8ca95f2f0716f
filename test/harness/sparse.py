"""Sparse vectors: as pgvector's values, generated like a learnt model's, and exact answers."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from harness.exact import COSINE, INNER_PRODUCT, TIE, Distances, Metric
from harness.vectors import COPY_END, COPY_START, Ids

L1 = Metric("l1", "<+>")
COPY_CHUNK_ROWS = 2000

VOCABULARY = 30_522  # as SPLADE's
ROWS_PER_TOPIC, TOPIC_TERMS, TOPICS_PER_ROW = 200, 400, 3
GENERAL_SHARE = 0.25


@dataclass
class Sparse:
    """Vectors in compressed rows: those of row i lie from starts[i] on, with rising terms."""

    dims: int
    starts: Ids
    terms: NDArray[np.int32]
    weights: NDArray[np.float32]

    @staticmethod
    def of_sums(dims: int, count: int, rows: Ids, terms: Ids, weights: ArrayLike) -> "Sparse":
        """The weights of a term that a row repeats are added."""
        keys = rows * dims + terms
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        firsts = np.flatnonzero(np.diff(keys, prepend=-1))
        sums = np.add.reduceat(np.asarray(weights, np.float32)[order], firsts)
        starts = np.searchsorted(keys[firsts], np.arange(count + 1) * dims)
        return Sparse(dims, starts, (keys[firsts] % dims).astype(np.int32), sums)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def part(self, first: int, end: int) -> "Sparse":
        starts = self.starts[first : end + 1]
        own = slice(starts[0], starts[-1])
        return Sparse(self.dims, starts - starts[0], self.terms[own], self.weights[own])

    def owners(self) -> Ids:
        """The row of each term."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def literal(self, row: int) -> str:
        own = self.part(row, row + 1)
        pairs = ",".join(f"{t + 1}:{w!s}" for t, w in zip(own.terms, own.weights, strict=True))
        return f"'{{{pairs}}}/{self.dims}'"

    def binary(self, row: int) -> bytes:
        own = slice(self.starts[row], self.starts[row + 1])
        terms, weights = self.terms[own].astype(">i4"), self.weights[own].astype(">f4")
        return struct.pack(">iii", self.dims, len(terms), 0) + terms.tobytes() + weights.tobytes()

    def copy_stream(self, first_id: int = 0) -> Iterator[bytes]:
        """Rows (id int, v) in the binary format of COPY."""
        yield COPY_START
        for first in range(0, len(self), COPY_CHUNK_ROWS):
            values = map(self.binary, range(first, min(first + COPY_CHUNK_ROWS, len(self))))
            yield b"".join(
                struct.pack(">hiii", 2, 4, row, len(value)) + value
                for row, value in enumerate(values, first_id + first)
            )
        yield COPY_END


def concatenate(parts: Sequence[Sparse]) -> Sparse:
    starts = np.cumsum(np.concatenate([[0], *(np.diff(part.starts) for part in parts)]))
    terms, weights = zip(*((part.terms, part.weights) for part in parts), strict=True)
    return Sparse(parts[0].dims, starts, np.concatenate(terms), np.concatenate(weights))


def learnt(count: int, terms: int, table_rows: int, seed: int = 1) -> Sparse:
    """Vectors of about so many terms, like SPLADE's, on the topics of a table of so many rows.

    A topic has terms of falling importance. A vector mixes a few topics, of which the first leads,
    with light terms that are common everywhere.
    """

    def zipf(rng: np.random.Generator, size: int, shape: tuple[int, ...], start: int) -> Ids:
        return (start * (1 + size / start) ** rng.random(shape)).astype(np.int64) - start

    topics = max(table_rows // ROWS_PER_TOPIC, 10)
    topic_terms = zipf(np.random.default_rng(0), VOCABULARY, (topics, TOPIC_TERMS), 300)
    rng = np.random.default_rng([seed, terms])
    rows = np.repeat(np.arange(count), rng.gamma(10, 0.125 * terms, count).astype(int) + 1)
    mixed = np.minimum(rng.geometric(0.6, len(rows)), TOPICS_PER_ROW) - 1
    ranks = zipf(rng, TOPIC_TERMS, rows.shape, 8)
    drawn = topic_terms[rng.integers(topics, size=(count, TOPICS_PER_ROW))[rows, mixed], ranks]
    is_general = rng.random(len(rows)) < GENERAL_SHARE
    drawn[is_general] = zipf(rng, VOCABULARY, (int(is_general.sum()),), 20)
    weights = rng.gamma(2, np.where(is_general, 0.4, 0.8)) + 0.01
    vectors = Sparse.of_sums(VOCABULARY, count, rows, drawn, weights)
    vectors.weights = np.log1p(vectors.weights)
    return vectors


class SparseTruth:
    """Judges answers by their distances, which is fair to ties. No weight may be negative."""

    def __init__(self, base: Sparse, metric: Metric, k: int = 10) -> None:
        self.metric, self.k = metric, k
        order, owners = np.argsort(base.terms, kind="stable"), base.owners()
        self._terms, self._rows, self._weights = (
            base.terms[order],
            owners[order],
            base.weights[order],
        )
        self._sizes = np.bincount(owners, self._size_of(base.weights), len(base))

    def _size_of(self, weights: NDArray[np.float32]) -> Distances:
        return weights.astype(np.float64) ** (1 if self.metric == L1 else 2)

    def distances(self, query: Sparse) -> Distances:
        scores = np.zeros(len(self._sizes))
        combine = np.minimum if self.metric == L1 else np.multiply
        for term, weight in zip(query.terms, query.weights, strict=True):
            own = slice(self._terms.searchsorted(term), self._terms.searchsorted(term, "right"))
            scores[self._rows[own]] += combine(self._weights[own], np.float64(weight))
        size = self._size_of(query.weights).sum()
        if self.metric == INNER_PRODUCT:
            return -scores
        if self.metric == COSINE:
            return np.asarray(1 - scores / np.sqrt(size * self._sizes))
        return np.asarray(abs(size + self._sizes - 2 * scores) ** (1 if self.metric == L1 else 0.5))

    def near_rows(self, queries: Sparse) -> list[NDArray[np.uint8]]:
        """For each query, a bitmap of the rows that are no farther than its k-th nearest."""
        bitmaps = []
        for number in range(len(queries)):
            distances = self.distances(queries.part(number, number + 1))
            bound = np.partition(distances, self.k - 1)[self.k - 1]
            bitmaps.append(np.packbits(distances <= bound + TIE * abs(bound), bitorder="little"))
        return bitmaps

    def recall(self, near: Sequence[NDArray[np.uint8]], answers: Sequence[Sequence[int]]) -> float:
        pairs = zip(near, answers, strict=True)
        hits = sum(int(bits[row // 8]) >> row % 8 & 1 for bits, rows in pairs for row in set(rows))
        return hits / (self.k * len(near))
