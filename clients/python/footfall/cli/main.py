"""The entry point: imports the requested subcommand lazily, and prints each error as one line."""

import importlib
import logging
from typing import Any

import click

from footfall.cli.connection import add_connection_options
from footfall.cli.output import format_error
from footfall.cli.repeated_options import reject_repeated_options
from footfall_protocol import __version__
from footfall_protocol.errors import FootfallError

_COMMANDS_BY_MODULE = {
    "admin": "create alter drop counters info ping",
    "queries": "count users online stats series peak retention top last-seen",
    "writes": "record add leave",
    "forget": "forget",
    "velocity": "check retract events",
    "transfer": "export merge pull",
    "replay": "replay",
    "load": "load",
}
_MODULE_BY_COMMAND = {name: module for module, names in _COMMANDS_BY_MODULE.items() for name in names.split()}


class _LazyGroup(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            reject_repeated_options(self, ctx, args)
        return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            reject_repeated_options(command, click.Context(command, ctx, name), arguments)
        return name, command, arguments

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULE_BY_COMMAND)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if module := _MODULE_BY_COMMAND.get(cmd_name.replace("_", "-")):
            command: click.Command = getattr(
                importlib.import_module(f"footfall.cli.commands.{module}"), cmd_name.replace("-", "_")
            )
            return command
        return None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FootfallError as error:
            raise click.ClickException(format_error(error)) from None


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="footfall")
@add_connection_options
def main() -> None:
    """Count active users and recent events on a Footfall server."""
    logging.getLogger("footfall").addHandler(logging.NullHandler())  # commands report failures themselves
