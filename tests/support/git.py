"""Real repositories for the tests of worktrees, and a quick way to play a worker in one."""

import os
import subprocess
from pathlib import Path

from orchestrator.board import delivery
from orchestrator.board.board import Board
from orchestrator.board.runs import claim
from orchestrator.domain.task import Actor
from orchestrator.home import Home
from orchestrator.runs.checking import prepare, set_up
from tests.support.replies import plan, task

PERSON = "Test Person <person@example.org>"
DIAMOND = plan(task("a"), task("b"), task("c", needs=["a", "b"]))
# Resolves conflicts as an agent with no git would, by keeping both sides.
KEEP_BOTH = "for f in $(grep -rl '^<<<<<<< ' .); do sed -i.bak -E '/^(<{7}|={7}|>{7})( |$)/d' $f; rm $f.bak; done"

# What people really have set, aimed at a file named `new`.
SETTINGS = [
    "git config status.showUntrackedFiles no",
    "echo new > ../ignore; git config --global core.excludesFile $PWD/../ignore",
    "echo new > .git/info/exclude",
    "git config core.ignoreStat true",
    "git config core.fileMode false",
    "git config core.autocrlf true; git config core.safecrlf true",
    "git config commit.gpgSign true; git config gpg.program false",
    "git sparse-checkout set --no-cone /prompts.py",
    "printf '#!/bin/sh\\nprintf \"t\\\\0\"' > ../watch; chmod +x ../watch; git config core.fsmonitor $PWD/../watch",
    "git config merge.ff only; git config merge.verifySignatures true; git config merge.autoStash true",
    "git config pull.twohead ours; git config merge.default binary",
    """for hook in post-checkout pre-commit post-commit pre-merge-commit post-merge \\
       reference-transaction post-index-change
       do printf '#!/bin/sh\\ntouch hooked; exit 1' > .git/hooks/$hook; chmod +x .git/hooks/$hook; done""",
]


def sh(folder, script):
    done = subprocess.run(["sh", "-ec", script], cwd=folder, capture_output=True, errors="replace", check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def new_repository(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    (tmp_path / "gitconfig").write_text("[user]\nname = Test Person\nemail = person@example.org\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    folder = tmp_path / "repository"
    (folder / "src").mkdir(parents=True)
    (folder / "prompts.py").write_text("raise SystemExit('imported from the workspace')\n")
    (folder / "README").write_text("hello\n")
    (folder / "src/app").write_text("".join(f"line {number}\n" for number in range(1, 21)))
    (folder / ".gitignore").write_text("*.log\n")
    sh(folder, "git init -q -b main --template=; mkdir .git/hooks .git/info; git add .; git commit -qm Start")
    return folder


def commit_files(repository, texts):
    """Writes the files, and commits them with whatever else is there, ignored or not."""
    for name, text in texts.items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        if (repository / name).is_symlink():
            (repository / name).unlink()
        (repository / name).write_text(text)
    sh(repository, "git add --all --force; git -c user.name=Test -c user.email=test@localhost commit -qm Change")


def files_on(repository, task_id, branch=None):
    """The text of each file on a task's branch."""
    branch = branch or f"triago/{task_id}"
    entries = [line.split("\t", 1) for line in sh(repository, f"git ls-tree -r -z {branch}").split("\0")[:-1]]
    blobs = {name: details.split()[2] for details, name in entries if " blob " in details}
    texts = sh(
        repository, f"for id in {' '.join(blobs.values())}; do git cat-file blob $id | tr -d '\\0'; printf '\\0'; done"
    )
    return dict(zip(blobs, map(str.strip, texts.split("\0")), strict=False))


def added_on(repository, branch="main"):
    """The names of the files that a branch has gained since its first commit."""
    first = sh(repository, f"git rev-list --max-parents=0 {branch}")
    return set(sh(repository, f"git diff --name-only --diff-filter=A {first} {branch}").split())


def state_of(checkout):
    """Every byte that a person has in a checkout: files, index, HEAD, settings, hooks, and their branches."""
    ours = ("objects", "worktrees", "refs", "logs", "lfs", "rr-cache")
    files = {
        path: (path.lstat().st_mode, path.readlink() if path.is_symlink() else path.read_bytes())
        for path in checkout.rglob("*")
        if not path.is_dir() and not any(path.is_relative_to(checkout / ".git" / name) for name in ours)
    }
    files.pop(checkout / ".git/packed-refs", None)
    return files, sh(checkout, "git rev-parse HEAD main")


def planned(triago, model, *flags, tasks=DIAMOND):
    model.says(tasks)
    outcome = triago("plan", "Build", "--json", *flags).json
    return outcome["task_id"], *outcome["child_ids"]


def folder_of(triago, task_id):
    return Path(triago.task(task_id)["workspace_path"])


def notes_on(triago, task_id):
    return "\n".join(comment["body"] for comment in triago.show(task_id)["comments"])


class Bench:
    """Plays a worker in this process: the same steps as a dispatched run, without starting Python three times."""

    def __init__(self, triago, repository, monkeypatch):
        self._triago, self._repository, self._monkeypatch = triago, repository, monkeypatch

    def task(self, *flags, title="A task"):
        return self._triago.create(title, "--workspace", f"worktree:{self._repository}", *flags)

    def start(self, task_id):
        board = Board.locate(Home.locate())
        with board.write() as store:
            # As a worker's brief does, this gives the run the comments so far.
            delivery.record(store, task := claim(store, task_id), delivery.comments_for(store, task))
            return set_up(board, store, Actor(), task, prepare(board, store, task))

    def report(self, task_id, status=0, flags=("--summary", "Done")):
        with self._monkeypatch.context() as worker:
            worker.setenv("HERMES_KANBAN_BOARD", Home.locate().current_board)
            worker.setenv("HERMES_KANBAN_TASK", task_id)
            return self._triago("complete", *flags, status=status)

    def work(self, script, *flags, task_id=None, status=0):
        """Runs the script as a task's worker and reports. Returns the task's id, and keeps what it was told."""
        task_id = task_id or self.task(*flags)
        self.prepared = self.start(task_id)
        sh(self.prepared.path, script)
        self.told = self.report(task_id, status)
        return task_id

    def review(self, task_id, verdict, findings="Looks right"):
        self.start(task_id)
        return self.report(task_id, flags=("--verdict", verdict, "--summary", findings))
