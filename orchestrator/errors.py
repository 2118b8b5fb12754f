"""Expected failures. The text of each says what happened and what to do."""


class TriagoError(Exception):
    def __init__(self, message: str, *, remedy: str = "") -> None:
        super().__init__(message)
        # Advice that only the CLI prints. It is separate for errors whose message must match Hermes's exactly.
        self.remedy = remedy


class UsageError(TriagoError):
    """The command was called wrongly."""


class InvalidInput(TriagoError):
    pass


class UnknownTask(TriagoError):
    def __init__(self, task_id: str) -> None:
        super().__init__(f"unknown task id {task_id}")


class Conflict(TriagoError):
    """The board's present state forbids the change."""


class WorkspaceError(TriagoError):
    """Something is wrong with a task's folder or branch. The text is a clause, which callers put in a sentence."""


class StoreError(TriagoError):
    pass


class ConfigError(TriagoError):
    pass


class ModelError(TriagoError):
    """No usable reply came from the model."""
