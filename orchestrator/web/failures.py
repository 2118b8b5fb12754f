"""Puts an expected failure into an HTTP status and Hermes's {"detail": text}."""

import json

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError

from orchestrator.errors import ConfigError, Conflict, StoreError, TriagoError, UnknownTask
from prompts.overrides import HomeFileError

# The most particular class decides.
_STATUSES: dict[type[Exception], int] = {
    TriagoError: 400,
    UnicodeEncodeError: 400,
    UnknownTask: 404,
    Conflict: 409,
    ConfigError: 409,
    HomeFileError: 409,
    RequestValidationError: 422,
    StoreError: 503,
    OSError: 503,
}


def explain_failures(app: FastAPI) -> None:
    for kind, status in _STATUSES.items():

        async def answer(_: Request, error: Exception, status: int = status) -> Response:
            return Response(json.dumps({"detail": _words(error)}), status, media_type="application/json")

        app.add_exception_handler(kind, answer)


def _words(error: Exception) -> str:
    if isinstance(error, RequestValidationError):
        return "; ".join(f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors()[:5])
    return "The request holds text that is not valid Unicode." if isinstance(error, UnicodeEncodeError) else str(error)
