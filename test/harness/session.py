"""One connection to a server, through psycopg's binding of libpq.

The tests keep statements running in the background, which psycopg's cursors do only with threads,
and the benchmarks time queries so short that a cursor's own time would show.
"""

import select
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from psycopg import OperationalError, pq
from psycopg.conninfo import make_conninfo
from psycopg.pq.abc import PGresult

from harness.vectors import Vectors, copy_stream

T = TypeVar("T")
Row = tuple[Any, ...]

# By type OID. Any other type comes as text.
_READERS: dict[int, Callable[[bytes], Any]] = {
    16: lambda text: text == b"t",
    17: lambda text: bytes.fromhex(text[2:].decode()),
    **dict.fromkeys((20, 21, 23, 26), int),
    **dict.fromkeys((700, 701, 1700), float),
}
_FAILURES = (pq.ExecStatus.BAD_RESPONSE, pq.ExecStatus.FATAL_ERROR)
_MESSAGE_FIELDS = (
    pq.DiagnosticField.SEVERITY_NONLOCALIZED,
    pq.DiagnosticField.SQLSTATE,
    pq.DiagnosticField.MESSAGE_PRIMARY,
    pq.DiagnosticField.MESSAGE_DETAIL,
    pq.DiagnosticField.MESSAGE_HINT,
)
_ONE_BINARY = (pq.Format.BINARY.value,)


@dataclass(frozen=True)
class Message:
    """A notice from the server. A field that it lacks is empty."""

    severity: str
    sqlstate: str
    message: str
    detail: str = ""
    hint: str = ""

    def __str__(self) -> str:
        parts = {self.severity: self.message, "DETAIL": self.detail, "HINT": self.hint}
        return "\n".join(f"{label}: {text}" for label, text in parts.items() if text)


class SqlError(Exception):
    """A failed statement. A lost or refused connection has the SQLSTATE 08006."""

    def __init__(self, report: Message) -> None:
        super().__init__(report)
        self.sqlstate, self.message = report.sqlstate, report.message
        self.detail, self.hint = report.detail, report.hint


def _message(result: PGresult) -> Message:
    fields = (result.error_field(code) or b"" for code in _MESSAGE_FIELDS)
    return Message(*(field.decode(errors="replace") for field in fields))


def _values(result: PGresult, column: int) -> list[Any]:
    read = _READERS.get(result.ftype(column), bytes.decode)
    texts = [result.get_value(row, column) for row in range(result.ntuples)]
    return [None if text is None else read(text) for text in texts]


class Session:
    """Rows are tuples, in which booleans, numbers and bytea have their Python types."""

    def __init__(self, **parameters: str) -> None:
        self.notices: list[Message] = []
        self._conn = pq.PGconn.connect(make_conninfo("", **parameters).encode())
        if self._conn.status != pq.ConnStatus.OK:
            error = self._lost()
            self.close()
            raise error
        self.pid = self._conn.backend_pid
        self._conn.notice_handler = lambda result: self.notices.append(_message(result))

    def sql(self, text: str) -> list[Row]:
        """Run statements, and return the rows of the last."""
        return self._rows(self._call(self._conn.exec_, text.encode()))

    def one(self, text: str) -> Any:
        """The value of a query of one row and one column."""
        ((value,),) = self.sql(text)
        return value

    def column(self, text: str) -> list[Any]:
        return [row[0] for row in self.sql(text)]

    def error(self, text: str) -> SqlError:
        """The error of a statement that must fail."""
        try:
            self.sql(text)
        except SqlError as error:
            return error
        raise AssertionError(f"no error from: {text}")

    def set(self, name: str, value: object) -> None:
        quoted = str(value).replace("'", "''")
        self.sql(f"SET {name} = '{quoted}'")

    def prepare(self, name: str, text: str) -> None:
        self._check(self._call(self._conn.prepare, name.encode(), text.encode()))

    def execute(self, name: str, value: bytes) -> list[Row]:
        """Run a prepared statement that takes one binary parameter."""
        return self._rows(self._execute(name, value))

    def count(self, name: str, value: bytes) -> int:
        """The same, but only count its rows, which spares the time of converting them."""
        return self._check(self._execute(name, value)).ntuples

    def copy(
        self, table: str, vectors: Vectors, first_id: int = 0, column_type: str = "vector"
    ) -> None:
        """Load rows (id, v), with ids counting up from first_id."""
        self.copy_binary(table, copy_stream(vectors, first_id, column_type))

    def copy_binary(self, table: str, stream: Iterable[bytes]) -> None:
        self.sql(f"COPY {table} (id, v) FROM STDIN (FORMAT binary)")
        with suppress(OperationalError):  # finish() raises the server's own error
            for data in stream:
                self._conn.put_copy_data(data)
            self._conn.put_copy_end()
        self.finish()

    def start(self, text: str) -> None:
        """Run a statement in the background, until finish() takes its result."""
        self._call(self._conn.send_query, text.encode())

    def running(self) -> bool:
        """Whether the statement in the background has yet to answer."""
        try:
            self._conn.consume_input()
        except OperationalError:
            return False
        return bool(self._conn.is_busy())

    def wait(self, timeout: float | None) -> bool:
        """Wait for the statement in the background to answer; false if the time runs out."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while self.running():
            left = None if deadline is None else max(0, deadline - time.monotonic())
            if not select.select([self._conn.socket], [], [], left)[0]:
                return False
        return True

    def finish(self, timeout: float | None = None) -> list[Row]:
        """Wait for the statement in the background, and return its rows or raise its error."""
        results: list[PGresult] = []
        while self.wait(timeout):
            if result := self._conn.get_result():
                results.append(result)
            elif results:
                return [self._rows(each) for each in results][-1]
            else:
                raise self._lost()
        raise TimeoutError(f"the statement ran for more than {timeout} s")

    def cancel(self) -> None:
        self._conn.get_cancel().cancel()

    def close(self) -> None:
        self._conn.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _execute(self, name: str, value: bytes) -> PGresult:
        return self._call(self._conn.exec_prepared, name.encode(), (value,), _ONE_BINARY)

    def _call(self, method: Callable[..., T], *arguments: object) -> T:
        try:
            return method(*arguments)
        except OperationalError:
            raise self._lost() from None

    def _lost(self) -> SqlError:
        text = self._conn.error_message.decode(errors="replace")
        return SqlError(Message("FATAL", "08006", text.strip()))

    def _check(self, result: PGresult) -> PGresult:
        if result.status in _FAILURES:
            report = _message(result)
            raise SqlError(report) if report.sqlstate else self._lost()
        return result

    def _rows(self, result: PGresult) -> list[Row]:
        columns = [_values(result, column) for column in range(self._check(result).nfields)]
        return list(zip(*columns, strict=True))
