"""The files that a person gives to the page."""

from typing import Annotated

from fastapi import APIRouter, Query

from orchestrator.operations import transfer
from orchestrator.web.context import OK, Json

router = APIRouter(tags=["Board"])


@router.get("/file-name")
def check_file_name(name: Annotated[str, Query(max_length=1000)]) -> Json:
    """Refuses a name that is like a secret's. The page asks before it reads a file. Nothing is opened here."""
    transfer.check_file_name(name)
    return OK
