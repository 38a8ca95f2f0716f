"""Exact answers, and recall against them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness.vectors import Vectors

Distances = NDArray[np.float64]

BLOCK_VALUES = 1 << 23
SHORTLIST_MARGIN = 32
TIE = 1e-5  # pgvector sums in float, so it cannot order distances that are closer than this


@dataclass(frozen=True)
class Metric:
    name: str
    operator: str

    @property
    def opclass(self) -> str:
        return f"vector_{self.name}_ops"

    def __str__(self) -> str:
        return self.name


L2 = Metric("l2", "<->")
COSINE = Metric("cosine", "<=>")
INNER_PRODUCT = Metric("ip", "<#>")
METRICS = (L2, COSINE, INNER_PRODUCT)


def _unit(vectors: Distances) -> Distances:
    with np.errstate(invalid="ignore"):
        return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def distances(rows: Vectors, query: Vectors, metric: Metric) -> Distances:
    """The operator's value from the query to each row, in double precision."""
    wide, point = rows.astype(np.float64), query.astype(np.float64)
    if metric == L2:
        return np.asarray(np.linalg.norm(wide - point, axis=1))
    return 1 - _unit(wide) @ _unit(point) if metric == COSINE else -(wide @ point)


def _scores(block: Vectors, queries: Vectors, metric: Metric) -> Distances:
    """[queries][rows], in the order of the distances, by one matrix product."""
    rows, points = block.astype(np.float64), queries.astype(np.float64)
    if metric == L2:
        return np.asarray(np.einsum("ij,ij->i", rows, rows) - (2 * points) @ rows.T)
    return -points @ (_unit(rows) if metric == COSINE else rows).T


def kth_distances(base: Vectors, queries: Vectors, k: int, metric: Metric = L2) -> Distances:
    """Each query's distance to its k-th nearest row."""
    keep = min(len(base), k + SHORTLIST_MARGIN)
    step = max(keep, BLOCK_VALUES // max(base.shape[1], len(queries)))
    ids = np.empty((len(queries), 0), np.int64)
    scores = np.empty((len(queries), 0))
    for start in range(0, len(base), step):
        block = _scores(base[start : start + step], queries, metric)
        numbers = np.arange(start, start + block.shape[1])
        if start > 0:  # few rows of a later block are of use to any query
            useful = ~(block >= scores.max(axis=1, keepdims=True)).all(axis=0)
            block, numbers = block[:, useful], numbers[useful]
        scores = np.hstack([scores, block])
        ids = np.hstack([ids, np.broadcast_to(numbers, block.shape)])
        best = np.argpartition(scores, keep - 1, axis=1)[:, :keep]
        ids, scores = np.take_along_axis(ids, best, 1), np.take_along_axis(scores, best, 1)
    pairs = zip(ids, queries, strict=True)
    return np.array([np.sort(distances(base[own], query, metric))[k - 1] for own, query in pairs])


@dataclass
class Truth:
    """Judges answers by their distances, which is fair to ties."""

    base: Vectors
    queries: Vectors
    k: int = 10
    metric: Metric = L2

    def __post_init__(self) -> None:
        self.k = min(self.k, len(self.base))
        bounds = kth_distances(self.base, self.queries, self.k, self.metric)
        self._bounds = bounds + TIE * np.abs(bounds) + (1e-7 if self.metric == COSINE else 0)

    def share_found(self, number: int, answer: Sequence[int]) -> float:
        """The share of the true k nearest in one query's answer, which lists places in base."""
        found = self.base[sorted(set(answer[: self.k]))]
        near = distances(found, self.queries[number], self.metric) <= self._bounds[number]
        return int(near.sum()) / self.k

    def recall(self, answers: Sequence[Sequence[int]]) -> float:
        """The mean of that share, given an answer to each query."""
        pairs = zip(range(len(self.queries)), answers, strict=True)
        hits = sum(round(self.k * self.share_found(*pair)) for pair in pairs)
        return hits / (self.k * len(self.queries))
