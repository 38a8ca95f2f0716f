"""Stands in for vamana_gpu_engine, and makes one thing go wrong. sabotage.py sets it up.

The process becomes the real engine, so that the server signals, watches and reaps what it would
without us. A child of it relays the messages of the leader's connection, until the one that the
rule names. The rule serves so many times: after that, a new attempt gets a sound engine.
"""

import contextlib
import json
import mmap
import os
import random
import resource
import select
import signal
import socket
import struct
import sys
from pathlib import Path

# As in src/wire/message.h and src/wire/build.h.
TYPES = [
    "fault",
    "open",
    "run",
    "attach",
    "rows",
    "centres",
    "nodes",
    "opened",
    "progress",
    "built",
    "done",
    "sample",
    "wanted",
    "points",
]
PARENT_SOCKET, SCRATCH, LISTENER = 3, 4, 5
HEADER = 8
SLOT_BYTES = 2 << 20

FOLDER = Path(__file__).parent


def mutated(packet, rng):
    """The packets that take this one's place."""
    data = bytearray(packet)
    word = rng.randrange(len(data) // 4) * 4
    match rng.randrange(7):
        case 0:
            return [data[: rng.randrange(1, len(data))]]
        case 1:
            return [data + rng.randbytes(rng.choice([1, 4, 2000]))]
        case 2:
            return [data, data]
        case 3:
            struct.pack_into("I", data, 4, rng.randrange(len(TYPES) + 1))
        case 4:
            struct.pack_into("I", data, word, rng.choice([0, 1, 0x7FC00000, 2**31, 2**32 - 1]))
        case 5:
            data[HEADER:] = rng.randbytes(len(data) - HEADER)
        case _:
            data[HEADER + rng.randrange(min(16, len(data) - HEADER))] ^= 1 << rng.randrange(8)
    return [data]


class Relay:
    def __init__(self, rule, server, engine, engine_pid):
        self.rule, self.server, self.engine, self.engine_pid = rule, server, engine, engine_pid
        self.ring = None
        self.asked = []  # the types of the batches that await their replies

    def name(self, packet):
        """The type of a request or reply, and for some replies what they are about."""
        kind = TYPES[struct.unpack_from("I", packet, 4)[0]]
        if kind in ("sample", "rows", "wanted", "points", "centres", "nodes"):
            self.asked.append(kind)
        elif kind == "done":
            return f"{self.asked.pop(0)} done"
        elif kind == "progress":
            return f"phase {struct.unpack_from('I', packet, HEADER)[0]}"
        return kind

    def run(self):
        while True:
            for source in select.select([self.server, self.engine], [], [])[0]:
                packet, fds, _, _ = socket.recv_fds(source, 4096, 1)
                if not packet:
                    return
                if fds:
                    self.ring = mmap.mmap(fds[0], 0)
                target = self.engine if source is self.server else self.server
                if self.name(packet) == self.rule["at"]:
                    self.rule["at"] = None
                    (FOLDER / "struck").touch()
                    getattr(self, self.rule["action"])(packet, target, *self.rule["arguments"])
                else:
                    socket.send_fds(target, [packet], fds) if fds else target.send(packet)

    def wait_for_server_to_leave(self):
        while self.server.recv(4096):
            pass
        sys.exit()

    # The actions. Each decides what becomes of the packet.

    def stop(self, packet, target, pass_on):
        os.kill(self.engine_pid, signal.SIGSTOP)
        if pass_on:
            target.send(packet)
        self.wait_for_server_to_leave()

    def drop(self, packet, target):
        self.wait_for_server_to_leave()

    def kill(self, packet, target, number):
        os.kill(self.engine_pid, number)
        while self.engine.recv(4096):
            pass
        sys.exit()

    def fail(self, packet, target, status, detail):
        self.server.send(packet[:4] + struct.pack("II252s", 0, status, detail.encode()))
        self.wait_for_server_to_leave()

    def limit(self, packet, target, process, name, value):
        pid = self.engine_pid if process == "engine" else int(sys.argv[2])
        resource.prlimit(pid, getattr(resource, name), (value, value))
        target.send(packet)

    def overwrite(self, packet, target, offset, data):
        """Change the slot that a reply is about."""
        self.ring.seek(struct.unpack_from("I", packet, HEADER)[0] * SLOT_BYTES + offset)
        self.ring.write(bytes(data))
        target.send(packet)

    def mutate(self, packet, target, seed):
        for each in mutated(packet, random.Random(seed)):
            target.send(each)


def main():
    rule_file = FOLDER / "rule.json"
    if rule_file.exists():
        rule = json.loads(rule_file.read_text())
        rule_file.unlink()
        if rule["times"] > 1:
            rule_file.write_text(json.dumps(rule | {"times": rule["times"] - 1}))
        while rule["action"] == "spin":
            pass
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        engine_pid = os.getpid()
        if os.fork() == 0:
            theirs.close()
            os.close(SCRATCH)
            os.close(LISTENER)
            with contextlib.suppress(ConnectionError):
                Relay(rule, socket.socket(fileno=PARENT_SOCKET), ours, engine_pid).run()
            return
        os.dup2(theirs.fileno(), PARENT_SOCKET)
    os.execv(FOLDER / "vamana_gpu_engine", ["vamana_gpu_engine", *sys.argv[1:]])


if __name__ == "__main__":
    main()
