"""Random plans under random mishaps: workers' accidents, people's settings and hooks, and kills between git's steps.

Each seed is one plan, run by real processes. `--seeds N` runs more of them.
"""

import os
import random
import re
import shutil
from collections import Counter

from tests.support.git import KEEP_BOTH, SETTINGS, files_on, planned, sh, state_of
from tests.support.replies import plan, task
from tests.support.workers import COMPLETES

COMMIT = "git add -A; git commit -qm Mine"
# `write NAME` makes a file, and first adds it to the list of what this task's workers wrote.
EDITS = [
    "write new",
    "write $ME.txt",
    "write src/$ME/deep",
    "echo $ME >> README",
    'sed -i.log "s/^line 9.*/& $ME/" src/app',
    "write $ME.log",
    "write $ME.env",
    "write node_modules/$ME/index.js",
]
ACCIDENTS = [
    COMMIT,
    "git add -A",
    "git switch -qc side-$ME",
    f"git switch -q --detach; {COMMIT}",
    f"git switch -qc side-$ME; {COMMIT}; git switch -q -",
    f"git switch -q --detach; {COMMIT}; git switch -q -",
    "git update-index --assume-unchanged README; echo $ME >> README",
    "git init -q app; write app/$ME",
    "git stash -qu",
    "touch $(git rev-parse --git-dir)/index.lock",
    f"{COMMIT}; git rebase -q --exec false HEAD~",
    "git add -A; git commit -q --amend --no-edit",
    f"git reset -q --soft main; {COMMIT}",
    "rm -rf .git",
    "rm $(git rev-parse --git-dir)/index",
    "exit 1",
    "kill -9 0",
    f"{COMPLETES}; write late-$ME; exit",
]
# What an agent does about a refusal, if it is one that mends its mistakes.
MEND = """git rebase --abort; rm -rf app/.git; git switch -q triago/$ME; git merge -q -s ort --no-edit side-$ME
for stash in $(git stash list | grep "triago/$ME:" | cut -d: -f1); do git stash pop -q $stash; done"""
PEOPLE = [
    ":",
    "echo draft >> README; echo draft > untracked",
    "echo staged >> src/app; git add src/app",
    "git switch -qc experiment; echo x > unrelated; git add -f unrelated; git commit -qnm Unrelated",
]
# Stands in for git, and kills the run at some of the calls that Triago makes, before or after the call.
FATAL_GIT = """#!/bin/sh
case "$HERMES_KANBAN_TASK $*" in t_*core.hooksPath*) ;; *) exec {git} "$@" ;; esac
echo >> {folder}/calls-$HERMES_KANBAN_TASK
number=$(($(wc -l < {folder}/calls-$HERMES_KANBAN_TASK)))
[ -e {folder}/before-$HERMES_KANBAN_TASK-$number ] && kill -9 0
{git} "$@"; status=$?
[ -e {folder}/after-$HERMES_KANBAN_TASK-$number ] && kill -9 0
exit $status
"""


def worker_script(chance, folder):
    work = "\n".join(chance.sample(EDITS, chance.randint(1, 3)))
    accidents = "\n".join(chance.sample(ACCIDENTS, chance.choice([0, 1, 1, 2])))
    resolve = KEEP_BOTH if chance.random() < 0.85 else chance.choice([":", COMMIT, "git merge --abort"])
    return f"""ME=$HERMES_KANBAN_TASK
write() {{ mkdir -p "$(dirname "$1")"; echo $ME >> "$1"; echo "$1" >> {folder}/wrote-$ME; }}
if [ -e {folder}/began-$ME ]; then
    {MEND if chance.random() < 0.7 else ":"}
    {resolve}
else
    touch {folder}/began-$ME
    {resolve}
    {work}
    {accidents}
fi
{COMPLETES}
"""


def is_named(name, text):
    """By itself, or by a folder that it lies in."""
    folders = [name[: match.end()] for match in re.finditer("/", name)]
    return any(re.search(rf"(?<![\w./]){re.escape(one)}(?![\w/])", text) for one in [name, *folders])


def test_no_work_is_lost(triago, crew, model, repository, tmp_path, monkeypatch, mishap_seed, record_property):
    chance, folder = random.Random(mishap_seed), tmp_path / "mishaps"
    folder.mkdir()
    keys = "abc"[: chance.randint(2, 3)]
    tasks = [task(key, needs=[other for other in keys[:at] if chance.random() < 0.3]) for at, key in enumerate(keys)]
    root, *subtasks = planned(triago, model, "--workspace", f"worktree:{repository}", tasks=plan(*tasks))
    for script in [chance.choice(PEOPLE), *chance.sample(SETTINGS, chance.randint(0, 3))]:
        sh(repository, f"set +e; {script}\ntrue")
    before, everyone = state_of(repository), [*subtasks, root]
    for task_id in everyone:
        (folder / task_id).write_text(worker_script(chance, folder))
        for _ in range(chance.choice([0, 1, 2])):
            (folder / f"{chance.choice(['before', 'after'])}-{task_id}-{chance.randint(1, 110)}").touch()
    for profile in ("backend", "default"):
        crew.hire(f". {folder}/$HERMES_KANBAN_TASK", profile)
    (folder / "git").write_text(FATAL_GIT.format(git=shutil.which("git"), folder=folder))
    (folder / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)

    ticks = 0
    while crew.run()["spawned"] or crew.pids():
        assert (ticks := ticks + 1) < 60, "it does not end by itself"

    assert state_of(repository) == before
    cards = {task_id: triago.show(task_id) for task_id in everyone}
    blocked = {task_id for task_id, card in cards.items() if card["task"]["status"] == "blocked"}
    assert blocked or cards[root]["task"]["status"] == "done"
    assert all(triago("diagnostics", "--task", task_id, "--json").json for task_id in blocked)
    for task_id, card in cards.items():
        files = files_on(repository, task_id) if card["task"]["status"] == "done" else {}
        if files:
            assert "unrelated" not in files
            assert not any(re.search(r"^(<{7}|={7}|>{7})( |$)", text, re.MULTILINE) for text in files.values())
            for other in card["parents"]:
                sh(repository, f"git merge-base --is-ancestor triago/{other} triago/{task_id}")
        for name in written_by(folder, task_id):
            shown = triago("show", task_id).out
            is_on_branch = task_id in (files or files_on(repository, task_id)).get(name, "")
            assert is_on_branch or is_named(name, shown), f"{name} of {task_id}"

    kept = {task_id: [name for name in written_by(folder, task_id) if "node_modules" not in name] for task_id in cards}
    triago("archive", *everyone, status=None)
    if not blocked:
        sh(repository, f"git -c core.hooksPath=/dev/null update-ref refs/heads/main triago/{root}")
    for freed in triago("gc", "--json").json["workspaces"]:
        task_id = freed.rpartition("/")[2]
        assert all(sh(repository, f"git log --all -m --format=%H -G{task_id} -- {name}") for name in kept[task_id])
    outcomes = Counter(run["outcome"] for card in cards.values() for run in card["runs"])
    record_property("ending", {"root": cards[root]["task"]["status"], **outcomes})


def written_by(folder, task_id):
    log = folder / f"wrote-{task_id}"
    return log.read_text().split() if log.exists() else []
