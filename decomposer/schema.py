"""The reply that a model gives when it decomposes a card."""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import Field, GetJsonSchemaHandler, model_validator
from pydantic_core import CoreSchema

from decomposer import graph
from decomposer.paths import Paths
from prompts.model import Line, Note, Points, Reply, Text
from specifier.spec import Risk, Title

MAX_QUESTIONS = 3


class DraftTask(Reply):
    key: Line
    title: Title
    body: Text
    assignee: Note = Field(default_factory=str)
    needs: list[Line] = Field(default_factory=list)
    acceptance: Points = Field(default_factory=list)
    paths: Paths = Field(default_factory=list)
    new_paths: Paths = Field(default_factory=list)
    reason: Note = Field(default_factory=str)
    risk: Risk = Field(default_factory=lambda: None)


class Draft(Reply):
    rationale: Note = Field(default_factory=str)
    tasks: list[DraftTask]
    questions: Points = Field(default_factory=list)
    # Profiles that the card mentions without giving them work: "thanks @writer".
    only_mentioned: Points = Field(default_factory=list)

    def given_work(self, mentioned: Sequence[str]) -> list[str]:
        declined = set(map(profile_name, self.only_mentioned))
        return [name for name in mentioned if name not in declined]


class RosterDraft(Draft):
    @classmethod
    def adapt(cls, plan: dict[str, Any], task: dict[str, Any]) -> None:
        """Change the JSON schema's properties, of the plan and of a task, to suit one card."""

    @classmethod
    def __get_pydantic_json_schema__(cls, core: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        schema = handler.resolve_ref_schema(handler(core))
        cls.adapt(
            schema["properties"], handler.resolve_ref_schema(schema["properties"]["tasks"]["items"])["properties"]
        )
        return schema


def draft_schema(names: Sequence[str], mentioned: Sequence[str], max_tasks: int, *, may_ask: bool) -> type[RosterDraft]:
    """The reply schema for one card.

    An assignee that is not in `names` passes the check, because routing replaces it without another request.
    """

    class Plan(RosterDraft):
        @model_validator(mode="after")
        def _can_run(self) -> Self:
            found = _shape_faults(self, may_ask) + graph.faults(self.tasks, max_tasks)
            found += [
                f"the card gives work to @{name}, but no task has the assignee '{name}' "
                "(if it gives none, list the name in only_mentioned)"
                for name in ignored_mentions(self, mentioned)
            ]
            if found:
                raise ValueError("; ".join(found))
            return self

        @classmethod
        def adapt(cls, plan: dict[str, Any], task: dict[str, Any]) -> None:
            task["assignee"]["enum"] = list(names)

    return Plan


def _shape_faults(draft: Draft, may_ask: bool) -> list[str]:
    if draft.questions and not may_ask:
        return ["no more questions can be asked: give tasks, and state your assumptions in them"]
    if not draft.tasks and not draft.questions:
        return ["there are no tasks: give at least one"]
    if draft.tasks and draft.questions:
        return ["give tasks or questions, not both"]
    if len(draft.questions) > MAX_QUESTIONS:
        return [f"ask at most {MAX_QUESTIONS} questions"]
    return []


def ignored_mentions(draft: Draft, mentioned: Sequence[str]) -> list[str]:
    """The profiles that the card gives work to, but that have no task in the draft."""
    mentioned = draft.given_work(mentioned)
    # With one task and one mention, routing can give the task to that profile without asking again.
    if not draft.tasks or len(draft.tasks) == len(mentioned) == 1:
        return []
    assigned = {profile_name(task.assignee) for task in draft.tasks}
    return [name for name in mentioned if name not in assigned]


def profile_name(written: str) -> str:
    return written.removeprefix("@").casefold()
