"""The roster, and the descriptions by which work is routed."""

from fastapi import APIRouter, HTTPException

from orchestrator.board.actor import PERSON
from orchestrator.board.shapes import profile_json
from orchestrator.board.team import team
from orchestrator.errors import TriagoError
from orchestrator.operations import profiles
from orchestrator.web.context import OK, Body, Job, Json, TheBoard, TheHome, TheJobs, slowly
from prompts.overrides import HomeFileError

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
    if written.description is not None:
        profiles.set_description(home, PERSON, name, written.description)
    profile = home.roster.get(name)
    return OK | {"profile": profile.name, "description": profile.description}


@router.post("/{name}/describe-auto")
async def describe_auto(board: TheBoard, jobs: TheJobs, name: str, describing: Describing | None = None) -> Json:
    """A failure is 200, with `ok: false` and a `reason`."""
    overwrite = bool(describing and describing.overwrite)
    try:
        described = await slowly(
            lambda: profiles.describe_auto(board, PERSON, [name], Job(), overwrite=overwrite, models=jobs.models)
        )
    except (TriagoError, HomeFileError) as error:
        described = [profiles.Described(name, False, str(error))]
    return described[0].json()
