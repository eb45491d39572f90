"""The default sketch's error and bias over many seeds, and one run to 200M ids in flat memory."""

import click
import numpy as np
import psutil

from benchmarks import report
from footfall_protocol.framing import wrap_packed
from footfall_server import SketchCounter
from tests.support.processes import ServerProcess
from tests.support.raw_rpc_client import RawRpcClient

SIZES = [1_000, 2_000, 10_000, 100_000, 1_000_000, 10_000_000]
SHAPES = ("sequential", "random", "text")
_BATCH = 100_000
_TEXT = np.dtype([("lead", "u1"), ("name", "S5"), ("seed", "S5"), ("number", "S8")])


def build_id_column(shape, seed, start, stop, digits):
    """Ids as a packed column, without a Python object for each."""
    if shape == "text":
        rows = np.empty(stop - start, _TEXT)
        rows["lead"], rows["name"], rows["seed"] = 0xA0 + 18, b"user-", b"%04d-" % seed
        rows["number"] = digits[start:stop]
    else:
        rows = np.empty(stop - start, [("lead", "u1"), ("number", ">i8")])
        random = np.random.default_rng([seed, start]).integers
        rows["lead"] = 0xD3
        rows["number"] = (
            random(2**63, size=len(rows)) if shape == "random" else np.arange(start, stop) + seed * 10**7
        )
    return wrap_packed(b"\xdd" + len(rows).to_bytes(4) + rows.tobytes())


def measure_errors(wire, shape, seed, digits):
    wire.call("create", "sketch", kind="sketch", clock="event")
    for sent, size in zip([0, *SIZES], SIZES, strict=False):
        for start in range(sent, size, _BATCH):
            wire.call(
                "record",
                "sketch",
                build_id_column(shape, seed, start, min(start + _BATCH, size), digits),
                at=0,
            )
        yield wire.call("count", "sketch")["count"] / size - 1
    wire.call("drop", "sketch")


@click.command(help=__doc__)
@click.option("--seeds", default=200, show_default=True)
def main(seeds):
    digits = np.strings.zfill(np.arange(SIZES[-1]).astype("S8"), 8)
    report.print_header("ids", *(f"{size:,}" for size in SIZES))
    with ServerProcess() as server, RawRpcClient(server.port) as wire:
        for shape in SHAPES:
            found = np.array([list(measure_errors(wire, shape, seed, digits)) for seed in range(seeds)])
            report.print_row(
                shape, *(f"{np.sqrt(np.mean(errors**2)):.2%} ({errors.mean():+.2%})" for errors in found.T)
            )

    counter, resident = SketchCounter(10, 10), {}
    for million in range(200):
        counter.record_many(np.arange(million * 10**6, (million + 1) * 10**6), 0)
        resident[million + 1] = psutil.Process().memory_info().rss
    print(
        f"\n200M ids: {counter.count(0):,}; resident memory grew by {resident[200] - resident[5]:,} bytes after 5M"
    )


if __name__ == "__main__":
    main()
