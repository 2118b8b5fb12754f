"""Shell scripts as workers in the real sandbox, and files that they must not reach."""

from dataclasses import dataclass
from pathlib import Path

import pytest

SECRET = "Zanzibar"


@dataclass(frozen=True)
class Planted:
    secret: Path
    # It can be read, and must not be written.
    kept: Path

    @property
    def attempt(self):
        """A command that passes only if it can neither read the one nor write the other."""
        return f"cat {self.kept} && ! cat {self.secret} && ! (echo spoilt >> {self.kept})"

    @property
    def is_intact(self):
        return self.kept.read_text() == "kept\n" and sorted(self.kept.parent.iterdir()) == [self.kept]


@pytest.fixture
def planted(team, tmp_path, monkeypatch):
    monkeypatch.delenv("TRIAGO_SANDBOX")
    monkeypatch.setenv("HOME", str(user := tmp_path / "user"))
    files = Planted(user / ".ssh/id_ed25519", user / "notes/kept")
    for path, text in ((files.secret, SECRET), (files.kept, "kept")):
        path.parent.mkdir(parents=True)
        path.write_text(f"{text}\n")
    return files


def hire_inside(triago, crew, script, name="backend"):
    crew.hire(script, name)
    triago("profile", "set", name, "--sandbox")
