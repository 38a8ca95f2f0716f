"""The installation's own libpq, through ctypes."""

import ctypes

# libssl and libcrypto must come from one release. If Python had loaded only its libcrypto, as
# hashlib does, libpq would bring in a libssl that does not match.
import ssl  # noqa: F401
from ctypes import c_char_p, c_int, c_void_p
from functools import cache
from typing import Any

from harness.host import pg_config

NoticeReceiver = ctypes.CFUNCTYPE(None, c_void_p, c_void_p)

CONNECTION_OK = 0
PGRES_BAD_RESPONSE = 5  # this status and those above it are failures

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "PQbackendPID": (c_int, c_void_p),
    "PQcancel": (c_int, c_void_p, c_char_p, c_int),
    "PQclear": (None, c_void_p),
    "PQconnectdbParams": (c_void_p, c_void_p, c_void_p, c_int),
    "PQconsumeInput": (c_int, c_void_p),
    "PQerrorMessage": (c_char_p, c_void_p),
    "PQexec": (c_void_p, c_void_p, c_char_p),
    "PQexecPrepared": (c_void_p, c_void_p, c_char_p, c_int, c_void_p, c_void_p, c_void_p, c_int),
    "PQfinish": (None, c_void_p),
    "PQfreeCancel": (None, c_void_p),
    "PQftype": (c_int, c_void_p, c_int),
    "PQgetCancel": (c_void_p, c_void_p),
    "PQgetResult": (c_void_p, c_void_p),
    "PQgetisnull": (c_int, c_void_p, c_int, c_int),
    "PQgetvalue": (c_char_p, c_void_p, c_int, c_int),
    "PQisBusy": (c_int, c_void_p),
    "PQnfields": (c_int, c_void_p),
    "PQntuples": (c_int, c_void_p),
    "PQprepare": (c_void_p, c_void_p, c_char_p, c_char_p, c_int, c_void_p),
    "PQputCopyData": (c_int, c_void_p, c_void_p, c_int),
    "PQputCopyEnd": (c_int, c_void_p, c_char_p),
    "PQresultErrorField": (c_char_p, c_void_p, c_int),
    "PQresultStatus": (c_int, c_void_p),
    "PQsendQuery": (c_int, c_void_p, c_char_p),
    "PQsetNoticeReceiver": (c_void_p, c_void_p, NoticeReceiver, c_void_p),
    "PQsocket": (c_int, c_void_p),
    "PQstatus": (c_int, c_void_p),
}


@cache
def load() -> ctypes.CDLL:
    library = ctypes.CDLL(str(pg_config("libdir") / "libpq.so.5"))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library
