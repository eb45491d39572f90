"""`footfall forget`: erases ids on every server that may hold them."""

from contextlib import suppress
from typing import Any

import click

from footfall.cli.command_factory import build_command
from footfall.cli.connection import connect, get_server_addresses, is_json_output
from footfall.cli.input_ids import get_input_ids
from footfall.cli.output import echo_json, escape_text, format_error
from footfall_protocol.errors import FootfallError
from footfall_protocol.ids import Id


@build_command("forget")
def forget(counter: str, users: tuple[Id, ...], **named: Any) -> None:
    """Without USERS, reads one id a line from standard input. Repeat --server to erase on several servers."""
    user_ids = list(get_input_ids(users))
    addresses = [*_split_failover_list(address) for address in get_server_addresses()]

    def forget_on(address: str) -> dict[str, Any]:
        with connect(address) as client:
            found_count = client.forget(counter, user_ids, **named)
        return {"accepted": len(user_ids), "refused": {}, "found": found_count}

    if len(addresses) == 1:
        result = forget_on(addresses[0])
        if is_json_output():
            echo_json(result)
        else:
            click.echo(_format_result(result))
        return
    results: list[dict[str, Any]] = []
    for address in addresses:
        try:
            results.append({"server": address, **forget_on(address)})
        except FootfallError as error:
            results.append({"server": address, "error": format_error(error)})
    if is_json_output():
        echo_json(results)
    else:
        for result in results:
            click.echo(escape_text(f"{result['server']}: {_format_result(result)}"))
    if failed := [result["server"] for result in results if "error" in result]:
        raise click.ClickException(escape_text(f"forget failed on {', '.join(failed)}; repeat it there"))


def _split_failover_list(failover_list: str) -> list[str]:
    """Splits `failover_list`, since each server may hold the ids. The nodes of a cluster stay one entry."""
    addresses = [address.strip() for address in failover_list.split(",")]
    if len(addresses) > 1:
        with suppress(FootfallError), connect(failover_list) as client:
            if client.info()["storage"] == "cluster":
                return [failover_list]
    return addresses


def _format_result(result: dict[str, Any]) -> str:
    if "error" in result:
        return f"failed: {result['error']}"
    return f"{result['accepted']:,} accepted, {result['found']:,} found"
