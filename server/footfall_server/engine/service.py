"""The methods of the protocol, over any backend. Every protocol comes in through here."""

from collections.abc import Callable
from functools import partial
from time import perf_counter_ns
from typing import Any, cast

import numpy as np
import psutil

from footfall_protocol import __version__
from footfall_protocol.commands import ACCESS_LEVELS, COMMANDS, Command
from footfall_protocol.errors import ErrorCode, FootfallError, RefusedError
from footfall_protocol.replies import CounterReply, ServerInfo
from footfall_protocol.times import to_seconds
from footfall_server.auth import AUDITED_METHODS, FULL_ACCESS, Grant, authorize_request
from footfall_server.counters.export_chunk import read_chunk
from footfall_server.counters.settings import Settings
from footfall_server.engine.backend import Backend
from footfall_server.engine.callbacks import Done, IsAbandoned, await_callback
from footfall_server.engine.clock import Clock
from footfall_server.engine.journal_entry import JournalEntry
from footfall_server.engine.latency import RequestLatencies
from footfall_server.engine.managed_counter import count_by_code
from footfall_server.engine.metrics import Metrics
from footfall_server.engine.request_table import RequestTable
from footfall_server.engine.table_runner import build_write_reply
from footfall_server.limits import Limits
from footfall_server.native.arrays import U8


class Service:
    def __init__(self, backend: Backend, clock: Clock, limits: Limits) -> None:
        self.backend, self.clock, self.limits, self.metrics = backend, clock, limits, Metrics()
        self.latencies = RequestLatencies(limits.slow_query_ms)
        self._start_time = clock.now()
        # Takes a table that is stamped with `clock` and holds only authorized requests.
        self.execute: Callable[[RequestTable], None] = backend.execute
        self._direct_methods = {
            access: frozenset(
                name for name in backend.table_methods if _is_direct(COMMANDS[name], permissions)
            )
            for access, permissions in ACCESS_LEVELS.items()
        }

    def get_direct_methods(self, grant: Grant | None) -> frozenset[str]:
        """Returns the table methods for which a check of the counter's name can replace `authorize_request`."""
        return self._direct_methods[grant.access] if grant else frozenset()

    async def call(self, method: str, params: list[Any], grant: Grant | None = None, peer: str = "") -> Any:
        """As a request on the wire, for any method that carries no events. Raises its error.

        Without `grant` it is the server's own request, which is not restricted, logged or timed.
        """
        command, is_cancelled = COMMANDS[method], False
        arguments = authorize_request(grant, command, params, peer) if grant else command.bind(params)
        start = self.start if grant else self._dispatch
        try:
            return await await_callback(
                lambda done: start(method, arguments, done, lambda: is_cancelled, grant or FULL_ACCESS)
            )
        finally:
            is_cancelled = True

    def start(
        self,
        method: str,
        arguments: dict[str, Any],
        done: Done,
        is_abandoned: IsAbandoned | None = None,
        grant: Grant = FULL_ACCESS,
    ) -> None:
        """Takes arguments as `authorize_request` returns them. May raise a refusal at once."""
        counter, start_ns = arguments.get("counter"), perf_counter_ns()

        def finish(result: object) -> None:
            self.latencies.record_request(method, counter, perf_counter_ns() - start_ns)
            done(result)

        self._dispatch(method, arguments, finish, is_abandoned, grant)

    def _dispatch(
        self,
        method: str,
        arguments: dict[str, Any],
        done: Done,
        is_abandoned: IsAbandoned | None,
        grant: Grant,
    ) -> None:
        if method == "ping":
            done("pong")
        elif method == "info" and not arguments:
            done(self.get_info(grant))
        elif method == "counters":
            self.backend.query(method, arguments, partial(_finish_listing, grant, done), is_abandoned)
        elif method == "count" and not grant.has_permission("read"):
            self.backend.query(method, arguments | {"is_restricted": True}, done, is_abandoned)
        elif method == "merge":
            batch, *details = chunk = read_chunk(arguments["chunk"])
            stored = dict(zip(chunk._fields[1:], details, strict=True))
            self.backend.write(
                JournalEntry(method, arguments["counter"], stored, batch), partial(_finish_merge, done)
            )
        elif COMMANDS[method].writes:
            counter = arguments.pop("counter", "")
            if method == "create":
                arguments = {
                    "settings": Settings.resolve(**arguments).dump(),
                    "counters_max": self.limits.counters_max,
                }
            self.backend.write(JournalEntry(method, counter, arguments), done)
        elif arguments.get("limit", 0) > self.limits.page_users_max:
            raise RefusedError(ErrorCode.TOO_LARGE, f"limit is at most {self.limits.page_users_max:,}")
        else:
            self.backend.query(method, arguments, done, is_abandoned)

    def get_info(self, grant: Grant) -> ServerInfo:
        now = self.clock.now()
        info = {
            "version": __version__,
            "now": to_seconds(now),
            "uptime": to_seconds(now - self._start_time),
            "connections": self.metrics.connection_count,
            **self.backend.get_metrics(),
            "memory_bytes_max": self.limits.memory_bytes_max,
            "resident_bytes": psutil.Process().memory_info().rss,
            "accepted": self.metrics.accepted_count,
            "refused": self.metrics.get_refusals(),
        }
        return cast(ServerInfo, info | self._sum_visible_counters(grant) if grant.is_scoped else info)

    def _sum_visible_counters(self, grant: Grant) -> dict[str, Any]:
        """Replaces the totals that would reveal the activity of other counters."""
        counters = [
            target.managed
            for state in self.backend.get_local_states()
            for name, target in state.counters.items()
            if grant.includes_counter(name)
        ]
        refused_counts = np.zeros_like(self.metrics.refused_counts)
        for managed in counters:
            refused_counts += managed.refused_counts
        return {
            "counters": len({managed.name for managed in counters}),
            "memory_bytes": sum(managed.memory_bytes for managed in counters),
            "accepted": sum(managed.accepted_count for managed in counters),
            "refused": count_by_code(refused_counts, {}),
        }


def _is_direct(command: Command, permissions: tuple[str, ...]) -> bool:
    return command.permission in permissions and command.name not in AUDITED_METHODS


def _finish_listing(grant: Grant, done: Done, result: list[CounterReply] | FootfallError) -> None:
    if grant.is_scoped and not isinstance(result, FootfallError):
        result = [counter for counter in result if grant.includes_counter(counter["name"])]
    done(result)


def _finish_merge(done: Done, result: U8 | FootfallError) -> None:
    done(result if isinstance(result, FootfallError) else build_write_reply(result))
