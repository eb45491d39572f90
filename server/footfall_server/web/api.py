"""`/api/METHOD`: every method of the command table by POST, and those that only read also by GET."""

from typing import Any

import trio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from footfall_protocol.arguments import abbreviate_value
from footfall_protocol.commands import COMMANDS, Command
from footfall_protocol.errors import ErrorCode, FootfallError, RefusedError
from footfall_server.auth import FULL_ACCESS
from footfall_server.engine.service import Service
from footfall_server.web.arguments import SENDER_ARGUMENTS, parse_json_body, parse_query_string
from footfall_server.web.pipeline import Pipeline
from footfall_server.web.responses import error_response, json_response

HTTP_COMMANDS = {name: command for name, command in COMMANDS.items() if name not in ("hello", "goodbye")}

_SMALL_BODY_BYTES = 64 * 1024


class Api:
    def __init__(self, service: Service, pipeline: Pipeline) -> None:
        self._service, self._pipeline, self._limits = service, pipeline, service.limits
        self._body_bytes = 0  # of all unanswered requests

    async def list_methods(self, request: Request) -> Response:
        return json_response(
            {
                name: {
                    "help": command.help,
                    "writes": command.writes,
                    "required": {argument.name: argument.help for argument in command.required},
                    "named": {
                        argument.name: argument.help
                        for argument in command.named
                        if argument.name not in SENDER_ARGUMENTS
                    },
                }
                for name, command in HTTP_COMMANDS.items()
            }
        )

    async def call_method(self, request: Request) -> Response:
        method = request.path_params["method"]
        if not (command := HTTP_COMMANDS.get(method)):
            message = f"HTTP has no method {abbreviate_value(method)}; there are: {', '.join(HTTP_COMMANDS)}"
            return error_response(RefusedError(ErrorCode.UNSUPPORTED, message), 404)
        if command.writes and request.method != "POST":
            response = error_response(RefusedError(ErrorCode.UNSUPPORTED, f"{method} writes; use POST"), 405)
            response.headers["allow"] = "POST"
            return response
        # A browser never adds a bearer token by itself, so this also rules out cross-site writes.
        if command.writes and request.auth is FULL_ACCESS:
            raise RefusedError(
                ErrorCode.UNAUTHORIZED,
                f"{method} over HTTP needs a token, and this server has none; start it with --token-file",
            )
        request.auth.check_method(command)
        if request.method == "POST":
            return await self._answer_post(request, command)
        params = parse_query_string(command, request.scope["query_string"])
        result = await self._call(request, command, params)
        return await trio.to_thread.run_sync(json_response, result)  # a page of users is long

    async def _answer_post(self, request: Request, command: Command) -> Response:
        if request.scope["query_string"]:
            raise RefusedError(
                ErrorCode.BAD_REQUEST, "POST takes its arguments in a JSON body, not in the URL"
            )
        if (encoding := request.headers.get("content-encoding", "identity")) != "identity":
            message = (
                f"Content-Encoding {abbreviate_value(encoding)} is not supported; send the body uncompressed"
            )
            return error_response(RefusedError(ErrorCode.UNSUPPORTED, message), 415)
        body = bytearray()
        try:
            if not await self._read_body(request, body):
                message = f"the body is over {self._limits.frame_bytes_max:,} bytes; send smaller batches"
                return error_response(RefusedError(ErrorCode.TOO_LARGE, message), 413)
            result = await self._call(request, command, parse_json_body(command, body))
        except ClientDisconnect:
            raise RefusedError(ErrorCode.BAD_REQUEST, "the body is incomplete or malformed") from None
        finally:
            self._body_bytes -= len(body)
        if command.writes and len(body) <= _SMALL_BODY_BYTES:
            return json_response(result)
        return await trio.to_thread.run_sync(json_response, result)

    async def _read_body(self, request: Request, body: bytearray) -> bool:
        """Appends to `body`. Returns False if it is too large."""
        if int(request.headers.get("content-length", 0)) > self._limits.frame_bytes_max:
            return False
        has_more = True
        while has_more:
            message = await request.receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            body += message["body"]
            self._body_bytes += len(message["body"])
            if len(body) > self._limits.frame_bytes_max:
                return False
            if self._body_bytes > max(self._limits.total_input_bytes_max // 2, self._limits.frame_bytes_max):
                raise FootfallError(
                    ErrorCode.UNAVAILABLE, "unanswered bodies take half of --total-input-bytes-max; try again"
                )
            has_more = message["more_body"]
        return True

    async def _call(self, request: Request, command: Command, params: list[Any]) -> Any:
        peer = f"{request.client.host}:{request.client.port}" if request.client else ""
        if not (command.writes and command.name in self._service.backend.table_methods):
            try:
                return await self._service.call(command.name, params, request.auth, peer)
            except FootfallError as error:
                self._service.metrics.refused_requests[error.code] += 1
                raise
        (result,) = await self._pipeline([(command.name, params)], request.auth, peer)
        if isinstance(result, FootfallError):
            raise result
        return result
