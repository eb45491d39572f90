"""`/healthz` and `/readyz`."""

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from footfall_protocol.replies import ServerInfo
from footfall_server.engine.service import Service


async def answer_probe(service: Service, request: Request) -> Response:
    """While the server is serving, both probes have this answer."""
    info: ServerInfo = await service.call("info", [])
    partitions = info.get("partitions", [])
    if info["storage"] == "failing":
        return PlainTextResponse("storage is failing, so writes are refused; see the server's log\n", 503)
    if losses := [partition["data_loss"] for partition in partitions if "data_loss" in partition]:
        return PlainTextResponse("\n".join(losses) + "\n", 503)
    if unreachable := [
        str(entry["partition"]) for entry in partitions if entry["held"] and entry["lag"] is None
    ]:
        return PlainTextResponse(f"cannot reach the journal of partition {', '.join(unreachable)}\n", 503)
    return PlainTextResponse("ok\n")
