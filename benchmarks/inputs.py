"""The real issues and repositories that the benchmark is given, and the files that it makes of them."""

import csv
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path


@dataclass(frozen=True)
class Inputs:
    issue_files: list[Path]
    # A small one and a large one.
    repositories: list[Path]
    exports: list[Path]

    @cached_property
    def issues(self) -> list[dict[str, str]]:
        return [json.loads(line) for path in self.issue_files for line in path.read_bytes().splitlines()]

    def numbered(self, count: int) -> Iterator[tuple[int, dict[str, str]]]:
        """The issues start again when they run out."""
        return enumerate(islice(cycle(self.issues), count))

    def write_backlog(self, path: Path, count: int, *, done_in_ten: int = 0, key: str = "ISSUE") -> Path:
        """A tracker's CSV, in which every second issue has its label."""
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(["Issue key", "Summary", "Description", "Status", "Labels"])
            for number, issue in self.numbered(count):
                status = "Done" if number % 10 < done_in_ten else "To Do"
                label = issue.get("label", "") * (number % 2)
                writer.writerow([f"{key}-{number}", issue["title"], issue["body"], status, label])
        return path

    def document(self, size: int, sections: int) -> str:
        """Requirements of just under `size` bytes. Each is an issue, on one line."""
        lines = (" ".join(f"{one['title']}: {one['body']}".replace("`", "").split()) for one in cycle(self.issues))
        parts = ["# Product requirements\n"]
        for section in range(sections):
            part = f"\n## Requirements of area {section}\n\n"
            while len((longer := f"{part}- It must handle {next(lines)[:2000]}\n").encode()) < size // sections - 10:
                part = longer
            parts.append(part)
        return "".join(parts)
