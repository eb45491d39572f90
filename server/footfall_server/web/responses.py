"""Results and errors as JSON, with large integers as strings and bytes as base64."""

import base64

from starlette.responses import JSONResponse

from footfall_protocol.errors import ErrorCode, FootfallError

_EXACT_INTEGER_MAX = 2**53 - 1  # JavaScript and jq round above this
_STATUSES: dict[str, int] = {
    ErrorCode.UNAUTHORIZED: 403,
    ErrorCode.NO_SUCH_COUNTER: 404,
    ErrorCode.CONFLICT: 409,
    ErrorCode.CURSOR_EXPIRED: 410,
    ErrorCode.INTERNAL: 500,
    ErrorCode.OUT_OF_MEMORY: 503,
    ErrorCode.STORAGE: 503,
    ErrorCode.UNAVAILABLE: 503,
}


def json_response(result: object) -> JSONResponse:
    return JSONResponse(_convert_to_portable(result))


def error_response(error: FootfallError, status: int | None = None) -> JSONResponse:
    body = {"error": {"code": error.code, "message": error.message}}
    return JSONResponse(body, status or _STATUSES.get(error.code, 400))


def _convert_to_portable(value: object) -> object:
    match value:
        case int() if abs(value) > _EXACT_INTEGER_MAX:
            return str(value)  # as an id, the same one
        case bytes():
            return {"base64": base64.b64encode(value).decode()}
        case list() | tuple():
            return list(map(_convert_to_portable, value))
        case dict():
            return {name: _convert_to_portable(member) for name, member in value.items()}
    return value
