"""What `attach` changed, so that `detach` can put it back."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from orchestrator.errors import ConfigError
from orchestrator.home import Home
from profiles.yaml_file import replace_text


@dataclass
class Record:
    launcher: str = ""
    backups: dict[str, str] = field(default_factory=dict)
    made_folders: list[str] = field(default_factory=list)
    # Each config's text before and after. None is a file that was not there.
    configs: dict[str, list[str | None]] = field(default_factory=dict)

    @staticmethod
    def path(home: Home) -> Path:
        return home.state_folder / "attachment.json"

    @classmethod
    def read(cls, home: Home) -> "Record | None":
        try:
            return cls(**json.loads(cls.path(home).read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            raise ConfigError(f"{cls.path(home)} is damaged. Delete it, and run `triago attach` again.") from None

    def save(self, home: Home) -> None:
        replace_text(self.path(home), json.dumps(asdict(self), indent=2))

    def make_folder(self, folder: Path) -> None:
        self.made_folders += [str(one) for one in (folder, *folder.parents) if not one.exists()]
        folder.mkdir(parents=True, exist_ok=True)
