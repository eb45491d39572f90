"""Inside a batch each tag is a column of its own, named `tags.NAME`. On the wire they form one map."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

from footfall._encoding.conversion import convert_argument, convert_tag_name
from footfall_protocol.compound_arguments import TAGS_MAX
from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.shared_arguments import TAGS

TAG_PREFIX = "tags."


def validate_tags(tags: object, key: object) -> None:
    """Checks the names in `tags`, and that `key` is absent. The values are checked as ids, one event at a time."""
    if not isinstance(tags, Mapping) or len(tags) > TAGS_MAX:
        found = f"{len(tags):,} names" if isinstance(tags, Mapping) else f"a {type(tags).__name__}"
        raise RefusedError(
            ErrorCode.BAD_REQUEST, f"`tags` must map up to {TAGS_MAX} names to ids, not {found}"
        )
    if tags and key is not None:
        raise RefusedError(
            ErrorCode.BAD_REQUEST, "an event has `key` or `tags`, not both; make the key a tag"
        )
    for name in tags:
        convert_tag_name(name)


def convert_event_tags(tags: Any, key: object) -> dict[str, object]:
    validate_tags(tags, key)
    return {name: convert_argument(TAGS, value) for name, value in tags.items() if value is not None}


def flatten_tags(named: Mapping[str, Any]) -> dict[str, Any]:
    flat = dict(named)
    tags = flat.pop("tags", None) or {}
    return flat | {TAG_PREFIX + name: value for name, value in tags.items()}


def nest_tags(flat: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `flatten_tags`, in place."""
    if names := [name for name in flat if name.startswith(TAG_PREFIX)]:
        flat["tags"] = {name.removeprefix(TAG_PREFIX): flat.pop(name) for name in names}
    return flat


def transpose_tags(tags: list[Any], keys: list[Any]) -> dict[str, list[Any]] | None:
    """Returns the columns of each event's `tags`, or None if the events cannot share one request."""
    try:
        if keys.count(None) != len(keys) and any(
            event_tags and key is not None for event_tags, key in zip(tags, keys, strict=True)
        ):
            return None
        if None in tags:
            tags = [{} if event_tags is None else event_tags for event_tags in tags]
        names = dict.fromkeys(tags[0])
        columns = _extract_columns(tags, names)
        value_count = sum(len(column) - column.count(None) for column in columns.values())
        if value_count != sum(map(len, tags)):  # some events have tags that the first one lacks
            names = dict.fromkeys(chain.from_iterable(tags))
            validate_tags(names, None)
            return _extract_columns(tags, names)
        validate_tags(names, None)
    except ValueError, TypeError:
        return None
    return columns


def _extract_columns(tags: list[Any], names: Mapping[str, None]) -> dict[str, list[Any]]:
    return {TAG_PREFIX + name: list(map(dict.get, tags, repeat(name))) for name in names}


def split_by_tags(tags: Sequence[Any], keys: Sequence[Any]) -> Iterator[tuple[slice, RefusedError | None]]:
    """Yields consecutive runs of events that can share a request, and each invalid event with its error."""
    start = 0
    names: set[str] = set()
    for index, (event_tags, key) in enumerate(zip(tags, keys, strict=True)):
        if event_tags is None:
            continue
        try:
            validate_tags(event_tags, key)
        except RefusedError as error:
            if start < index:
                yield slice(start, index), None
            yield slice(index, index + 1), error
            start, names = index + 1, set()
            continue
        names.update(event_tags)
        if len(names) > TAGS_MAX:
            yield slice(start, index), None
            start, names = index, set(event_tags)
    if start < len(tags):
        yield slice(start, len(tags)), None
