"""The rerank service with no GPU, and with engines and sessions that fail."""

import os
import signal
import time
from pathlib import Path

import pytest
from sabotage import servers_python
from service import EMULATED, TOASTED_DIMS, check_devices_agree, indexed, normal, search, status

from harness import SqlError, literal, wait_until

QUERY = normal(1, TOASTED_DIMS, 1)[0]
DEEP_QUERY = f"SELECT id FROM items ORDER BY v <-> {literal(QUERY)} LIMIT 150"


def loaded(server):
    return indexed(server.connect(), normal(200, TOASTED_DIMS))


def failure(db):
    db.set("enable_seqscan", "off")
    with pytest.raises(SqlError) as caught:
        search(db, "gpu", QUERY)
    assert caught.value.message == "could not rerank on the GPU"
    assert caught.value.hint
    return caught.value


@pytest.fixture
def db(server):
    """A session whose index is resident."""
    session = loaded(server)
    session.sql("SELECT vamana_gpu_prewarm('items_v')")
    return session


def stat_fields(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def freeze_engine(db):
    pid = status(db).engine_pid
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: stat_fields(pid)[0] == "T", "the engine to stop")
    return pid


def waiting_session(server, db, rerank_device, timeout="5min"):
    """One that has sent a request to a frozen engine."""
    session = server.connect()
    session.set("vamana_gpu.rerank_device", rerank_device)
    session.set("vamana_gpu.service_timeout", timeout)
    session.set("enable_seqscan", "off")
    session.start(DEEP_QUERY)
    waits = f"SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = {session.pid}"
    wait_until(lambda: db.one(waits) or not session.running(), "a request")
    return session


def test_with_no_gpu_only_those_who_ask_for_one_hear_of_it(new_cluster):
    server = new_cluster(
        {"vamana_gpu.build_device": "cpu"}, environment={"CUDA_VISIBLE_DEVICES": ""}
    )
    db = loaded(server)
    assert len(search(db, "auto", QUERY)) == 100
    assert (status(db).state, status(db).starts) == ("stopped", 0)

    error = failure(db)
    assert error.sqlstate in ("55000", "0A000")
    assert 'set vamana_gpu.rerank_device to "cpu"' in error.hint
    assert db.error("SELECT vamana_gpu_prewarm('items_v')").detail == error.detail
    assert (status(db).state, status(db).reason) == ("unavailable", error.detail)
    assert len(search(db, "auto", QUERY)) == 100
    assert not any("vamana_gpu_engine" in command for command in server.processes().values())


def test_with_no_worker_to_spare_the_error_names_the_setting(new_cluster):
    db = loaded(new_cluster(EMULATED | {"max_worker_processes": 0}))
    assert "max_worker_processes" in failure(db).hint


@pytest.mark.parametrize("how", ["killed", "hung", "worker terminated", "stopped"])
def test_a_lost_engine_fails_gpu_but_not_auto_and_is_replaced(server, db, how):
    expected = search(db, "cpu", QUERY, k=150)
    engine = freeze_engine(db)
    patient = waiting_session(server, db, "auto")
    strict = waiting_session(server, db, "gpu", "200ms" if how == "hung" else "5min")
    if how == "killed":
        os.kill(engine, signal.SIGKILL)
    elif how == "worker terminated":
        os.kill(status(db).worker_pid, signal.SIGTERM)
    elif how == "stopped":
        db.sql("SELECT vamana_gpu_stop_service()")

    with pytest.raises(SqlError, match="could not rerank on the GPU"):
        strict.finish()
    assert [row for (row,) in patient.finish()] == expected
    assert not patient.notices
    strict.sql("RESET vamana_gpu.service_timeout")
    for session in (strict, db):
        check_devices_agree(session, QUERY)
    assert (status(db).starts, status(db).failures) == (2, 2)
    assert not Path(f"/proc/{engine}").exists()


def test_a_hung_engine_is_found_out_though_every_wait_is_cut_short(db):
    freeze_engine(db)
    db.sql("SET enable_seqscan = off; SET vamana_gpu.service_timeout = '1s'")

    def finishes():
        try:
            return db.sql(f"SET LOCAL statement_timeout = '300ms'; {DEEP_QUERY}")
        except SqlError:
            return None

    assert not finishes()
    assert len(wait_until(finishes, "a query to finish", timeout=30)) == 150
    assert status(db).reason == "The engine did not answer in time."


def test_an_engine_that_died_while_idle_is_replaced_unnoticed(db):
    os.kill(status(db).engine_pid, signal.SIGKILL)
    wait_until(lambda: status(db).state == "stopped", "the worker to notice")
    assert "signal 9" in status(db).reason
    assert status(db).resident_vectors == 0
    assert check_devices_agree(db, QUERY)[1] > 0
    assert status(db).failures == 0


