"""`users` and `export`, which page through one partition after another.

A partition's cursor is valid only on the holder that created it, so the cluster's cursor names that node.
"""

import re
from typing import Any, NamedTuple

from footfall_protocol.errors import ErrorCode, FootfallError
from footfall_protocol.framing import encode
from footfall_protocol.ids import Id
from footfall_protocol.replies import ExportReply, UsersReply
from footfall_protocol.times import to_seconds
from footfall_server.cluster.routing.read_view import Arguments, ReadView
from footfall_server.counters.kind_spec import KIND_SPECS
from footfall_server.counters.pagination import (
    PAGE_DEFAULT,
    make_expired_cursor_error,
    make_invalid_cursor_error,
)
from footfall_server.limits import MIB

_CURSOR = re.compile(r"(\d{1,3})\.(\d{1,18})\.(\d{1,18})\.([0-9a-f]{16}|)\.([\w-]*)", re.ASCII)
_PAGE_BYTES_MAX = 3 * MIB  # after which a page includes no further partition


class _Cursor(NamedTuple):
    client_index: int  # into the view's partitions
    revision: int
    time: int  # the window's end, or the export's `as_of`
    holder: str = ""
    partition_cursor: str = ""  # the partition's cursor, empty before its first page

    def __str__(self) -> str:
        return ".".join(map(str, self))


def _parse_cursor(view: ReadView, arguments: Arguments, time: int) -> _Cursor:
    if "cursor" not in arguments:
        return _Cursor(0, view.revision, time)
    if not (fields := _CURSOR.fullmatch(arguments["cursor"])):
        raise make_invalid_cursor_error(arguments["cursor"])
    cursor = _Cursor(int(fields[1]), int(fields[2]), int(fields[3]), fields[4], fields[5])
    if cursor.revision != view.revision or cursor.client_index >= len(view.clients):
        raise make_expired_cursor_error()
    return cursor


async def _fetch_page(
    view: ReadView, method: str, arguments: Arguments, cursor: _Cursor
) -> tuple[Any, _Cursor | None]:
    """Returns one partition's page at `cursor`, and the cursor after it."""
    arguments = {name: value for name, value in arguments.items() if name != "cursor"}
    if cursor.partition_cursor:
        arguments["cursor"] = cursor.partition_cursor
    try:
        holder, page = await view.query(view.clients[cursor.client_index], method, arguments, cursor.holder)
    except FootfallError as error:
        is_holder_unavailable = cursor.holder and error.code == ErrorCode.UNAVAILABLE
        is_window_expired = cursor.client_index and error.code == ErrorCode.BAD_WINDOW
        if is_holder_unavailable or is_window_expired:
            raise make_expired_cursor_error() from error
        raise
    if page["cursor"]:
        return page, cursor._replace(holder=holder, partition_cursor=page["cursor"])
    is_last = cursor.client_index + 1 == len(view.clients)
    return page, None if is_last else _Cursor(cursor.client_index + 1, cursor.revision, cursor.time)


async def paginate_users(view: ReadView, method: str, arguments: Arguments) -> UsersReply:
    first = _parse_cursor(view, arguments, view.now)
    arguments, limit = view.pin_time(arguments, first.time), arguments.get("limit", PAGE_DEFAULT)
    if KIND_SPECS[view.kind].is_ordered and "now" not in arguments:
        arguments = arguments | {"pinned_now": first.time}
    page, cursor = await _fetch_page(view, method, arguments, first)
    users: list[Id] = page["users"]
    size = len(encode(users))
    while cursor and not cursor.partition_cursor and size < _PAGE_BYTES_MAX:
        # A full page still looks for one more user, so that the last page is known to be the last.
        remaining_count = limit - len(users)
        page, after = await _fetch_page(view, method, arguments | {"limit": remaining_count or 1}, cursor)
        if page["users"] and not remaining_count:
            break
        users += page["users"]
        size, cursor = size + len(encode(page["users"])), after
    return {"users": users, "cursor": str(cursor) if cursor else None}


async def paginate_export(view: ReadView, method: str, arguments: Arguments) -> ExportReply:
    """`as_of` comes from the streams' time, as the next export may be answered by other holders."""
    first = _parse_cursor(view, arguments, view.earliest_time)
    page, cursor = await _fetch_page(view, method, arguments, first)
    return {
        "chunk": page["chunk"],
        "cursor": str(cursor) if cursor else None,
        "as_of": to_seconds(first.time),
    }
