"""Cursors, and the pages of a list of users.

A cursor is a few numbers and the *generation* of the slots that they refer to. Slots keep their numbers until
a mass expiry renumbers them, which starts a new generation, as does a restart.
"""

import secrets
from collections.abc import Hashable
from typing import Any

import numpy as np

from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.ids import format_id
from footfall_protocol.replies import UsersReply
from footfall_protocol.times import FOREVER
from footfall_server.counters.audiences import (
    UserSource,
    get_range_arguments,
    mark_audience,
    resolve_selections,
)
from footfall_server.counters.time_policy import TimePolicy, TimeRange, get_horizon, get_now
from footfall_server.native.arrays import I32
from footfall_server.native.work_budget import check_budget
from footfall_server.structures.bitset import count_bits, list_members
from footfall_server.structures.id_table import IdTable

PAGE_DEFAULT = 10_000
PAGE_BYTES_MAX = 4 * 1024 * 1024
_LISTINGS_MAX = 4


def make_expired_cursor_error() -> RefusedError:
    return RefusedError(ErrorCode.CURSOR_EXPIRED, "the cursor has expired; start again without one")


def make_invalid_cursor_error(cursor: str) -> RefusedError:
    return RefusedError(
        ErrorCode.BAD_REQUEST, f"invalid `cursor` {cursor!r}: expected the value from the previous page"
    )


class Paginator:
    def __init__(self, policy: TimePolicy) -> None:
        self._policy = policy
        self._listings: dict[Hashable, I32] = {}  # so that a later page costs only its own length
        self.expire_cursors()

    def expire_cursors(self) -> None:
        self._generation = secrets.token_hex(4)
        self.drop_listings()

    def drop_listings(self) -> None:
        self._listings.clear()

    def format_cursor(self, *numbers: int) -> str:
        return "_".join([self._generation, *map(str, numbers)])

    def parse_cursor(self, cursor: str, count: int) -> list[int]:
        generation, *fields = cursor.split("_")
        try:
            numbers = [int(field) for field in fields]
        except ValueError:
            numbers = []
        if len(numbers) != count or any(abs(number) > 2 * FOREVER for number in numbers):
            raise make_invalid_cursor_error(cursor)
        if generation != self._generation:
            raise make_expired_cursor_error()
        return numbers

    def list_page(
        self,
        source: UserSource,
        users: IdTable,
        server_time: int,
        limit: int = PAGE_DEFAULT,
        cursor: str | None = None,
        as_strings: bool = False,
        pinned_now: int | None = None,
        **arguments: Any,
    ) -> UsersReply:
        """A cursor pins the query's own range, and the clock from which the ranges of its selections follow."""
        if limit < 1:
            raise RefusedError(ErrorCode.BAD_REQUEST, "limit must be 1 or more")
        if cursor is None:
            time_range, first = self._policy.resolve(server_time, **get_range_arguments(arguments)), 0
            clock_time = arguments.get("clock_time", get_now(self._policy, server_time))
            if pinned_now is not None:  # a listing of a fixed counter that began in another partition
                time_range = TimeRange(pinned_now + 1 - (time_range.end - time_range.start), pinned_now + 1)
                self._policy.check_horizon(time_range.start, server_time)
        else:
            start, end, clock_time, first = self.parse_cursor(cursor, 4)
            time_range = TimeRange(start, end)
            if start < get_horizon(self._policy, server_time) or not 0 <= first <= users.size:
                raise make_expired_cursor_error()
        try:
            selections = resolve_selections(
                source, server_time, time_range, **arguments | {"clock_time": clock_time}
            )
        except RefusedError as error:
            if cursor and error.code == ErrorCode.BAD_WINDOW:  # the horizon has passed a selection
                raise make_expired_cursor_error() from None
            raise
        query = tuple(selection.cache_key for selection in selections)
        listing = self._listings.get(query) if cursor else None
        if listing is None:
            bits = mark_audience(source, selections)
            check_budget(2 * len(bits) + 2 * count_bits(bits))
            listing = list_members(bits)
        rest = listing[listing.searchsorted(np.int32(first)) :]
        check_budget(250 * min(limit, len(rest)))
        ids = users.take(rest[:limit])
        length = int(np.searchsorted(np.cumsum(ids.get_text_lengths()), PAGE_BYTES_MAX))
        page = ids.take(slice(length)).to_list()

        self._listings.pop(query, None)
        next_cursor = None
        if length < len(rest):
            self._listings = dict([*self._listings.items(), (query, listing)][-_LISTINGS_MAX:])
            next_cursor = self.format_cursor(*time_range, clock_time, int(rest[length]))
        return {
            "users": list(map(format_id, page)) if as_strings else page,
            "cursor": next_cursor,
        }
