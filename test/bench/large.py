"""Loading a table of embed that is too large to keep, with PyTorch making its rows on the GPU."""

import mmap
import multiprocessing
from collections import deque
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness import Cluster, Session, Vectors
from harness.datasets import DataError, embed_model
from harness.host import CORES
from harness.vectors import Ids

K = 10
CHUNK_VALUES = 1 << 24
CHUNK_ROWS = 1 << 17
TOAST_BYTES, TOAST_STREAMS = 2000, 8  # more streams only wait for each other in TOAST's index


@dataclass
class Loaded:
    queries: Vectors
    truth: Ids  # the ids of the K nearest rows, for the first queries

    def share_found(self, number: int, answer: Any) -> float:
        return len(set(answer) & set(self.truth[number].tolist())) / K


class _Maker:
    def __init__(self, dims: int, seed: int, column_type: str) -> None:
        try:
            import torch
        except ImportError as error:
            raise DataError("This measurement needs PyTorch.") from error
        self.torch = torch
        self.is_half = column_type == "halfvec"
        torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
        torch.manual_seed(seed)
        arrays = vars(embed_model(dims, seed)).items()
        self.model = {name: torch.tensor(value, dtype=torch.float32) for name, value in arrays}

    def rows(self, count: int) -> Any:
        torch, model = self.torch, self.model
        centres = model["centres"][torch.multinomial(model["popularity"], count, True)]
        point = (centres + torch.randn_like(centres)) * model["spectrum"]
        rows = torch.tanh(point @ model["first"]) @ model["second"] + model["offset"]
        rows = torch.nn.functional.normalize(rows + torch.randn_like(rows) * model["noise"])
        return rows.half().float() if self.is_half else rows

    def keep_nearest(self, best: Any, queries: Any, rows: Any, first: int) -> Any:
        """Add some rows to each query's best (scores, ids) so far."""
        top = (2 * queries @ rows.T - (rows * rows).sum(1)).topk(min(K, len(rows)))
        if best is None:
            return top.values, top.indices
        scores, places = self.torch.cat([best[0], top.values], 1).topk(K)
        return scores, self.torch.cat([best[1], top.indices + first], 1).gather(1, places)


# Chunks on their way to the server, in memory that the loading processes inherit.
_slots: list[NDArray[Any]] = []


def _copy(parameters: dict[str, str], slot: int, count: int, first: int, column_type: str) -> None:
    with Session(**parameters) as db:
        db.copy("items", _slots[slot][:count], first, column_type)


def _open_streams(step: int, dims: int, column_type: str) -> ProcessPoolExecutor:
    """Threads would take turns, since psycopg keeps the interpreter's lock while it sends."""
    element = np.dtype(np.float16 if column_type == "halfvec" else np.float32)
    streams = min(CORES, TOAST_STREAMS) if dims * element.itemsize > TOAST_BYTES else CORES
    memory = mmap.mmap(-1, (streams + 2) * step * dims * element.itemsize)
    _slots[:] = np.frombuffer(memory, element).reshape(-1, step, dims)
    pool = ProcessPoolExecutor(streams, multiprocessing.get_context("fork"))
    pool.submit(int).result()
    return pool


def _make_logged(db: Session) -> None:
    """Logging the load, and its hint bits, would take most of the run. The index is logged."""
    db.sql(f"SET max_parallel_workers_per_gather = {CORES}; SELECT count(*) FROM items")
    db.sql("UPDATE pg_class SET relpersistence = 'p' WHERE relpersistence = 'u'")
    db.sql("ANALYZE items (id)")


def load(
    cluster: Cluster, shape: tuple[int, int], column_type: str, seed: int, asked: tuple[int, int]
) -> Loaded:
    """Make the table items. `asked` is the number of queries, and of those with true answers."""
    count, dims = shape
    print(f"Loading {count:,} rows of {dims} dimensions")
    step = min(CHUNK_VALUES // dims, CHUNK_ROWS)
    with _open_streams(step, dims, column_type) as pool, cluster.connect() as db:
        maker = _Maker(dims, seed, column_type)
        queries, best = maker.rows(asked[0]), None
        db.sql(f"CREATE UNLOGGED TABLE items (id int, v {column_type}({dims}))")
        db.sql(f"ALTER TABLE items SET (parallel_workers = {CORES - 1})")
        waiting: deque[Future[None]] = deque()
        for first in range(0, count, step):
            rows, slot = maker.rows(min(step, count - first)), first // step % len(_slots)
            best = maker.keep_nearest(best, queries[: asked[1]], rows, first)
            if len(waiting) == len(_slots):
                waiting.popleft().result()
            maker.torch.from_numpy(_slots[slot])[: len(rows)].copy_(rows)
            waiting.append(
                pool.submit(_copy, cluster.parameters(), slot, len(rows), first, column_type)
            )
        for each in waiting:
            each.result()
        _make_logged(db)
    assert best is not None
    loaded = Loaded(queries.cpu().numpy(), best[1].cpu().numpy().astype(np.int64))
    _slots.clear()
    maker.torch.cuda.empty_cache()
    return loaded
