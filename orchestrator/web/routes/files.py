"""The files that a person gives to the page."""

from typing import Annotated

from fastapi import APIRouter, Query

from orchestrator.credentials import KEY_FILE_TEXT
from orchestrator.operations import transfer
from orchestrator.web.context import OK, Json

router = APIRouter(tags=["Board"])


@router.get("/file-name")
def check_file_name(name: Annotated[str, Query(max_length=1000)]) -> Json:
    """Refuses a name that is like a secret's. The page asks before it reads a file. Nothing is opened here.

    A text in which `key_pattern` is found holds a key or a certificate. The page tests for that, so it never sends one.
    """
    transfer.check_file_name(name)
    return OK | {"key_pattern": KEY_FILE_TEXT.pattern}
