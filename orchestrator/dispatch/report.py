"""What a tick did on one board, in Hermes's shape."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass
class TickReport:
    reclaimed: int = 0
    promoted: int = 0
    spawned: list[dict[str, str]] = field(default_factory=list)
    crashed: list[str] = field(default_factory=list)
    timed_out: list[str] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    auto_blocked: list[str] = field(default_factory=list)
    skipped_unassigned: list[str] = field(default_factory=list)
    skipped_nonspawnable: list[str] = field(default_factory=list)
    skipped_per_profile_capped: list[str] = field(default_factory=list)
    auto_assigned_default: list[str] = field(default_factory=list)
    respawn_guarded: list[str] = field(default_factory=list)
    spawn_failed: list[str] = field(default_factory=list)
    skipped_locked: bool = False
    is_full: bool = False
    # Things for a person to know: why work is not starting.
    notices: list[str] = field(default_factory=list)

    def notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)

    @staticmethod
    def total(reports: Iterable["TickReport"]) -> dict[str, Any]:
        summed = asdict(TickReport())
        for report in reports:
            for name, value in asdict(report).items():
                summed[name] = (summed[name] or value) if isinstance(value, bool) else summed[name] + value
        del summed["is_full"]
        return summed
