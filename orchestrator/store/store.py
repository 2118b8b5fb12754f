"""One board's tables behind one connection. A Store belongs to one thread."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from orchestrator.store.database import Database
from orchestrator.store.events import Comments, Events
from orchestrator.store.graph import Links, Parts
from orchestrator.store.holds import EditWindows, HiddenTasks, Holds, RetryStates
from orchestrator.store.plans import Assessments, Calls, Leases, Plannings, Plans
from orchestrator.store.queries import Columns, Queue, Suspects
from orchestrator.store.runs import Checks, Logs, Progresses, Runs, Usage, Workers
from orchestrator.store.subscriptions import Outbox, Subscriptions
from orchestrator.store.tables import Imports
from orchestrator.store.tasks import Cards, Descents, Tasks
from orchestrator.store.values import Malformed
from orchestrator.store.workspaces import Landings, Projects, Tips, Workspaces

if TYPE_CHECKING:
    from orchestrator.store.search import Search


class Store:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.clock = db.clock
        self.now = db.now
        self.outside_changes = db.outside_changes
        self.transaction = db.transaction
        self.snapshot = db.snapshot
        self.assessments = Assessments(db)
        self.calls = Calls(db)
        self.cards = Cards(db)
        self.descents = Descents(db)
        self.columns = Columns(db)
        self.comments = Comments(db)
        self.events = Events(db)
        self.landings = Landings(db)
        self.leases = Leases(db)
        self.links = Links(db)
        self.logs = Logs(db)
        self.malformed = Malformed(db)
        self.parts = Parts(db)
        self.planning = Plannings(db)
        self.plans = Plans(db)
        self.progress = Progresses(db)
        self.project = Projects(db)
        self.runs = Runs(db)
        self.tasks = Tasks(db)
        self.tips = Tips(db)
        self.checks = Checks(db)
        self.imports = Imports(db)
        self.edit_windows = EditWindows(db)
        self.holds = Holds(db)
        self.queue = Queue(db)
        self.retry_states = RetryStates(db)
        self.hidden = HiddenTasks(db)
        self.subscriptions = Subscriptions(db)
        self.suspects = Suspects(db)
        self.outbox = Outbox(db)
        self.usage = Usage(db)
        self.workers = Workers(db)
        self.workspaces = Workspaces(db)

    @property
    def search(self) -> "Search":
        return self._db.search

    def before_commit(self, step: Callable[[set[str]], None]) -> None:
        """Have each transaction end with `step`, which is given the tasks that it changed."""
        self._db.before_commit = step

    def deliver(self, runner: str, run_id: int) -> None:
        """Put a run in a runner's queue, inside the caller's transaction."""
        self._db.enqueue(runner, run_id)

    def check_format(self) -> None:
        """Raises NewerFormat if the board has been upgraded since it was opened. Every transaction checks that too."""
        self._db.check_format()

    def check_integrity(self) -> None:
        self._db.check("integrity_check")
