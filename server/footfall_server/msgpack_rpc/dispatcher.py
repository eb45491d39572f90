"""Gathers one iteration's input from all connections into a request table, and hands its replies back."""

import logging
from array import array
from collections.abc import Callable
from operator import attrgetter
from time import perf_counter_ns
from typing import Any, Protocol

import msgpack

from footfall_protocol.errors import FootfallError
from footfall_protocol.framing import encode_reply
from footfall_server.counters import event_status
from footfall_server.engine.service import Service
from footfall_server.msgpack_rpc.frame_scanner import FIELDS
from footfall_server.msgpack_rpc.input_table import (
    INPUT_START,
    MODE_BITS,
    RECEIVED,
    SEGMENT_WORDS,
    InputTable,
    clear_if_replied,
)
from footfall_server.msgpack_rpc.reply_encoder import encode_replies
from footfall_server.msgpack_rpc.request_decoder import decode_requests
from footfall_server.msgpack_rpc.socket_transfer import RespBuffers, read_segments, write_segments
from footfall_server.msgpack_rpc.table_latency import record_table_latency
from footfall_server.native.work_budget import STOPPED
from footfall_server.structures.id_column import LENGTH_BITS, LENGTH_MASK

log = logging.getLogger(__name__)

# A table should be large enough to spread its fixed cost, and small enough for the processor's cache and the budget.
_TABLE_EVENTS, _TABLE_REQUESTS = 24_000, 4096
_TABLE_BYTES_MIN, _TABLE_BYTES_MAX = 64 * 1024, 768 * 1024
_SPARE_TABLES_MAX, _SPARE_TABLE_BYTES_MAX = 8, 8 * 1024 * 1024
_IDLE_TABLE_BYTES_MAX = 128 * 1024
_get_address = attrgetter("address")


class SegmentOwner(Protocol):
    address: int  # of its SessionState

    def send(self, replies: bytes | memoryview, is_transcoded: bool = False) -> None: ...
    def keep_commands(self, data: memoryview) -> None: ...
    def issue_ticket(self, size: int) -> int: ...
    def deliver(self, ticket: int, replies: bytes | memoryview) -> None: ...
    def finish_segment(self, mode: int, decoded_bytes: int, rest: memoryview, is_full: bool) -> None: ...
    def observe_error(self, error: FootfallError) -> None: ...


