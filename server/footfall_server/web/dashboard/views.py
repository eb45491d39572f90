"""`/view/NAME`: what the dashboard's panels poll. A token is checked first, then all viewers share one result."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from footfall_protocol.commands import COMMANDS
from footfall_protocol.errors import FootfallError
from footfall_protocol.replies import CounterInfo, CounterReply
from footfall_protocol.times import format_duration
from footfall_server.auth import Grant
from footfall_server.engine.backend import Backend
from footfall_server.engine.service import Service
from footfall_server.web.dashboard import history, keys, periods
from footfall_server.web.dashboard.counter_view import CounterView
from footfall_server.web.dashboard.query_cache import QueryCache
from footfall_server.web.erasures import get_counts_version, get_ids_version
from footfall_server.web.responses import json_response
from footfall_server.web.window_presets import get_window_presets

PAGE_SIZE = 12
_PANEL_METHODS = {
    "history": "series",
    "breakdown": "top",
    "actives": "series",
    "retention": "retention",
    "key": "events",
}


def create_dashboard_routes(service: Service) -> list[Route]:
    views = _Views(service)
    handlers = {
        "counters": views.list_counters,
        "counter": views.get_counter,
        "history": views.get_history,
        "breakdown": views.get_breakdown,
        "actives": views.get_actives,
        "retention": views.get_retention,
        "key": views.get_key,
    }
    return [Route(f"/view/{name}", handler) for name, handler in handlers.items()]


class _Views:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._live_cache = QueryCache(ttl_seconds_min=1.5, ttl_seconds_max=10, time_fraction=0.01)
        self._panel_cache = QueryCache(ttl_seconds_min=4, ttl_seconds_max=900, time_fraction=0.01)

    async def list_counters(self, request: Request) -> Response:
        """One page of the counters whose names contain `find`, each with its live number."""
        search_text = request.query_params.get("find", "").strip().casefold()
        grant: Grant = request.auth
        grant.check_method(COMMANDS["counters"])
        all_counters: list[CounterReply] = await self._call_cached("counters")
        counters = [counter for counter in all_counters if grant.includes_counter(counter["name"])]
        matches = [counter for counter in counters if search_text in counter["name"].casefold()]
        matches.sort(key=lambda counter: counter["name"].casefold() != search_text)
        page_count = max(-(-len(matches) // PAGE_SIZE), 1)
        page_text = request.query_params.get("page", "")[:9]
        page = min(max(int(page_text), 1), page_count) if page_text.isdecimal() else 1
        rows = [
            {name: counter.get(name) for name in ("name", "kind", "window")}
            | {"number": await self._get_live_number(counter)}
            for counter in matches[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
        ]
        return json_response(
            {"total": len(counters), "page": page, "page_count": page_count, "counters": rows}
        )

    async def get_counter(self, request: Request) -> Response:
        view = await self._parse_view(request, "count")
        info, count = view.info, None
        if info["kind"] != "events":
            count = await self._live_cache.get(
                replace(view, tz="").cache_key,
                partial(view.query_filtered, "count", window=view.window),
                get_counts_version(self._service.backend),
            )
        panels = [
            panel
            for panel, method in _PANEL_METHODS.items()
            if info["kind"] in COMMANDS[method].kinds
            and request.auth.has_permission(COMMANDS[method].permission)
            and (panel != "history" or info.get("history") != 0)
            and (panel not in ("actives", "retention") or periods.has_calendar_history(info))
        ]
        result = {
            "info": info,
            "count": count,
            "panels": panels,
            "windows": [format_duration(window) for window in get_window_presets(info)],
            "window": format_duration(view.window),
        }
        if "history" in panels:
            time_range = history.select_range(info, request.query_params.get("range"))
            result |= {"ranges": history.list_ranges(info), "range": time_range}
        return json_response(result)

    async def get_history(self, request: Request) -> Response:
        view = await self._parse_view(request, "series")
        # Only `fixed` has today's peak, and its history has no tags.
        view = replace(view, where={}) if view.info["kind"] == "fixed" else replace(view, tz="UTC")
        time_range = history.select_range(view.info, request.query_params.get("range"))
        return await _respond(self._panel_cache, history.compute_history, view, time_range)

    async def get_breakdown(self, request: Request) -> Response:
        view = await self._parse_view(request, "top")
        return await _respond(self._panel_cache, keys.compute_breakdown, view, get_version=get_ids_version)

    async def get_actives(self, request: Request) -> Response:
        view = await self._parse_view(request, "series")
        return await _respond(self._panel_cache, periods.compute_actives, view)

    async def get_retention(self, request: Request) -> Response:
        view = await self._parse_view(request, "retention")
        unit = "week" if request.query_params.get("cohort_step") == "week" else "day"
        cohort = "active" if request.query_params.get("cohort") == "active" else "new"
        return await _respond(self._panel_cache, periods.compute_retention, view, unit, cohort)

    async def get_key(self, request: Request) -> Response:
        view = await self._parse_view(request, "events")
        key = keys.parse_key(request.query_params)
        return await _respond(
            self._live_cache, keys.compute_key_details, view, key, get_version=get_ids_version
        )

    async def _parse_view(self, request: Request, method: str) -> CounterView:
        """Refuses unless the request's token and the counter's kind allow `method`."""
        name, command = request.query_params.get("counter", ""), COMMANDS[method]
        grant: Grant = request.auth
        grant.check_method(command)
        grant.check_counter(name)
        info: CounterInfo = await self._call_cached("info", name)
        if info["kind"] not in command.kinds:
            raise command.make_unsupported_error(info["kind"])
        return CounterView.parse(self._service, info, request.query_params)

    async def _get_live_number(self, counter: CounterReply) -> object:
        method, field = ("info", "keys") if counter["kind"] == "events" else ("count", "count")
        try:
            return (await self._call_cached(method, counter["name"]))[field]
        except FootfallError:
            return None

    async def _call_cached(self, method: str, *required: str) -> Any:
        call = partial(self._service.call, method, [*required])
        return await self._live_cache.get(
            (method, *required), call, get_counts_version(self._service.backend)
        )


async def _respond(
    cache: QueryCache,
    compute: Callable[..., Awaitable[object]],
    view: CounterView,
    *arguments: str | bytes,
    get_version: Callable[[Backend], Hashable] = get_counts_version,
) -> Response:
    """Caches the encoded body, so that a hit costs no serialization."""

    async def compute_body() -> bytes:
        return bytes(json_response(await compute(view, *arguments)).body)

    version = get_version(view.service.backend)
    body = await cache.get((compute, view.cache_key, *arguments), compute_body, version)
    return Response(body, media_type="application/json")
