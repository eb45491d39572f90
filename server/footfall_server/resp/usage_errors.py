"""The errors for commands that the transcoder cannot turn into a request."""

from footfall_protocol.arguments import abbreviate_value
from footfall_protocol.commands import COMMANDS, Command
from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_server.resp import command_transcoder as problems
from footfall_server.resp.command_schema import METHOD_PREFIX
from footfall_server.resp.json_transcoder import DEPTH_MAX


def _format_name(command: Command) -> str:
    return (METHOD_PREFIX + command.name).upper()


def _format_usage(command: Command) -> str:
    required = [argument.name for argument in command.required]
    named = [f"[{argument.name.upper()} value]" for argument in command.named]
    return " ".join([_format_name(command), *required, *named])


def make_usage_error(problem: int, name: str, offending_word: bytes) -> RefusedError:
    """`name` is the command's first word in lower case."""
    word = abbreviate_value(offending_word.decode(errors="replace"))
    if problem == problems.NO_METHOD:
        names = ", ".join(map(_format_name, COMMANDS.values()))
        return RefusedError(
            ErrorCode.BAD_REQUEST,
            f"unknown command {word}; this is Footfall, whose commands have the form "
            f"FF.RECORD counter user: {names}",
        )
    if problem == problems.DEEP_JSON:
        return RefusedError(ErrorCode.TOO_LARGE, f"the JSON of {word} nests over {DEPTH_MAX} deep")
    command = COMMANDS[name.removeprefix(METHOD_PREFIX)]
    usage = f"usage: {_format_usage(command)}; give a list by repeating the argument's name"
    messages = {
        problems.MISSING_ARGUMENT: f"a required argument is missing; {usage}",
        problems.UNKNOWN_ARGUMENT: f"{_format_name(command)} has no argument {word}; {usage}",
        problems.MISSING_VALUE: f"argument {word} has no value; {usage}",
        problems.INVALID_JSON: f'the value of {word} must be JSON text, such as {{"name":"value"}}; '
        "in a shell or redis-cli, put it in single quotes",
    }
    return RefusedError(ErrorCode.BAD_REQUEST, messages[problem])
