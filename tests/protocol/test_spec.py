import json
import re
from pathlib import Path

import pytest

from footfall_protocol.commands import COMMANDS
from footfall_protocol.errors import ErrorCode
from footfall_protocol.framing import encode_notification, encode_reply, encode_request, wrap_packed
from tests.protocol.support import read_frames
from tests.support.in_process_server import InProcessServer

SPEC = (Path(__file__).parents[2] / "protocol/SPEC.md").read_text()
GOLDEN = [
    (direction, json.loads(frame), bytes.fromhex(raw))
    for direction, frame, raw in re.findall(r"^([<>]) (.+)\n  (\w+)$", SPEC, re.M)
]


@pytest.mark.parametrize(("frame", "raw"), [golden[1:] for golden in GOLDEN])
def test_golden_frames_encode_and_decode(frame, raw):
    encoders = {0: encode_request, 1: encode_reply, 2: encode_notification}
    assert encoders[frame[0]](*frame[1:]) == raw
    for pieces in ([raw], [raw[i : i + 1] for i in range(len(raw))], [raw + b"\x94\x00"]):
        assert read_frames(*pieces) == [frame]


def test_server_replies_with_the_golden_frames():
    session = InProcessServer(1_700_000_000)
    sent = b"".join(raw for direction, _, raw in GOLDEN if direction == ">")
    assert len(GOLDEN) > 10
    assert session.exchange(sent) == [frame for direction, frame, _ in GOLDEN if direction == "<"]


def test_packed_column_encodes_as_in_the_spec():
    assert encode_notification("m", [wrap_packed(b"\x92\x07\x08")]).endswith(
        bytes.fromhex("c7 03 01 92 07 08")
    )


def test_every_method_and_code_is_listed():
    for command in COMMANDS.values():
        required, named = (
            ", ".join(a.name for a in arguments) for arguments in (command.required, command.named)
        )
        assert f"| `{command.name}` | {required} | {named} |" in SPEC
    assert all(f"| `{code}` |" in SPEC for code in ErrorCode)
