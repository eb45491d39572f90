"""How a partition's queries, and the results of its requests, travel between nodes. Neither is stored."""

import zlib
from typing import Annotated, NamedTuple

import numpy as np

from footfall_server.cluster.errors import UnavailableError
from footfall_server.cluster.settings import TZDATA_VERSION
from footfall_server.counters.event_batch import EventBatch
from footfall_server.counters.kind_spec import SKETCH
from footfall_server.counters.request import METHODS, Request, WindowStats
from footfall_server.engine.counter_registry import CounterRegistry, find_counter_address
from footfall_server.engine.managed_counter import as_managed_counter
from footfall_server.engine.request_table import RequestTable
from footfall_server.native.arrays import U8, Array
from footfall_server.native.jit import inline, kernel
from footfall_server.native.structs import Int32, Record, record
from footfall_server.structures.id_column import IdColumn

# Why a holder has skipped a request, as its `error`. The sending node routes it again.
MISROUTED = -1  # it was split for another kind of counter
CATALOG_CHANGED = -2  # the partitions that it needs may have different revisions of the counter

NO_KIND = -1
_QUERY_COLUMNS = ("ids", "times", "labels")


@record
class RequestResult(Record):
    result: int
    start: int
    end: int
    data_since: int
    error: Int32
    kind: Int32
    precision: Int32
    first_event: Int32
    first_window: Int32
    window_count: Int32
    is_resend: bool


type RequestResults = Annotated[Array, RequestResult]

LAYOUT_CHECKSUM = zlib.crc32(
    repr((METHODS, Request.DTYPE.descr, WindowStats.DTYPE.descr, RequestResult.DTYPE.descr)).encode()
)


class QueryTable(NamedTuple):
    layout_checksum: int
    zone_version: str
    catalog_version: int  # that every partition is known to have
    is_unpartitioned: bytes  # by request: whether it was routed as a sketch's are
    requests: bytes
    windows: bytes
    text: bytes
    columns: list[tuple[bytes, bytes]]  # the words and the forms

    @classmethod
    def pack(cls, table: RequestTable, is_unpartitioned: bytes, catalog_version: int) -> QueryTable:
        columns, count = (getattr(table.batch, name) for name in _QUERY_COLUMNS), table.event_count
        return cls(
            LAYOUT_CHECKSUM,
            TZDATA_VERSION,
            catalog_version,
            is_unpartitioned,
            table.requests[: table.request_count].tobytes(),
            table.windows[: table.window_count].tobytes(),
            table.input[: table.input_size].tobytes(),
            [(column.words[:count].tobytes(), column.forms[:count].tobytes()) for column in columns],
        )

    def unpack(self) -> RequestTable:
        if self.layout_checksum != LAYOUT_CHECKSUM:
            raise UnavailableError("its holder has another request layout; run one version on all nodes")
        text = np.frombuffer(self.text, np.uint8)
        columns = {
            name: IdColumn(_copy_array(words, np.int64), _copy_array(forms, np.uint8), text)
            for name, (words, forms) in zip(_QUERY_COLUMNS, self.columns, strict=True)
        }
        table = RequestTable(EventBatch(len(columns["ids"].words), **columns))
        table.requests = _copy_array(self.requests, Request.DTYPE)
        table.windows = _copy_array(self.windows, WindowStats.DTYPE)
        table.input, table.input_size, table.event_count = text, len(text), table.batch.length
        table.request_count, table.window_count = len(table.requests), len(table.windows)
        return table


class TableResult(NamedTuple):
    requests: bytes  # RequestResult records
    statuses: bytes
    windows: bytes
    errors: list[tuple[int, str, str]]  # request index, code and message


class TableExecution:
    """Skips the misrouted requests of a table that is about to be executed, and collects the results."""

    def __init__(self, table: RequestTable, registry: CounterRegistry, is_unpartitioned: bytes) -> None:
        self._results = np.zeros(table.request_count, RequestResult.DTYPE)
        _skip_misrouted(table, registry, np.frombuffer(is_unpartitioned, np.uint8), self._results)

    def get_result(self, table: RequestTable) -> TableResult | None:
        """Returns None while a request waits for a counter's lock."""
        if not _collect_results(table, self._results):
            return None
        errors = [(index, error.code, error.message) for index, error in table.errors.items()]
        return TableResult(
            self._results.tobytes(), table.batch.statuses.tobytes(), table.windows.tobytes(), errors
        )


def _copy_array(data: bytes, dtype: np.typing.DTypeLike) -> Array:
    return np.frombuffer(bytearray(data), dtype)


@inline
def find_counter_kind(registry: CounterRegistry, table: RequestTable, request: Request) -> int:
    address = find_counter_address(registry, request.counter_name, table.input)
    return as_managed_counter(address).counter.kind if address else NO_KIND


@kernel
def _skip_misrouted(
    table: RequestTable, registry: CounterRegistry, is_unpartitioned: U8, results: RequestResults
) -> None:
    for index in range(len(results)):
        request = table.requests[index]
        kind = results[index].kind = find_counter_kind(registry, table, request)
        if kind != NO_KIND and (kind == SKETCH) != (is_unpartitioned[index] != 0):
            request.error, request.is_done = MISROUTED, True


@kernel
def _collect_results(table: RequestTable, results: RequestResults) -> bool:
    for index in range(len(results)):
        request, result = table.requests[index], results[index]
        if request.owner or not request.is_done:
            return False
        result.result, result.start, result.end = request.result, request.start, request.end
        result.data_since, result.precision = request.data_since, request.precision
        result.error, result.is_resend = request.error, request.is_resend
        result.first_event, result.first_window = request.first_event, request.first_window
        result.window_count = request.window_count
    return True
