"""A real process stays within the manual's sizing, with the limits that a machine of that size would give it."""

import random
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from footfall_server.limits import MIB, compute_buffer_bytes_max
from tests.support.processes import ServerProcess
from tests.support.raw_rpc_client import RawRpcClient

CAP_BYTES = 32 * MIB
SIZING_BYTES = 2.5 * CAP_BYTES + 320 * MIB


def read_peak_resident_bytes(server):
    lines = Path(f"/proc/{server.process.pid}/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM"))


def send_from_many_senders(rpc):
    for first in range(0, 3000, 200):
        for number in range(first, first + 200):
            writes = ([0, 1, "add", [name, "card", {"seq": 1}]] for name in "abcd")
            rpc.send([0, 1, "hello", [{"sender": f"sender-{number:040}"}]], *writes)
        assert all(rpc.receive() for _ in range(5 * 200))


def fill_to_the_cap(rpc):
    generator = random.Random(0)
    for _ in range(100):
        ids = [generator.randbytes(1024) for _ in range(1000)]
        if refused := rpc.call("record", "users", ids, key=ids)["refused"]:
            return refused[0]["code"]
    return None


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")
def test_resident_memory_stays_within_the_sizing(tmp_path):
    buffer_bytes = compute_buffer_bytes_max(CAP_BYTES)
    flags = (
        "--memory-bytes-max",
        CAP_BYTES,
        "--total-input-bytes-max",
        buffer_bytes,
        "--total-output-bytes-max",
        buffer_bytes,
    )
    with (
        ServerProcess(*flags, data=tmp_path) as server,
        RawRpcClient(server.port) as rpc,
        ExitStack() as stack,
    ):
        for name in "abcd":
            rpc.call("create", name, kind="events", max_events=1)
        rpc.call("create", "users")
        send_from_many_senders(rpc)
        assert fill_to_the_cap(rpc) == "out_of_memory"
        for number in range(150):  # none of these reads its large reply
            request = (
                ["users", ["users", {"limit": 100_000}]]
                if number % 2
                else ["top", ["users", {"limit": 4000}]]
            )
            stack.enter_context(RawRpcClient(server.port)).send([0, 1, *request])
        for _ in range(40):  # and none of these finishes its large frame
            with suppress(ConnectionError):
                stack.enter_context(RawRpcClient(server.port)).send(
                    b"\x94\x00\x01\xa6record\x92\xa5users\xc6\x00\x70\x00\x00" + bytes(6 * MIB)
                )
        # This waits behind the others, at the same lock.
        assert len(rpc.call("users", "users", limit=100_000)["users"]) > 1000
        assert rpc.call("info")["memory_bytes"] <= CAP_BYTES
        assert read_peak_resident_bytes(server) < SIZING_BYTES
