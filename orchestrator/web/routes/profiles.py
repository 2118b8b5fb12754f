"""The roster, and the descriptions by which work is routed."""

from fastapi import APIRouter, HTTPException

from orchestrator import limits
from orchestrator.board.shapes import profile_json
from orchestrator.board.team import team
from orchestrator.web.context import OK, Body, Json, TheBoard, TheDesk, TheHome, slowly

router = APIRouter(prefix="/profiles", tags=["Profiles"])


class Description(Body):
    description: str | None = None


class Describing(Body):
    overwrite: bool = False
    """Replace a description that a person wrote."""


@router.get("")
def list_profiles(home: TheHome) -> Json:
    return {"profiles": [profile_json(home, profile) for profile in team(home).all()]}


@router.patch("/{name}")
def describe(home: TheHome, name: str, written: Description) -> Json:
    if home.roster.find(name) is None:
        raise HTTPException(404, f"There is no profile '{name}' on this host.")
    limits.check_text("description", written.description)
    home.ensure()
    if written.description is not None:
        home.roster.set_description(name, written.description)
    profile = home.roster.get(name)
    return OK | {"profile": profile.name, "description": profile.description}


@router.post("/{name}/describe-auto")
async def describe_auto(board: TheBoard, desk: TheDesk, name: str, describing: Describing | None = None) -> Json:
    """A failure is 200, with `ok: false` and a `reason`."""
    overwrite = bool(describing and describing.overwrite)
    return (await slowly(lambda: desk.describe(board, name, overwrite=overwrite))).json()
