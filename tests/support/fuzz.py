"""Fuzzes the decoders and every method. `python -m tests.support.fuzz -max_total_time=600` uses atheris."""

import sys
import zlib

import msgpack

from footfall_protocol.commands import COMMANDS, KINDS
from tests.support.in_process_server import InProcessServer, RespPeer, encode_command

NOW = 1_700_000_000
_START_OF_A_WRITE = msgpack.packb([0, 1, "add", ["events", None, None]])[:-2]
_START_OF_RESP = b"*"
RESP_WORDS = [
    *("ann", "event", "true", "0", "3", "10", "5m", "1.5", "day", "UTC", "2023-11-14", str(NOW), "", *KINDS),
    *('{"a":1}', '{"a":["x",null]}', '{"count":1}', '[{"window":"1m","where":{"a":1}}]'),
    *("AUTH", "HELLO", "CLIENT", "SETNAME", "CONFIG", "GET", "ECHO", "MULTI", "EXEC", "QUIT"),
]


def create_server():
    server = InProcessServer(NOW, counters_max=8)
    for kind in KINDS:
        server.call("create", kind, kind=kind, max_keys=5)
        server.call("add" if kind == "events" else "record", kind, ["ann", 42])
    return server


def get_visible_state(server):
    counters = server.call("counters")
    return counters, [server.call("info", counter["name"])["accepted"] for counter in counters]


def check(server, data):
    """The server must not fail, and must recover the same state from its journal."""
    peer = server.connect()
    server.call("hello", sender="fuzzer", peer=peer)
    replies = server.exchange(data, peer=peer)
    assert not any(str(reply[2]).startswith("internal") for reply in replies), replies
    check_recovery(server)


def check_resp(server, data):
    """As `check`. The peer also fails on output that is not RESP."""
    replies = server.exchange("FF.HELLO SENDER fuzzer", data, peer=server.connect(RespPeer))
    assert not any(str(reply).startswith("internal") for reply in replies), replies
    check_recovery(server)


def check_recovery(server):
    server.sweep()
    before = get_visible_state(server)
    server.restart()
    assert get_visible_state(server) == before


def sign_chunk(fields):
    body = msgpack.packb(fields)
    return zlib.crc32(body).to_bytes(4) + body


def _generate_frames(source):
    """Mostly well-formed requests, so that the fuzzer gets past the envelope."""

    def pick_value(depth=0):
        choices = [
            lambda: source.PickValueInList(
                [None, True, "ann", "event", "wall", *KINDS, 0, 1, 10, 60, NOW, NOW + 10]
            ),
            lambda: source.ConsumeInt(source.ConsumeIntInRange(1, 8)),
            source.ConsumeFloat,
            lambda: source.ConsumeBytes(source.ConsumeIntInRange(0, 30)),
            lambda: msgpack.ExtType(1, source.ConsumeBytes(source.ConsumeIntInRange(0, 30))),
            lambda: [pick_value(depth + 1) for _ in range(source.ConsumeIntInRange(0, 4) * (depth < 3))],
        ]
        return source.PickValueInList(choices)()

    while source.remaining_bytes():
        command, kind = source.PickValueInList(list(COMMANDS.values())), source.PickValueInList(list(KINDS))
        required = [kind if argument.name == "counter" else pick_value() for argument in command.required]
        if command.name == "merge":
            shape = {"fixed": "window 5m", "buckets": "bucket 10s"}.get(kind, "bucket 10s, precision 14")
            required[1] = sign_chunk([1, kind, shape, pick_value(), pick_value(), pick_value(), pick_value()])
        named = {
            argument.name: pick_value() for argument in command.named if source.ConsumeIntInRange(0, 2) == 2
        }
        yield msgpack.packb([0, 1, command.name, [*required, named]])


def _generate_commands(source):
    """Mostly well-formed RESP commands."""

    def pick_word():
        is_known = source.ConsumeBool()
        return (
            source.PickValueInList(RESP_WORDS)
            if is_known
            else source.ConsumeBytes(source.ConsumeIntInRange(0, 40))
        )

    while source.remaining_bytes():
        command, kind = source.PickValueInList(list(COMMANDS.values())), source.PickValueInList(list(KINDS))
        words = [f"FF.{command.name}" if source.ConsumeIntInRange(0, 7) else pick_word()]
        words += [kind if argument.name == "counter" else pick_word() for argument in command.required]
        for argument in (*command.required, *command.named):
            for _ in range(source.PickValueInList([0, 0, 0, 0, 1, 2])):
                words += argument.name, pick_word()
        yield encode_command(words)


def main():
    import atheris

    def test_one_input(data):
        source = atheris.FuzzedDataProvider(data)
        if source.ConsumeBool():
            is_raw = source.ConsumeBool()
            check_resp(
                create_server(),
                _START_OF_RESP + data[:-2] if is_raw else b"".join(_generate_commands(source)),
            )
            return
        start = source.PickValueInList([None, b"", _START_OF_A_WRITE])
        check(create_server(), b"".join(_generate_frames(source)) if start is None else start + data[:-1])

    from footfall_server.native.jit import load_kernels

    load_kernels()
    for name, module in list(sys.modules.items()):
        if name.startswith("footfall_"):
            for item in list(vars(module).values()):
                for function in vars(item).values() if isinstance(item, type) else [item]:
                    if getattr(function, "__module__", None) == name and type(function) is type(main):
                        atheris.instrument_func(function)
    atheris.Setup(sys.argv, test_one_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