class Dispatcher:
    def __init__(self, service: Service) -> None:
        self._service, self._metrics, self._get_time = service, service.metrics, service.clock.now
        self._spare_tables: list[InputTable] = []
        self._table_number = self._applied_number = 0
        self._logged_codes: set[str] = set()
        self._logged_status_mask, self._has_needed_memory = 0, False
        # The input that makes a table of a good size, going by the last ones.
        self.table_bytes = _TABLE_BYTES_MIN
        self.started_bytes = 0  # the memory of the requests that the backend has
        self._resp_buffers = RespBuffers(_TABLE_BYTES_MAX // 2)
        self._open_table(self._take_table())

    def _open_table(self, table: InputTable) -> None:
        # Plain attributes, because this is read for every connection and a struct's are slower.
        self._table, self._owners, self._input_end = table, table.owners, INPUT_START
        self._input_view, self._segment_view = table.input_view, table.segment_view

    def _reserve_segments(self, count: int, size: int) -> None:
        if self._input_end + size > len(self._input_view) or SEGMENT_WORDS * (
            len(self._owners) + count
        ) > len(self._segment_view):
            self._table.reserve_segments(count, self._input_end, size)
            self._input_view, self._segment_view = self._table.input_view, self._table.segment_view

    def receive_directly(self, owners: list[Any]) -> int:
        """Reads the sockets of idle sessions, until the table is full or one fails. Returns how many it has read."""
        size_max = self.table_bytes
        self._reserve_segments(len(owners), 2 * size_max)
        addresses: Any = array("q", map(_get_address, owners))  # quicker to build than numpy's
        count, self._input_end, rest_bytes = read_segments(
            self._table, self._resp_buffers, addresses, len(self._owners), self._input_end, size_max
        )
        self._owners += owners[:count]
        if rest_bytes:
            owners[count - 1].keep_commands(self._resp_buffers.view[:rest_bytes])
        if self._input_end >= size_max:
            self.flush()
        return count

    def receive(
        self, owner: SegmentOwner, read_into: Callable[[memoryview], int], size_max: int, mode: int = RECEIVED
    ) -> int:
        """Adds a segment of what `read_into` provides, unless that is nothing. Returns its size."""
        start = self._input_end
        offset = SEGMENT_WORDS * len(self._owners)
        self._reserve_segments(1, size_max)
        size = read_into(self._input_view[start : start + size_max])
        if size:
            self._input_end = end = start + size
            view = self._segment_view
            view[offset], view[offset + 1] = owner.address, end << MODE_BITS | mode
            self._owners.append(owner)
            if end >= self.table_bytes:
                self.flush()
        return size

    def flush(self) -> None:
        """Decodes the segments that have been added, and starts their requests."""
        table, count, size = self._table, len(self._owners), self._input_end
        if not count:
            return
        self._table_number = number = self._table_number + 1
        stamp, table.start_ns = self._get_time(), perf_counter_ns()
        while (
            unfinished_count := decode_requests(table, count, stamp, number, self._applied_number)
        ) == STOPPED:
            table.grow_requests()
            self._input_view = table.input_view
        if unfinished_count:
            self._return_input(table, unfinished_count)
        if size >= _TABLE_BYTES_MIN and table.request_count:
            table.measure_memory()
            self._has_needed_memory = True
            share = max(table.event_count / _TABLE_EVENTS, table.request_count / _TABLE_REQUESTS)
            self.table_bytes = min(max(int(size / share), _TABLE_BYTES_MIN), _TABLE_BYTES_MAX)
        self._service.execute(table)
        self._input_end = INPUT_START
        if self._owners:  # its replies come later
            _issue_tickets(table)
            self.started_bytes += table.measure_memory()
            self._has_needed_memory = True
            self._open_table(self._take_table())
        elif table.peak_bytes > _SPARE_TABLE_BYTES_MAX:
            self._open_table(self._take_table())

    def release_memory(self) -> None:
        """Call it periodically. Frees the tables that a burst has left, once no large one has been needed since."""
        if not (self._has_needed_memory or self._owners):
            self._spare_tables.clear()
            if self._table.peak_bytes > _IDLE_TABLE_BYTES_MAX:
                self._open_table(self._take_table())
        self._has_needed_memory = False

    def _take_table(self) -> InputTable:
        if self._spare_tables:
            return self._spare_tables.pop()
        table = InputTable(self._service.limits.batch_events_max, len(FIELDS))
        table.on_progress = self._send_replies
        return table

    def _return_input(self, table: InputTable, unfinished_count: int) -> None:
        _issue_tickets(table)
        for index in table.unfinished[:unfinished_count].tolist():
            start, offset, *_, is_full, _ = table.segments.item(index)
            end, mode = divmod(table.segment_view[SEGMENT_WORDS * index + 1], 1 << MODE_BITS)
            table.owners[index].finish_segment(mode, offset - start, table.input_view[offset:end], is_full)

    def _send_replies(self, table: InputTable) -> None:
        is_resumed, metrics = False, self._metrics
        while (count := encode_replies(table, metrics, is_resumed)) == STOPPED:
            self._resume_encoding(table)
            is_resumed = True
        owners, ends, output, start = table.owners, table.reply_end_view, table.output_view, 0
        if count == len(owners) and not (table.tickets or self.started_bytes):  # no earlier reply is due
            buffers = self._resp_buffers
            index, start, end, is_transcoded = write_segments(table, buffers, 0)
            while index >= 0:
                owners[index].send((buffers.view if is_transcoded else output)[start:end], is_transcoded)
                index, start, end, is_transcoded = write_segments(table, buffers, index + 1)
        else:
            _issue_tickets(table)
            for index, end in zip(table.replied_segments[:count].tolist(), ends):  # noqa: B905
                owners[index].deliver(table.tickets[index], output[start:end])
                start = end
        record_table_latency(self._service.latencies, table, table.start_ns)
        if metrics.notification_status_mask != self._logged_status_mask:
            self._log_refused_events()
        if table.is_applied and table.waiting_count:
            self._applied_number = max(self._applied_number, table.number)
        if clear_if_replied(table):
            self._release_table(table)

    def _release_table(self, table: InputTable) -> None:
        table.owners.clear()
        table.tickets.clear()
        table.errors.clear()
        if table is not self._table:
            self.started_bytes -= table.peak_bytes
            if len(self._spare_tables) < _SPARE_TABLES_MAX and table.peak_bytes <= _SPARE_TABLE_BYTES_MAX:
                self._spare_tables.append(table)

    def _resume_encoding(self, table: InputTable) -> None:
        if table.needed_output_bytes:
            table.reserve_output(table.needed_output_bytes)
            return
        error, word = (
            table.errors[table.encoded_request],
            table.requests["request_id"].item(table.encoded_request),
        )
        request_id = (
            msgpack.unpackb(table.input_view[word >> LENGTH_BITS :][: word & LENGTH_MASK]) if word else None
        )
        reply = self.encode_result(request_id, error)
        table.reserve_output(len(reply))
        table.output_view[table.output_size : table.output_size + len(reply)] = reply
        table.output_size += len(reply)
        table.encoded_request += 1
        _issue_tickets(table)
        table.owners[table.encoded_segment].observe_error(error)

    def encode_result(self, request_id: int | None, result: object) -> bytes:
        """Encodes any method's reply, and counts it if it is an error. A notification gets no bytes."""
        if not isinstance(result, FootfallError):
            return b"" if request_id is None else encode_reply(request_id, None, result)
        self._metrics.refused_requests[result.code] += 1
        if request_id is not None:
            return encode_reply(request_id, str(result), None)
        self._log_refused_notification(result)
        return b""

    def _log_refused_events(self) -> None:
        self._logged_status_mask = self._metrics.notification_status_mask
        for status, refusal in event_status.REFUSALS.items():
            if self._logged_status_mask >> status & 1:
                self._log_refused_notification(FootfallError(*refusal))

    def _log_refused_notification(self, error: FootfallError) -> None:
        if error.code not in self._logged_codes:
            self._logged_codes.add(error.code)
            log.warning("refused a notification (`info` counts later ones like it): %s", error)


def _issue_tickets(table: InputTable) -> None:
    """Gives each segment its position among its connection's replies. That is needed only if they can be delayed."""
    if not table.tickets:
        start = INPUT_START
        for owner, word in zip(table.owners, table.segment_view[1::SEGMENT_WORDS]):  # noqa: B905
            table.tickets.append(owner.issue_ticket((word >> MODE_BITS) - start))
            start = word >> MODE_BITS
