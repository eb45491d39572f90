"""Every bound that an operator can set. Each is a flag, a variable and a key of the config file."""

from dataclasses import dataclass, field
from pathlib import Path

import psutil

MIB = 1024 * 1024

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_PROCESS_BYTES = 320 * MIB  # the interpreter, compiled code and the minimum buffers
_COUNTERS_SHARE = 0.4  # a snapshot or a growing table holds a second copy of one counter for a moment


def compute_default_memory_bytes_max() -> int:
    return max(32 * MIB, int((read_available_memory_bytes() - _PROCESS_BYTES) * _COUNTERS_SHARE))


def compute_buffer_bytes_max(memory_bytes_max: int) -> int:
    """Input and output together fit what the counters and a copy of them leave of the machine's memory."""
    return min(max(memory_bytes_max // 4, 48 * MIB), 256 * MIB)


def read_available_memory_bytes(
    root: Path = _CGROUP_ROOT, membership: Path = Path("/proc/self/cgroup")
) -> int:
    """Returns the machine's memory, or the lowest limit under `root` of the cgroups that `membership` lists."""
    lines = membership.read_text().splitlines() if membership.exists() else []
    groups = [Path(line.split(":", 2)[2].lstrip("/")) for line in lines]
    files = [
        file
        for group in groups
        for level in (group, *group.parents)
        for file in (root / level / "memory.max", root / "memory" / level / "memory.limit_in_bytes")
    ]
    limits = [file.read_text().strip() for file in files if file.exists()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])


def _define_limit(default: int, help_text: str) -> int:
    return field(default=default, metadata={"help": help_text})


def _define_buffer_limit(help_text: str) -> int:
    return field(
        default_factory=lambda: compute_buffer_bytes_max(compute_default_memory_bytes_max()),
        metadata={"help": f"{help_text} Default: 48 to 256 MiB, by the machine's memory."},
    )


@dataclass(frozen=True)
class Limits:
    frame_bytes_max: int = _define_limit(8 * MIB, "The largest frame.")
    frame_seconds_max: int = _define_limit(30, "The time to finish a frame that has begun.")
    hello_seconds_max: int = _define_limit(5, "The time to present a token.")
    batch_events_max: int = _define_limit(100_000, "The most events in one request.")
    page_users_max: int = _define_limit(100_000, "The most users, or keys of `top`, in one reply.")
    counters_max: int = _define_limit(10_000, "The most counters.")
    connections_max: int = _define_limit(20_000, "The most open connections.")
    slow_query_ms: int = _define_limit(250, "Log each query that takes this many milliseconds.")
    input_bytes_max: int = _define_limit(2 * MIB, "Unanswered input at which a connection is no longer read.")
    output_bytes_max: int = _define_limit(MIB, "Unsent replies at which a connection is no longer served.")
    total_input_bytes_max: int = _define_buffer_limit("Unanswered input of all connections.")
    total_output_bytes_max: int = _define_buffer_limit("Unsent replies of all connections.")
    memory_bytes_max: int = field(
        default_factory=compute_default_memory_bytes_max,
        metadata={"help": "The memory of all counters. Default: 40% of the machine's or container's."},
    )