def test_cancelled_and_terminated_sessions_disturb_no_other(server, db):
    expected = search(db, "cpu", QUERY, k=150)
    engine = freeze_engine(db)
    cancelled, terminated, other = (waiting_session(server, db, "gpu") for _ in range(3))
    cancelled.cancel()
    db.sql(f"SELECT pg_terminate_backend({terminated.pid}, 60000)")
    with pytest.raises(SqlError, match="canceling"):
        cancelled.finish()

    os.kill(engine, signal.SIGCONT)
    assert [row for (row,) in other.finish()] == expected
    check_devices_agree(cancelled, -QUERY)
    assert (status(db).engine_pid, status(db).failures) == (engine, 0)

    def request_buffers():
        return Path(f"/proc/{engine}/maps").read_text().count("memfd:vamana_gpu")

    wait_until(lambda: request_buffers() == 3, "the engine to let go of abandoned buffers")


def test_requests_that_wait_together_share_a_launch(server, db):
    engine = freeze_engine(db)
    sessions = [waiting_session(server, db, "gpu") for _ in range(4)]
    os.kill(engine, signal.SIGCONT)
    for session in sessions:
        session.finish()
    assert status(db).launches <= status(db).requests - 3


def test_an_idle_service_sleeps(db):
    check_devices_agree(db, QUERY)
    pids = status(db).engine_pid, status(db).worker_pid

    def activity():
        lines = [Path(f"/proc/{pid}/status").read_text().splitlines() for pid in pids]
        return [line for own in lines for line in own if "State:" in line or "ctxt_sw" in line]

    wait_until(lambda: all(stat_fields(pid)[0] == "S" for pid in pids), "the service to sleep")
    before = activity()
    time.sleep(0.3)
    assert activity() == before


@pytest.mark.parametrize("how", ["stop", "crash"])
def test_the_engine_ends_with_the_server(server, db, how):
    engine = status(db).engine_pid
    getattr(server, how)()

    def has_ended():
        try:
            return stat_fields(engine)[0] == "Z"
        except (FileNotFoundError, ProcessLookupError):
            return True

    wait_until(has_ended, "the engine to end")
    server.start()
    assert status(server.connect()).starts == 0


# Speaks the protocol as far as a request, and then runs {answer}.
FAKE_ENGINE = """#!{python}
import os, socket, struct, time
parent, listener = socket.socket(fileno=3), socket.socket(fileno=4)
version = parent.recv(1024)[:4]
def send(peer, kind, body):
    peer.send(version + struct.pack("I", kind) + body)
def reply(measured, missing):
    send(backend, 5, bytes(216) + struct.pack("II", measured, missing))
{start}
send(parent, 2, b"\\xff" * 72)
listener.setblocking(True)
backend, _ = listener.accept()
backend.recv(1024)
backend.recv(1024)
{answer}
time.sleep(600)
"""


@pytest.mark.parametrize(
    ("start", "answer", "detail"),
    [
        ("os._exit(3)", "", "exited with status 3"),
        ("time.sleep(600)", "", "did not start in time"),
        ("send(parent, 9, b'')", "", "type 9"),
        ("", "backend.send(b'nonsense')", "protocol version"),
        ("", "send(backend, 5, b'short')", "5 bytes"),
        ("", "reply(5000, 0)", "measured 5000"),
        ("", "reply(2, 0)", "a row twice"),
        ("", "send(backend, 0, b'\\xff' * 256)", "???"),
    ],
)
def test_an_engine_that_talks_nonsense_gives_an_error(new_cluster, start, answer, detail):
    server = new_cluster(EMULATED)
    db = loaded(server)
    engine = server.directory / "engine"
    engine.write_text(FAKE_ENGINE.format(python=servers_python(server), start=start, answer=answer))
    engine.chmod(0o755)
    db.set("vamana_gpu.engine_path", engine)
    db.set("vamana_gpu.service_timeout", "50ms" if "sleep" in start else "1min")
    assert detail in failure(db).detail

    db.sql("RESET ALL")
    check_devices_agree(db, QUERY)


def test_a_missing_engine_is_named(new_cluster):
    db = loaded(new_cluster(EMULATED))
    db.set("vamana_gpu.engine_path", "/no/such/engine")
    assert "/no/such/engine" in failure(db).detail


def test_sessions_that_race_with_restarts_get_right_rows_or_a_clean_error(new_cluster):
    server = new_cluster(EMULATED)
    db = loaded(server)
    expected = [(row,) for row in search(db, "cpu", QUERY, k=150)]
    sessions = [server.connect() for _ in range(4)]
    for session in sessions:
        session.sql("SET enable_seqscan = off; SET vamana_gpu.rerank_device = gpu")

    def outcome(session):
        try:
            return session.finish()
        except SqlError as error:
            return error.message

    for turn in range(30):
        for session in sessions:
            session.start(DEEP_QUERY)
        time.sleep(turn % 10 / 500)
        db.sql("SELECT vamana_gpu_stop_service()")
        for session in sessions:
            assert outcome(session) in (expected, "could not rerank on the GPU")
        assert sum("vamana_gpu_engine" in line for line in server.processes().values()) <= 1
    assert [session.sql(DEEP_QUERY) for session in sessions] == [expected] * 4
