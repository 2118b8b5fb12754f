"""How REST answers a failure: with a status, and the problem as data."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from orchestrator.domain.problem import (
    ConfigError,
    Conflict,
    Problem,
    StoreError,
    TriagoError,
    UnknownTask,
    problem_of,
)
from orchestrator.views.wording import shown
from prompts.overrides import HomeFileError

# The HTTP status for each exception. The most specific class wins.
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
# Python's own names for these differ between its versions.
_CODES = {413: "too_large", 422: "wrong_shape"}
# For each of pydantic's faults that a person can type their way into.
_WANTED = {
    "float_parsing": "a number",
    "finite_number": "a number",
    "int_parsing": "a whole number",
    "greater_than_equal": "at least {ge:,.0f}",
    "less_than_equal": "at most {le:,.0f}",
    "string_too_long": "at most {max_length:,} characters",
}


def problem_json(problem: Problem) -> dict[str, Any]:
    return asdict(shown(problem))


def refusal(status: int, cause: Problem | str, headers: Mapping[str, str] | None = None, **more: object) -> Response:
    """A cause that is only a sentence takes its code from the status."""
    if isinstance(cause, str):
        cause = Problem(_CODES.get(status) or HTTPStatus(status).name.lower(), cause)
    # JSONResponse cannot encode half a surrogate pair, which a sentence may quote from the request.
    return Response(json.dumps(problem_json(cause) | more), status, headers, "application/json")


def answer_failures(app: FastAPI) -> None:
    for kind, status in _STATUSES.items():
        app.add_exception_handler(kind, lambda _, error, status=status: refusal(status, _problem(error)))

    @app.exception_handler(HTTPException)
    def answer(_: Request, error: HTTPException) -> Response:
        return refusal(error.status_code, error.detail, error.headers)


def _problem(error: Exception) -> Problem:
    if isinstance(error, UnicodeEncodeError):
        return Problem("invalid_input", "The request holds text that is not valid Unicode.")
    if not isinstance(error, RequestValidationError):
        return problem_of(error)
    first, *_ = faults = error.errors()[:5]
    sentence = "; ".join(f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in faults)
    wanted = _WANTED.get(first["type"], "").format(**first.get("ctx", {}))
    return Problem(_CODES[422], sentence, for_page=wanted and f"That must be {wanted}.")
