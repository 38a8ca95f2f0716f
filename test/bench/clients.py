"""Timing a prepared statement, from one client or from several processes."""

import multiprocessing
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from itertools import cycle, pairwise

from harness import Metric, Session, binary
from harness.cluster import Settings
from harness.exact import Truth

WARM_UP_QUERIES = 100
WARM_UP_SECONDS = 1
CROWD_SECONDS = 4


@dataclass(frozen=True)
class Client:
    """How to connect, and the statement to run with one binary parameter."""

    parameters: dict[str, str]
    statement: str
    settings: Settings = field(default_factory=dict)

    def connect(self) -> Session:
        db = Session(**self.parameters)
        for name, value in self.settings.items():
            db.set(name, value)
        db.prepare("timed", self.statement)
        return db


def search_statement(metric: Metric, limit: int) -> str:
    return f"SELECT id FROM items ORDER BY v {metric.operator} $1::vector LIMIT {limit}"


def recall_and_seconds(client: Client, truth: Truth) -> tuple[float, list[float]]:
    """Run each query once. Returns recall, and the time that each took."""
    values = [binary(query) for query in truth.queries]
    with client.connect() as db:
        db.prepare("plan", f"EXPLAIN {client.statement}")
        if not any("Order By:" in line for (line,) in db.execute("plan", values[0])):
            raise SystemExit(
                "The planner did not choose the index, so there is nothing to measure."
            )
        for value in values[-WARM_UP_QUERIES:]:
            db.execute("timed", value)
        answers, ends = [], [time.perf_counter()]
        for value in values:
            answers.append(db.execute("timed", value))
            ends.append(time.perf_counter())
    recall = truth.recall([[row[0] for row in rows] for rows in answers])
    return recall, [end - start for start, end in pairwise(ends)]


def recall_and_rate(client: Client, truth: Truth) -> tuple[float, float]:
    """The same, with queries a second."""
    recall, seconds = recall_and_seconds(client, truth)
    return recall, len(seconds) / sum(seconds)


def _repeat(client: Client, values: Sequence[bytes], begin: float) -> int:
    """Count the statements that end in the timed span. Those before it warm the connection."""
    done = 0
    with client.connect() as db:
        for value in cycle(values):
            db.execute("timed", value)
            if (now := time.monotonic()) > begin + CROWD_SECONDS:
                break
            done += now > begin
    return done


def _once_each(client: Client, values: Sequence[bytes], begin: float) -> float:
    """Start at begin, and return the seconds from then to the end."""
    with client.connect() as db:
        time.sleep(max(0, begin - time.monotonic()))
        for value in values:
            db.execute("timed", value)
        return time.monotonic() - begin


def _pool(processes: int) -> tuple[ProcessPoolExecutor, float]:
    """Running processes, and the time at which all of them will be ready."""
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"))
    pool.submit(int).result()
    return pool, time.monotonic() + WARM_UP_SECONDS


def repeated_rate(client: Client, values: Sequence[bytes], processes: int) -> float:
    """Statements a second in all, with each process going round the values from its own place."""
    starts = [number * len(values) // processes for number in range(processes)]
    pool, begin = _pool(processes)
    with pool:
        jobs = [pool.submit(_repeat, client, [*values[at:], *values[:at]], begin) for at in starts]
        return sum(job.result() for job in jobs) / CROWD_SECONDS


def shared_rate(client: Client, values: Sequence[bytes], processes: int = 1) -> float:
    """Statements a second in all, with the values shared out and each used once."""
    pool, begin = _pool(processes)
    with pool:
        jobs = [
            pool.submit(_once_each, client, values[at::processes], begin) for at in range(processes)
        ]
        return len(values) / max(job.result() for job in jobs)
