"""The busiest keys and tag values of a counter, and the details of one key of an `events` counter."""

import json
from collections.abc import Mapping
from typing import Any

from footfall_protocol.arguments import NAME_BYTES_MAX, abbreviate_value
from footfall_protocol.compound_arguments import TAGS_MAX
from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.ids import Id, format_id
from footfall_protocol.times import format_duration
from footfall_server.web.dashboard.counter_view import CounterView
from footfall_server.web.window_presets import get_window_presets

ROWS_MAX = 50
EVENTS_MAX = 20
_TAG_NAMES_MAX = 16
_SCANNED_KEYS_MAX = 500  # the busiest keys, whose tag names are shown


async def compute_breakdown(view: CounterView) -> dict[str, Any]:
    """Returns the busiest values of each tag, and the busiest keys that are not combinations of tags."""
    has_tags, limit_max = view.info["kind"] != "events", view.service.limits.page_users_max
    limit = min(_SCANNED_KEYS_MAX if has_tags else ROWS_MAX, limit_max)
    top_keys = await view.query("top", window=view.window, limit=limit) if view.info["keys"] else []
    names, keys = set(view.where), []
    for key, count in top_keys:
        if has_tags and (key_names := _list_tag_names(key)):
            names.update(key_names)
        elif not view.where:
            keys.append({"text": format_id(key), "hex": _encode_binary_key(key), "count": count})
    tags = []
    for name in sorted(names)[:_TAG_NAMES_MAX]:
        # Without its own filter, so that its other values can still be compared and selected.
        where = {other: values for other, values in view.where.items() if other != name}
        rows = await view.query(
            "top", window=view.window, by=name, where=where or None, limit=min(ROWS_MAX, limit_max)
        )
        tags.append(
            {"name": name, "rows": [{"text": format_id(value), "count": count} for value, count in rows]}
        )
    return {"tags": tags, "keys": keys[:ROWS_MAX], "window": format_duration(view.window)}


def _list_tag_names(key: Id) -> list[str]:
    """Returns no names for a plain key, which is any text but the one that `tags` would give."""
    if not (text := format_id(key)).startswith('{"'):
        return []
    try:
        tags = json.loads(text)
    except ValueError:
        return []
    canonical_text = json.dumps(tags, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
    if text != canonical_text or len(tags) > TAGS_MAX:
        return []
    for name, value in tags.items():
        if not (0 < len(name.encode()) <= NAME_BYTES_MAX and isinstance(value, str) and value):
            return []
    return list(tags)


def _encode_binary_key(key: Id) -> str | None:
    """Returns hexadecimal for a key that is not UTF-8, and otherwise None."""
    return key.hex() if isinstance(key, bytes) and format_id(key).encode() != key else None


def parse_key(parameters: Mapping[str, str]) -> bytes:
    if "key_hex" not in parameters:
        return parameters.get("key", "").encode()
    try:
        return bytes.fromhex(parameters["key_hex"])
    except ValueError:
        message = f"`key_hex` must be hexadecimal, not {abbreviate_value(parameters['key_hex'])}"
        raise RefusedError(ErrorCode.BAD_REQUEST, message) from None


async def compute_key_details(view: CounterView, key: bytes) -> dict[str, Any]:
    """A `key` that has no events is looked up again without its surrounding whitespace."""
    windows = [format_duration(window) for window in get_window_presets(view.info)]
    stats = await view.query("stats", key, windows=windows)
    trimmed = key.decode(errors="surrogateescape").strip().encode(errors="surrogateescape")
    if not stats[-1]["count"] and trimmed and trimmed != key:
        return await compute_key_details(view, trimmed)
    limit = min(EVENTS_MAX, view.service.limits.page_users_max)
    page = await view.query("events", key, window=windows[-1], limit=limit, as_strings=True)
    return {
        "key": format_id(key),
        "event_count": stats[-1]["count"],
        "stats": [
            {name: _format_number(value) for name, value in row.items()} | {"window": window}
            for window, row in zip(windows, stats, strict=True)
        ],
        "events": [event | {"value": _format_number(event["value"])} for event in page["events"]],
    }


def _format_number(value: float | None) -> str | None:
    """Returns the digits that `footfall stats` prints."""
    if value is None:
        return None
    return f"{value:,}" if isinstance(value, int) else f"{value:,.15g}"
