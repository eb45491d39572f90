"""What the service needs of one machine's counters, or of a cluster's."""

from typing import Any, Protocol

import trio

from footfall_server.engine.callbacks import Done, IsAbandoned
from footfall_server.engine.journal import CommitSignal
from footfall_server.engine.journal_entry import JournalEntry
from footfall_server.engine.request_table import RequestTable
from footfall_server.engine.state_machine import StateMachine


class Backend(Protocol):
    @property
    def is_ordered(self) -> bool:
        """Whether all calls take effect in the order in which they are made.

        Otherwise only one connection's table requests do.
        """

    @property
    def table_methods(self) -> frozenset[str]:
        """The methods that `execute` takes."""

    @property
    def commit_signal(self) -> CommitSignal | None: ...

    @property
    def needs_scheduler(self) -> bool:
        """Whether a reply may depend on another trio task."""

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None: ...

    def execute(self, table: RequestTable) -> None:
        """Takes a stamped table, and reports through its `on_progress`."""

    def write(self, entry: JournalEntry, done: Done) -> None:
        """May raise a refusal at once, as may `query`."""

    def query(
        self, method: str, arguments: dict[str, Any], done: Done, is_abandoned: IsAbandoned | None = None
    ) -> None:
        """`counters`, or any method that reads one counter. It may keep and change `arguments`."""

    def get_local_states(self) -> list[StateMachine]:
        """The state of each partition that this process holds."""

    def is_locked(self, counter: str) -> bool:
        """Whether a request for `counter` would now wait for long work."""

    def get_metrics(self) -> dict[str, Any]:
        """Returns its part of `info`."""
