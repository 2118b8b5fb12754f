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


class Plan(BaseModel):
    """Several tasks are a graph, one task rewrites the card itself, and none means questions."""

    model_config = ConfigDict(frozen=True)

    rationale: str = ""
    tasks: tuple[PlanTask, ...] = ()
    questions: tuple[str, ...] = ()
    # Each place where routing departed from the card or the model.
    notes: tuple[str, ...] = ()

    @property
    def fans_out(self) -> bool:
        return len(self.tasks) > 1
