"""A dispatcher's part when a station falls silent: in time, its runs go back in the queue."""

from orchestrator.dispatch.remote.registry import registry
from orchestrator.dispatch.supervise import Supervisor
from orchestrator.domain import Station
from orchestrator.home import Home


def roll_call(home: Home) -> list[Station]:
    stations = registry(home)
    stations.note_silences()
    stations.forget_lost()
    return stations.all()


def write_off_lost(supervisor: Supervisor) -> None:
    if not supervisor.board.is_shared:
        return
    # The runs are read first: a station that joins after that has none of them.
    if workers := supervisor.store.workers.all():
        standing = {station.name for station in registry(supervisor.board.home).all() if not station.is_lost}
        for worker in workers:
            if worker.station not in standing:
                supervisor.write_off(worker, f"contact with {worker.station} was lost", is_failure=worker.pid > 0)
