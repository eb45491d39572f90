"""Rejects a repeated single-valued option, of which click would silently keep the last value."""

from collections import Counter

import click


class RepeatedOptionError(click.UsageError):
    def __init__(self, flag: str) -> None:
        super().__init__(f"{flag} takes one value and was given more than once; pass it once")


def reject_repeated_options(command: click.Command, context: click.Context, arguments: list[str]) -> None:
    _, _, occurrences = command.make_parser(context).parse_args(list(arguments))
    for option, count in Counter(occurrences).items():
        if count > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            raise RepeatedOptionError(option.opts[0])
