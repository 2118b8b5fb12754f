"""The programs that are compared: this checkout, a git revision of it, and Hermes Agent."""

import subprocess
import sys
import sysconfig
import tomllib
import venv
from dataclasses import dataclass
from pathlib import Path

_CHECKOUT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Program:
    name: str
    executable: Path
    # How many seconds one step may take.
    patience: float = 600

    @property
    def is_hermes(self) -> bool:
        return self.executable.name == "hermes"

    @property
    def python(self) -> Path:
        return self.executable.with_name("python")


THIS = Program("Triago", Path(sys.executable).with_name("triago"))


def compile_sources(folder: Path = _CHECKOUT) -> None:
    """An installed program has its bytecode, so no step should pay for making it."""
    packages = [str(path.parent) for path in folder.glob("*/__init__.py")]
    subprocess.run([sys.executable, "-m", "compileall", "-q", *packages], check=True)


def at_revision(revision: str, folder: Path, patience: float) -> Program:
    """It gets this checkout's libraries, so only Triago's own code differs."""
    source, environment = folder / "source", folder / "venv"
    source.mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", "--end-of-options", revision], cwd=_CHECKOUT)
    subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
    compile_sources(source)
    venv.create(environment, symlinks=True)
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))
    (site / "revision.pth").write_text("\n".join([str(source), *libraries]))
    module, function = tomllib.loads((source / "pyproject.toml").read_text())["project"]["scripts"]["triago"].split(":")
    program = Program(revision, environment / "bin/triago", patience)
    program.executable.write_text(
        f"#!{program.python}\nfrom {module} import {function}\nraise SystemExit({function}())\n"
    )
    program.executable.chmod(0o755)
    return program
