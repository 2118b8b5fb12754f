"""A checked and routed plan: what is stored, shown and applied."""

from pydantic import BaseModel, ConfigDict


class PlanTask(BaseModel):
    model_config = ConfigDict(frozen=True)

    key: str
    title: str
    body: str
    assignee: str | None
    needs: tuple[str, ...] = ()
    reason: str = ""
    # How it cannot be taken back, if it cannot.
    risk: str = ""


class Plan(BaseModel):
    """Several tasks are a graph, one task rewrites the card itself, and none means questions."""

    model_config = ConfigDict(frozen=True)

    rationale: str = ""
    tasks: tuple[PlanTask, ...] = ()
    questions: tuple[str, ...] = ()
    # Things to know: where routing departed from the card or the model, and likely duplicates.
    notes: tuple[str, ...] = ()
    feedback: tuple[str, ...] = ()
    # The card's own assignee when this was made.
    owner: str | None = None

    @property
    def fans_out(self) -> bool:
        return len(self.tasks) > 1
