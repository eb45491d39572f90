"""Builds subcommands from the protocol's command table."""

import shlex
from collections.abc import Callable
from typing import Any

import click

from footfall.cli import parameter_types as types
from footfall.cli.connection import add_connection_options
from footfall.cli.repeated_options import reject_repeated_options
from footfall_protocol import arguments as argument_types
from footfall_protocol import compound_arguments as compound
from footfall_protocol import shared_arguments as shared
from footfall_protocol.arguments import Argument
from footfall_protocol.commands import CLOCKS, COMMANDS, KINDS, ROLES


class _Selection(click.ParamType[dict[str, Any]]):
    """The options of `count` in one argument. Its time zone defaults to the command's."""

    name = "'options'"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> dict[str, Any]:
        parser = click.Command(None, params=list(map(_build_option, shared.RANGE)), add_help_option=False)
        defaults = {"tz": zone} if (zone := types.get_zone_name(ctx)) else {}
        try:
            words = shlex.split(value)
            reject_repeated_options(parser, click.Context(parser), words)
            return parser.make_context(None, words, ctx, default_map=defaults).params
        except (click.UsageError, ValueError) as error:
            problem = error.format_message() if isinstance(error, click.UsageError) else str(error)
            advice = "Write options of count, such as '--window 7d --where action=buy'"
            raise click.BadParameter(f"{problem.rstrip('.')}. {advice}", ctx, param) from None


def _make_repeatable(
    parameter_type: click.ParamType[Any], combine: Callable[[tuple[Any, ...]], object] = list
) -> dict[str, Any]:
    return {
        "type": parameter_type,
        "multiple": True,
        "callback": lambda _context, _option, values: combine(values) if values else None,
    }


_CLIENT_MANAGED_ARGUMENTS = ("seq", "settled", "resent_after", "sent_at", "cursor", "age")
_CHOICES = {"kind": KINDS, "clock": CLOCKS, "role": ROLES, "cohort": ("new", "active")}
_SINGULAR_FLAGS = {"tags": "--tag", "limits": "--limit"}
_PARAMETERS: dict[argument_types.ArgumentType, dict[str, Any]] = {
    argument_types.TEXT: {},
    argument_types.TIME: {"type": types.TIME},
    argument_types.TIME_COLUMN: {"type": types.TIME},
    argument_types.DURATION: {"type": types.DURATION},
    argument_types.DURATIONS: {"type": types.DURATIONS},
    argument_types.NON_NEGATIVE_INTEGER: {"type": types.COUNT, "metavar": "N"},
    argument_types.NUMBER_COLUMN: {"type": float},
    argument_types.FLAG: {"is_flag": True},
    argument_types.ID: {"type": types.ID},
    argument_types.ID_COLUMN: {"type": types.ID},
    argument_types.KEYS: _make_repeatable(types.ID),
    argument_types.TAGS: _make_repeatable(types.TAG, types.combine_tags),
    compound.TIME_OR_DATE: {"type": types.TIME_OR_DATE},
    compound.STEP: {"type": types.STEP},
    compound.TAG_FILTER: _make_repeatable(types.TAG, types.combine_tag_filter),
    compound.TAG_NAMES: {"type": types.TAG_NAMES},
    compound.GROUPING: _make_repeatable(click.STRING) | {"metavar": "TAG"},
    compound.LIMITS: _make_repeatable(types.LIMIT),
    shared.SELECTIONS: _make_repeatable(_Selection()),
}


def build_command(
    method: str, *, exclude: tuple[str, ...] = ()
) -> Callable[[Callable[..., None]], click.Command]:
    """Returns a decorator that builds the command for `method`. Omitted arguments are passed as None."""
    specification = COMMANDS[method]
    omitted = (*_CLIENT_MANAGED_ARGUMENTS, *exclude)
    parameters: list[click.Parameter] = [
        *map(_build_argument, specification.required),
        *(_build_option(argument) for argument in specification.named if argument.name not in omitted),
    ]

    def decorate(function: Callable[..., None]) -> click.Command:
        help_text = f"{specification.help}\n\n{function.__doc__ or ''}"
        create_command = click.command(method.replace("_", "-"), params=parameters, help=help_text)
        return create_command(add_connection_options(function))

    return decorate


def _build_argument(argument: Argument) -> click.Argument:
    is_column = argument.type is argument_types.ID_COLUMN
    # Other columns may come from standard input.
    is_required = not is_column or argument is shared.KEYS_OF_EVENT
    return click.Argument(
        [argument.name], nargs=-1 if is_column else 1, required=is_required, **_PARAMETERS[argument.type]
    )


def _build_option(argument: Argument) -> click.Option:
    settings = _PARAMETERS[argument.type]
    if argument.name in _CHOICES:
        settings = {"type": click.Choice(_CHOICES[argument.name], case_sensitive=False)}
    elif argument is shared.TIME_ZONE:
        settings = {"metavar": "ZONE", "is_eager": True}  # times and selections are read in it
    flag = _SINGULAR_FLAGS.get(argument.name, f"--{argument.name.replace('_', '-')}")
    help_text = argument.help + (" May be repeated." if settings.get("multiple") else "")
    return click.Option([flag, argument.name], help=help_text, **settings)
