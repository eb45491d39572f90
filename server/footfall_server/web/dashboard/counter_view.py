"""A counter as one dashboard views it: with a window, a tag filter and a time zone."""

import json
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Self, cast

from footfall_protocol.arguments import abbreviate_value
from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.replies import CounterInfo
from footfall_protocol.shared_arguments import WHERE
from footfall_protocol.times import format_duration
from footfall_server.engine.service import Service
from footfall_server.web.window_presets import get_window_presets

_SETTING_NAMES = ("name", "kind", "clock", "window", "max_window", "bucket", "grace", "history")


@dataclass(frozen=True)
class CounterView:
    service: Service
    info: CounterInfo
    window: float
    where: dict[str, list[str]]
    tz: str

    @classmethod
    def parse(cls, service: Service, info: CounterInfo, parameters: Mapping[str, str]) -> Self:
        """A `window` that is not a preset of the counter gives its default window."""
        presets = {format_duration(window): window for window in get_window_presets(info)}
        window = presets.get(parameters.get("window", ""), info["window"])
        return cls(service, info, window, _parse_where(parameters.get("where")), parameters.get("tz", "UTC"))

    @property
    def cache_key(self) -> Hashable:
        """Changes when the counter is altered, and when it gets its first event or key."""
        settings = tuple(map(self.info.get, _SETTING_NAMES))
        state = self.info["now"] is None, self.info["keys"] == 0
        return settings, state, self.window, json.dumps(self.where, sort_keys=True), self.tz

    async def query(self, method: str, *required: object, **named: object) -> Any:
        return await self.service.call(method, [self.info["name"], *required, named])

    async def query_filtered(self, method: str, **named: object) -> Any:
        return await self.query(method, **named, **({"where": self.where} if self.where else {}))


def _parse_where(text: str | None) -> dict[str, list[str]]:
    if not text:
        return {}
    try:
        return cast(dict[str, list[str]], WHERE.read(json.loads(text)))
    except ValueError, RecursionError:
        message = f'`where` must be JSON such as {{"region": ["eu"]}}, not {abbreviate_value(text)}'
        raise RefusedError(ErrorCode.BAD_REQUEST, message) from None
