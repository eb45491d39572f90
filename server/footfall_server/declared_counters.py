"""Creates or alters the stored counters to match those that the config file declares."""

import logging
from typing import Any

from footfall_protocol.commands import COMMANDS
from footfall_protocol.errors import ErrorCode, FootfallError
from footfall_protocol.times import format_duration
from footfall_server.counters.settings import HISTORY_SETTINGS, Settings
from footfall_server.engine.service import Service
from footfall_server.errors import ConfigError

log = logging.getLogger(__name__)

type DeclaredCounters = dict[str, dict[str, Any]]  # the named arguments of `create`, by counter


def resolve_declared_settings(name: str, named: dict[str, Any]) -> Settings:
    arguments = COMMANDS["create"].bind([name, named])
    del arguments["counter"]
    return Settings.resolve(**arguments)


async def declare_counter(service: Service, name: str, named: dict[str, Any]) -> None:
    """Creates counter `name` with the settings in `named`, or alters it to match. Never shortens its history."""
    declared: dict[str, Any] = dict(resolve_declared_settings(name, named).to_reply())
    try:
        try:
            stored = await service.call("create", [name, named])
        except FootfallError as error:
            if error.code != ErrorCode.CONFLICT:
                raise
            stored = await service.call("info", [name])
            if any(
                stored.get(key) != value
                for key, value in declared.items()
                if key not in COMMANDS["alter"].named_by_name
            ):
                raise
        for key in HISTORY_SETTINGS:
            if key in declared and stored[key] > declared[key]:
                durations = (format_duration(stored[key]), format_duration(declared[key]))
                log.warning(
                    "counter %r keeps %s %s, though the config file says %s; to erase the older history, "
                    "run `footfall alter` with --%s", name, key, *durations, key.replace("_", "-"),
                )  # fmt: skip
                declared[key] = stored[key]
        if changes := {key: value for key, value in declared.items() if stored[key] != value}:
            await service.call("alter", [name, changes])
    except FootfallError as error:
        raise ConfigError(f"cannot declare [counters.{name}]: {error.message}") from error
