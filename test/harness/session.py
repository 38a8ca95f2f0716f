"""One connection to a server."""

import ctypes
import select
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from harness import libpq
from harness.vectors import Vectors, copy_stream

Row = tuple[Any, ...]

# By type OID. Any other type comes as text.
_READERS: dict[int, Callable[[bytes], Any]] = {
    16: lambda text: text == b"t",
    17: lambda text: bytes.fromhex(text[2:].decode()),
    **dict.fromkeys((20, 21, 23, 26), int),
    **dict.fromkeys((700, 701, 1700), float),
}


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


class Session:
    """Rows are tuples, in which booleans, numbers and bytea have their Python types."""

    def __init__(self, **parameters: str) -> None:
        self.notices: list[Message] = []
        self._pq = libpq.load()
        strings = ctypes.c_char_p * (len(parameters) + 1)
        names, values = map(str.encode, parameters), map(str.encode, parameters.values())
        self._conn = self._pq.PQconnectdbParams(strings(*names), strings(*values), 0)
        if self._pq.PQstatus(self._conn) != libpq.CONNECTION_OK:
            error = self._failure(None)
            self.close()
            raise error
        self.pid: int = self._pq.PQbackendPID(self._conn)
        self._receiver = libpq.NoticeReceiver(
            lambda _, result: self.notices.append(self._message(result))
        )
        self._pq.PQsetNoticeReceiver(self._conn, self._receiver, None)

    def sql(self, text: str) -> list[Row]:
        """Run statements, and return the rows of the last."""
        return self._rows(self._pq.PQexec(self._conn, text.encode()))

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
        self._rows(self._pq.PQprepare(self._conn, name.encode(), text.encode(), 0, None))

    def execute(self, name: str, value: bytes) -> list[Row]:
        """Run a prepared statement that takes one binary parameter."""
        return self._rows(self._execute(name, value))

    def count(self, name: str, value: bytes) -> int:
        """The same, but only count its rows, which spares the time of converting them."""
        result = self._execute(name, value)
        if self._pq.PQresultStatus(result) >= libpq.PGRES_BAD_RESPONSE:
            self._rows(result)
        rows: int = self._pq.PQntuples(result)
        self._pq.PQclear(result)
        return rows

    def copy(
        self, table: str, vectors: Vectors, first_id: int = 0, column_type: str = "vector"
    ) -> None:
        """Load rows (id, v), with ids counting up from first_id."""
        self.sql(f"COPY {table} (id, v) FROM STDIN (FORMAT binary)")
        for data in copy_stream(vectors, first_id, column_type):
            self._pq.PQputCopyData(self._conn, data, len(data))
        self._pq.PQputCopyEnd(self._conn, None)
        self.finish()

    def start(self, text: str) -> None:
        """Run a statement in the background, until finish() takes its result."""
        if not self._pq.PQsendQuery(self._conn, text.encode()):
            raise self._failure(None)

    def running(self) -> bool:
        """Whether the statement in the background has yet to answer."""
        return bool(self._pq.PQconsumeInput(self._conn) and self._pq.PQisBusy(self._conn))

    def wait(self, timeout: float | None) -> bool:
        """Wait for the statement in the background to answer; false if the time runs out."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while self.running():
            left = None if deadline is None else max(0, deadline - time.monotonic())
            if not select.select([self._pq.PQsocket(self._conn)], [], [], left)[0]:
                return False
        return True

    def finish(self, timeout: float | None = None) -> list[Row]:
        """Wait for the statement in the background, and return its rows or raise its error."""
        results: list[int | None] = []
        while self.wait(timeout):
            if not (result := self._pq.PQgetResult(self._conn)):
                return [self._rows(each) for each in results or [None]][-1]
            results.append(result)
        raise TimeoutError(f"the statement ran for more than {timeout} s")

    def cancel(self) -> None:
        request = self._pq.PQgetCancel(self._conn)
        self._pq.PQcancel(request, ctypes.create_string_buffer(256), 256)
        self._pq.PQfreeCancel(request)

    def close(self) -> None:
        self._pq.PQfinish(self._conn)
        self._conn = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _execute(self, name: str, value: bytes) -> int | None:
        parameter = ctypes.c_char_p(value), ctypes.c_int(len(value)), ctypes.c_int(1)
        pointers = map(ctypes.byref, parameter)
        result: int | None = self._pq.PQexecPrepared(self._conn, name.encode(), 1, *pointers, 0)
        return result

    def _message(self, result: int | None) -> Message:
        fields = (self._pq.PQresultErrorField(result, code) or b"" for code in b"VCMDH")
        return Message(*(field.decode(errors="replace") for field in fields))

    def _failure(self, result: int | None) -> SqlError:
        report = self._message(result)
        if not report.sqlstate:
            text = self._pq.PQerrorMessage(self._conn).decode(errors="replace")
            report = Message("FATAL", "08006", text.strip())
        return SqlError(report)

    def _rows(self, result: int | None) -> list[Row]:
        pq = self._pq
        try:
            if pq.PQresultStatus(result) >= libpq.PGRES_BAD_RESPONSE:
                raise self._failure(result)
            columns = [self._values(result, column) for column in range(pq.PQnfields(result))]
            return list(zip(*columns, strict=True))
        finally:
            pq.PQclear(result)

    def _values(self, result: int | None, column: int) -> list[Any]:
        pq = self._pq
        read = _READERS.get(pq.PQftype(result, column), bytes.decode)
        texts = [pq.PQgetvalue(result, row, column) for row in range(pq.PQntuples(result))]
        return [
            read(text) if text or not pq.PQgetisnull(result, row, column) else None
            for row, text in enumerate(texts)
        ]
