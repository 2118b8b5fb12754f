import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.cli.main import build_parser
from tests.support import reference
from tests.support.git import sh
from tests.support.reference import ROOT
from tests.support.replies import plan, task
from tests.support.scripted_server import serving
from tests.support.workers import until

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *reference.pages()]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", FENCED.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_the_generated_blocks_are_current():
    stale = [page.name for page in reference.pages() if page.read_text() != reference.filled(page.read_text())]
    assert not stale, "run scripts/reference"


def test_every_link_resolves_and_every_page_is_linked():
    found = [(page.name, *link) for page in PAGES for link in links(page)]
    assert [(name, to, at) for name, to, at in found if not to.exists() or (at and at not in anchors(to))] == []
    assert set(reference.pages()) <= {to for _, to, _ in found}


def test_every_page_that_the_code_names_exists():
    # A path in quotes is an example of a user's file.
    sources = [path for folder in ("orchestrator", "prompts") for path in (ROOT / folder).rglob("*.py")]
    lines = [line for path in sources for line in path.read_text().splitlines() if '"docs/' not in line]
    named = set(re.findall(r"\bdocs/[\w/-]+\.md", "\n".join(lines)))
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_every_command_in_an_example_parses():
    parser = build_parser()
    blocks = [text for page in PAGES for kind, text in FENCED.findall(page.read_text()) if kind == "sh"]
    commands = re.findall(r"(?:^|&& )triago ([^&<>|\n\"']*(?:(?:\".*?\"|'.*?')[^&<>|\n\"']*)*)", "".join(blocks), re.M)
    assert len(commands) > 50
    for command in commands:
        parser.parse_args(shlex.split(command, comments=True))


def without_ids(line):
    """Also without the spacing and the outline marks, which depend on the terminal."""
    return " ".join(re.sub(r"[\da-f]{8,}", "ID", line).replace(" - ", " ").split())


class Newcomer:
    """Types the tutorial's commands, in a home directory of their own."""

    def __init__(self, folder):
        command = Path(os.environ.get("TRIAGO_UNDER_TEST") or sys.executable)
        self.folder, self.card, self.commit = folder, "", ""
        self.earlier = f"export HOME='{folder}' PATH='{command.parent}':$PATH BROWSER=true COLUMNS=80\n"

    def types(self, commands):
        if commands.strip() in ("triago daemon", "triago serve"):
            return self.runs_the_daemon(commands.strip().replace("serve", "serve --port 0"))
        typed = re.sub(r"\bID\b", self.card, commands).replace("COMMIT", self.commit)
        printed = sh(self.folder, f"{self.earlier}exec 2>&1\n{typed}")
        self.earlier += "".join(re.findall(r"^(?:cd|export) .*\n", commands, re.MULTILINE))
        if commands.startswith(("triago create", "triago plan")):
            self.card = re.search(r"t_\w+", printed)[0]
        if commands.startswith("triago diff"):
            self.commit = printed.split()[-1]
        return printed

    def runs_the_daemon(self, command):
        script = f"{self.earlier}exec {command}"
        with subprocess.Popen(["sh", "-ec", script], cwd=self.folder, stdout=subprocess.DEVNULL) as daemon:
            try:
                until(lambda: self.card in self.types("sleep 1; triago list --status done"), seconds=120)
            finally:
                daemon.terminate()
        return ""


@pytest.mark.sqlite_only
def test_the_tutorial_runs_and_prints_what_it_shows(repository, tmp_path):
    """The real agent of its last step is played by a scripted model and a script."""
    (agent := tmp_path / "agent.sh").write_text("touch $HERMES_PROFILE.txt; triago complete --summary Done")
    flag, test, readme = task("flag", "backend"), task("test", "reviewer"), task("readme", "writer")

    def planner(request):
        if "--shout" not in str(request):
            return json.dumps({"description": "The answer to the doctor's test request."})
        return json.dumps(plan(flag, test) if "Leave the README" in str(request) else plan(flag, test, readme))

    newcomer, printed = Newcomer(tmp_path), ""
    with serving(planner) as server:
        stand_in = (
            f"--command 'sh {agent}'; triago config set model '{{default: scripted, base_url: \"{server.url}\"}}'"
        )
        for kind, text in FENCED.findall((ROOT / "docs/tutorial.md").read_text()):
            if kind == "sh":
                printed = newcomer.types(text.replace("--agent claude", stand_in))
            else:
                shown = {without_ids(line) for line in text.splitlines()} - {"", "..."}
                assert shown <= {without_ids(line) for line in printed.splitlines()}, printed
    assert newcomer.types("git ls-files").split() == [
        "README.md",
        "backend.txt",
        "default.txt",
        "greet.sh",
        "reviewer.txt",
    ]
