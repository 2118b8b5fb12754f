"""Random histories of a project. After every step, the base must hold what a ledger of plain file contents says.

Each seed is one history. `--seeds N` runs more of them, and those after the first few are longer. A failure prints its
steps and commands, and the same seed takes the same steps again.
"""

import io
import os
import random
import shutil
import subprocess
import tarfile
from collections import Counter
from itertools import pairwise
from pathlib import Path

from tests.support.git import folder_of, planned, sh
from tests.support.ledger import (
    NAME,
    SHARED,
    SLOTS,
    SPARE,
    START,
    Edit,
    Entry,
    Ledger,
    Work,
    changed,
    contents_of,
    differences,
    files_of,
    lines_in,
    lines_of,
)
from tests.support.replies import plan, task

SAME_LINE = "@login_required"
COMMIT = "git add -A -- '*.txt'; git commit -qm"
UNSAVED = {"diary": "saved\nunsaved\n", "draft": "untracked\n"}
BEGIN = """git rm -qr .; echo saved > diary; git add .; git commit -qm Begin; git commit -qm Empty --allow-empty
git clone -q --bare . ../remote.git; git remote add origin ../remote.git; git fetch -q; git branch -qu origin/main
git clone -q ../remote.git ../hub; git branch mine; git tag v1
echo stashed >> diary; git stash -q; echo unsaved >> diary; echo untracked > draft"""
THEIR_OWN = """git for-each-ref | grep -Ev 'refs/triago/|/triago/|/main$'; git stash list; git symbolic-ref HEAD
cat .git/config "$GIT_CONFIG_GLOBAL"; ls .git/hooks; git status --porcelain"""
PRUNE = "rm -f .git/ORIG_HEAD; git reflog expire --expire=now HEAD main; git gc -q --prune=now"
# Stands in for git, and kills the command before or after one of its calls.
FATAL_GIT = """#!/bin/sh
echo >> {folder}/calls
number=$(($(wc -l < {folder}/calls)))
die() {{ kill -s KILL -- -$(cat {folder}/pid) 0; }}
[ before-$number = {moment} ] && die
{git} "$@"; status=$?
[ after-$number = {moment} ] && die
exit $status
"""
# What a worker runs before its edits, after them, and if its report is refused.
ACCIDENTS = {
    "stash pop": ("git stash pop -q || true", ":", ":"),
    "commit on main": (
        "git checkout -q main; echo stray > stray; git add stray; git commit -qm Stray; git checkout -q -",
        ":",
        "git branch -f main main~",
    ),
    "config": ("git config user.name Worker; git config core.autocrlf input", ":", ":"),
    "commit": (":", f"{COMMIT} Mine", ":"),
    "amend": (":", "git add -A; git commit -q --amend --no-edit --allow-empty", ":"),
    "soft reset": (":", f"git reset -q --soft HEAD~ || true; {COMMIT} Mine --allow-empty", ":"),
    "hard reset": ("git reset -q --hard HEAD~ || true", ":", ":"),
    "rm .git": (":", "rm -rf .git", ":"),
}
NEW_WORK = {"card": 1.5, "twins": 1, "stack": 6, "plan": 1}
STEPS = NEW_WORK | {
    "merge": 5,
    "land_by_hand": 3,
    "land_on_remote": 3,
    "open_pull_request": 0.7,
    "resolve": 8,
    "free": 1,
    "commit": 2,
    "clash": 1.5,
    "commit_on_branch": 1.5,
    "undo": 3,
    "drop": 3,
    "amend": 2,
    "pull": 1,
    "send_back": 1.5,
    "cancel": 2,
    "gc": 1,
}


def read(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.name != ".git"}


def without_unsaved(files):
    return {name: text for name, text in files.items() if name not in UNSAVED}


def write(folder, changes):
    before = without_unsaved(read(folder))
    after = files_of(changed(contents_of(before), changes))
    for name in before.keys() - after.keys():
        (folder / name).unlink()
    for name, text in after.items() - before.items():
        (folder / name).write_text(text)


class History:
    """Plays the person and the workers. A step returns False if nothing is there for it to act on."""

    def __init__(self, seed, triago, bench, model, repository):
        self.chance, self.ledger = random.Random(seed), Ledger()
        self._triago, self.bench, self.model, self.repository = triago, bench, model, repository
        self.log, self.counts, self.serial = [], Counter(), 0
        self.slots = [(file, slot) for file in SHARED for slot in range(SLOTS)]
        self.names = [(file, NAME) for file in (*SHARED, *SPARE)]
        self.chance.shuffle(self.slots), self.chance.shuffle(self.names)
        # Only work that is built on a key's last author changes it again, so every conflict is a planned one.
        self.author = {}
        # The commit after each entry of the ledger, and how many entries the local base and the remote one have.
        self.commits, self.local, self.pushed = [], 0, 0
        # Work with a pull request, and work whose folder has commits that git in the repository cannot see yet.
        self.published, self.unfetched = set(), set()
        self.asked = set()
        # A history that dwells on a few kinds of step gets further with them than one that has a little of each.
        self.weights = {name: weight * self.chance.choice([0.2, 1, 3]) for name, weight in STEPS.items()}
        self.weights["stack"] = STEPS["stack"]
        for name, text in files_of(START).items():
            (repository / name).write_text(text)
        sh(repository, BEGIN)
        self.commits.append(sh(repository, "git rev-parse main"))
        self.their_own = sh(repository, THEIR_OWN)
        self.triago("project", *self.chance.choice([[], [], ["--check", "test -e diary"]]))

    def note(self, kind, detail=""):
        self.counts[kind] += 1
        self.log.append(f"{kind} {detail}")

    def triago(self, *words, status=0):
        self.log.append(f"    triago {' '.join(words)}")
        return self._triago(*words, status=status)

    def sh(self, script, folder=None):
        self.log.append(f"    {(folder or self.repository).name}$ {script}")
        return sh(folder or self.repository, script)

    def word(self, prefix):
        self.serial += 1
        return f"{prefix}{self.serial}"

    def sometimes(self, odds):
        return self.chance.random() < odds

    def pick(self, works):
        return self.chance.choice(works) if works else None

    def branch(self, work):
        return self._triago.task(work.id)["branch_name"]

    def has_branch(self, work):
        return bool(sh(self.repository, f"git branch --list {self.branch(work)}"))

    def results(self):
        return [one for one in self.ledger.works if one.is_done and not one.root and not one.is_cancelled]

    def waiting(self):
        ledger = self.ledger
        return [one for one in self.results() if not ledger.landing_of(one) and not ledger.stands_on_undone_work(one)]

    def mergeable(self):
        return [one for one in self.waiting() if not self.ledger.conflicts_of(one)]

    def is_calm(self, work):
        """It can take in a later base without a conflict."""
        family = self.ledger.unmerged(work)
        return not self.ledger.stands_on_undone_work(work) and not any(map(self.ledger.conflicts_of, family))

    # What must hold

    def committed(self, revision):
        archive = subprocess.run(["git", "archive", revision], cwd=self.repository, capture_output=True, check=True)
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
            files = {one.name: tar.extractfile(one).read().decode() for one in tar if one.isfile()}
        assert files.pop("diary") == "saved\n"
        return contents_of(files)

    def check_the_persons_side(self):
        base = self.ledger.base(self.local)
        assert not differences(base, self.committed("main"))
        assert sh(self.repository, "git rev-parse main") == self.commits[self.local]
        assert read(self.repository) == files_of(base) | UNSAVED
        assert sh(self.repository, THEIR_OWN) == self.their_own

    def check(self):
        ledger = self.ledger
        self.check_the_persons_side()
        assert not differences(ledger.base(self.pushed), self.committed("origin/main"))
        report = self._triago("status", "--json").json
        ready = {line["task_id"] for line in report["ready_to_merge"]}
        listed = ready | {line["task_id"] for line in report["needs_you"]}
        for work in self.results():
            is_merged, later = bool(ledger.landing_of(work)), ledger.built_on(work)
            if ledger.is_beyond_proof(work):
                # Merging it now would bring back what the later work took out.
                assert not (work.id in listed and ledger.was_reversed_as_it_landed(work)), f"{work.name} is listed"
                continue
            # `show` is the slow part. It is asked again when the base has moved, and after a clean-up.
            if work.id not in ready and (question := (work, self.commits[-1])) not in self.asked:
                self.asked.add(question)
                called_merged = bool(self._triago.show(work.id)["worktree"]["merged_into"])
                assert called_merged == is_merged, f"{work.name} is called {'merged' if called_merged else 'unmerged'}"
            if is_merged:
                assert work.id not in listed, f"{work.name} is merged, and listed: {report}"
            elif all(one.is_done for one in ledger.unmerged(work) | set(later)):
                assert listed & {one.id for one in (work, *later)}, f"{work.name} is not listed: {report}"

    def check_diff(self, work, changes=None):
        shown = lines_in(self.triago("diff", work.id).out)
        expected = lines_of(changes or self.ledger.changes_of(work))
        assert shown == expected, f"diff adds {list(shown - expected)} and lacks {list(expected - shown)}"

    # Workers

    def new_change(self):
        kind = self.chance.choice(["line", "line", "same line", "new file", "name" if self.names else "line"])
        if kind == "new file":
            file = self.word("new")
            key, old, new = (file, NAME), None, f"{file}.txt"
        elif kind == "name":
            key = self.names.pop()
            kind = "deletion" if key[0] in SPARE and self.sometimes(0.6) else "rename"
            old, new = START[key], self.word("moved") + ".txt" if kind == "rename" else None
        else:
            key, old, new = self.slots.pop(), None, SAME_LINE if kind == "same line" else self.word("line")
        self.counts[f"edit: {kind}"] += 1
        return {key: (old, new)}

    def change_of_earlier_work(self, work):
        last = {edit.key: edit for edit in self.ledger.edits}
        edit = self.pick([edit for key, edit in last.items() if self.author[key] in work.family and edit.new])
        if not edit or edit.resolves:
            return {}
        if self.sometimes(0.5):
            kind, new = "reversal" if edit.old or edit.key[1] != NAME else "deletion", edit.old
        elif edit.key[1] == NAME:
            kind, new = "rename", self.word("moved") + ".txt"
        else:
            kind, new = "rewording", self.word("line")
        self.counts[f"edit: {kind} of earlier work"] += 1
        return {edit.key: (edit.new, new)}

    def edit(self, work, folder, changes, resolves=False):
        self.log.append(f"    {work.name} writes {changes}")
        write(folder, changes)
        self.ledger.edits += [Edit(work, key, *sides, resolves) for key, sides in changes.items()]
        self.author |= dict.fromkeys(changes, None if resolves else work)

    def killed(self, *words, calls):
        """Runs the command as a process that dies at one of its first calls of git, if it makes that many."""
        folder = self.repository.parent / self.word("fatal")
        folder.mkdir()
        moment = f"{self.chance.choice(['before', 'after'])}-{self.chance.randint(1, calls)}"
        (folder / "git").write_text(FATAL_GIT.format(git=shutil.which("git"), folder=folder, moment=moment))
        (folder / "git").chmod(0o755)
        environment = os.environ | {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
        process = self._triago.start(*words, env=environment, start_new_session=True)
        (folder / "pid").write_text(str(process.pid))
        process.communicate()
        made = len((folder / "calls").read_text())
        self.note(f"  {'kill of' if process.returncode < 0 else 'too late to kill'} {words[0]}", f"{moment} of {made}")

    def start(self, work):
        self.log.append(f"    {work.name} ({work.id}) starts")
        work.saw |= set(self.ledger.entries)
        self.unfetched.discard(work)
        return Path(self.bench.start(work.id).path)

    def restart(self, work):
        if self._triago.status(work.id) == "running":
            self.triago("reclaim", work.id)
        return self.start(work)

    def run(self, work, changes=None):
        """A run that makes these changes, or some of its own."""
        if self.sometimes(0.06):
            self.killed("claim", work.id, calls=30)
            self.restart(work)
        else:
            self.start(work)
        folder = folder_of(self._triago, work.id)
        found = contents_of(without_unsaved(read(folder)))
        assert not differences(changed(found, self.ledger.changes_of(work)), found), "it lacks a prerequisite's work"
        accident = self.chance.choice(list(ACCIDENTS)) if changes is None and self.sometimes(0.35) else None
        before, after, mend = ACCIDENTS.get(accident, (":", ":", ":"))
        if accident:
            self.note(f"  accident: {accident}")
            self.sh(before, folder)
        if changes is None and accident == "hard reset":
            changes = {self.slots.pop(): (None, self.word("line"))}
        elif changes is None:
            changes = self.change_of_earlier_work(work) if self.sometimes(0.75) else {}
            for _ in range(self.chance.choice([1, 1, 2])):
                changes |= self.new_change()
        self.edit(work, folder, changes)
        if accident:
            self.sh(after, folder)
            self.check_the_persons_side()
        if not accident:
            return self.finish(work)
        if (told := self.bench.report(work.id, status=None)).status:
            self.note(f"  refused after {accident}", told.err.strip())
            self.sh(mend, folder)
            if "reset" in accident or accident == "amend":
                # History that was rewritten without a trace is merged again. The worker knows what it meant to have.
                for name in without_unsaved(read(folder)):
                    (folder / name).unlink()
                for name, text in files_of(changed(found, changes)).items():
                    (folder / name).write_text(text)
            else:
                self.restart(work)
            self.bench.report(work.id)
        work.is_done = True
        return None

    def finish(self, work):
        if self.sometimes(0.08):
            self.killed("complete", work.id, "--summary", "Done", calls=35)
            if self._triago.status(work.id) != "done":
                self.restart(work), self.bench.report(work.id)
        else:
            self.bench.report(work.id)
        work.is_done = True

    def run_again(self, works):
        """Brings each of them up to date with the work that it was built on."""
        for work in works:
            if self._triago.status(work.id) == "done":
                self.triago("edit", work.id, "--status", "ready")
            self.run(work, {})

    def add(self, task_id, needs=(), root=None):
        self.ledger.works.append(work := Work(self.word("T"), task_id, list(needs), root))
        work.came_with_base = set(filter(self.ledger.landing_of, work.family))
        return work

    def create(self, *needs):
        flags = [word for one in needs for word in ("--parent", one.id)]
        return self.add(self._triago.create("A task", "--assignee", "backend", *flags), needs)

    # Steps: new work

    def card(self):
        self.note("card")
        self.run(self.create())

    def twins(self):
        self.note("twins")
        file = self.chance.choice(SHARED)
        for key in [key for key in self.slots if key[0] == file][:2]:
            self.slots.remove(key)
            self.run(self.create(), {key: (None, SAME_LINE)})

    def stack(self):
        if not (works := [one for one in self.results() if self.is_calm(one)]):
            return False
        needs = self.chance.sample(works, 2 if len(works) > 1 and self.sometimes(0.2) else 1)
        is_late = all(map(self.ledger.landing_of, needs))
        self.note(f"stack {'after' if is_late else 'before'} landing", f"on {[one.name for one in needs]}")
        return self.run(self.create(*needs))

    def plan(self):
        keys = "abc"[: self.chance.choice([2, 2, 3])]
        needs = {key: [one for one in keys[:at] if self.sometimes(0.5)] for at, key in enumerate(keys)}
        self.note("plan", needs)
        tasks = plan(*(task(key, needs=needs[key]) for key in keys))
        root_id, *ids = planned(self._triago, self.model, tasks=tasks)
        root, parts = Work(self.word("T"), root_id), {}
        for key, task_id in zip(keys, ids, strict=True):
            parts[key] = self.add(task_id, [parts[one] for one in needs[key]], root)
            self.run(parts[key])
        root.needs = list(parts.values())
        self.ledger.works.append(root)
        self.run(root, {})

    # Steps: landing

    def moved(self):
        """The local base has the ledger's last entry now."""
        self.commits.append(sh(self.repository, "git merge-base --is-ancestor origin/main main; git rev-parse main"))
        self.local = len(self.ledger.entries)

    def merge(self, work=None):
        if not (work := work or self.pick(self.mergeable())):
            return False
        flags = self.chance.choice([[], ["--squash"]])
        self.note(" ".join(["merge", *flags]), work.name)
        self.check_diff(work)
        before, has_history = self.ledger.base(self.local), not flags and self.ledger.has_plain_history(work)
        self.ledger.land(work, has_history=has_history, is_recorded=True)
        if self.sometimes(0.2):
            self.killed("merge", work.id, *flags, calls=70)
            found = self.committed("main")
            assert found in (before, self.ledger.base())
            assert bool(self._triago.show(work.id)["worktree"]["merged_into"]) == (found != before)
        self.triago("merge", work.id, *flags)
        return self.moved()

    def resolve(self, work=None):
        ledger = self.ledger
        stuck = [one for one in self.waiting() if ledger.conflicts_of(one) and not ledger.built_on(one)]
        if not (work := work or self.pick(stuck)):
            return False
        self.note("merge --resolve", work.name)
        assert "conflicts" in self.triago("merge", work.id, status=1).err
        self.check()
        advice = {line["task_id"]: line["command"] for line in self._triago("status", "--json").json["needs_you"]}
        assert advice.get(work.id) == f"triago merge {work.id} --resolve"
        self.triago("merge", work.id, "--resolve")
        folder, base, conflicts = self.start(work), ledger.base(), sorted(ledger.conflicts_of(work))
        self.edit(work, folder, {key: (base.get(key), self.word("both")) for key in conflicts}, resolves=True)
        assert not differences(changed(base, ledger.changes_of(work)), contents_of(without_unsaved(read(folder))))
        self.finish(work)
        return self.merge(work) if self.sometimes(0.6) else None

    def land_by_hand(self):
        ledger = self.ledger
        works = [one for one in self.mergeable() if ledger.has_plain_history(one) and self.has_branch(one)]
        if not (work := self.pick([one for one in works if not one.family & self.unfetched])):
            return False
        self.pull()
        self.check_diff(work)
        branch = self.branch(work)
        ways = {
            "merge": f"git merge -q --no-edit {branch}",
            "squash": f"git merge -q --squash {branch}; git commit -qm Squashed",
        }
        if self.is_calm(work) and not sh(self.repository, f"git rev-list --merges main..{branch}"):
            # A committer of another name, so that a copy made within the same second is not the very same commit.
            other = "git -c user.name=Other"
            ways["cherry-pick"] = f"{other} cherry-pick --keep-redundant-commits main..{branch}"
            ways["rebase"] = (
                f"git worktree add -q --detach ../desk {branch}; {other} -C ../desk rebase -qf main; "
                "git merge -q --ff-only $(git -C ../desk rev-parse HEAD); git worktree remove ../desk"
            )
        way = self.chance.choice(list(ways))
        self.note(f"git {way}", work.name)
        self.sh(ways[way])
        ledger.land(work, has_history=way == "merge")
        return self.moved()

    def open_pull_request(self, work=None):
        if not (work := work or self.pick(self.mergeable())):
            return False
        flags = ["--squash"] if work not in self.published and self.sometimes(0.25) else []
        self.note(" ".join(["pr", *flags]), work.name)
        if self.pushed < self.local:
            self.sh("git push -q origin main")
            self.pushed = self.local
        self.check_diff(work)
        if (said := self.triago("pr", work.id, *flags, status=None)).status:
            assert "is built on" in said.err, said
            return None
        self.published.add(work)
        return None

    def land_on_remote(self):
        works = self.mergeable()
        if not (work := self.pick([one for one in works if one in self.published] or works)):
            return False
        self.open_pull_request(work)
        if work not in self.published:
            return None
        way, head = self.chance.choice(["merge", "squash"]), f"origin/{self.branch(work)}"
        self.note(f"{way} on the remote", work.name)
        how = f"--no-ff --no-edit {head}" if way == "merge" else f"--squash {head}; git commit -qm Squashed"
        hub = self.repository.parent / "hub"
        self.sh(f"git fetch -q; git reset -q --hard origin/main; git merge -q {how}; git push -q origin main", hub)
        self.sh("git fetch -q")
        is_whole = len(set(sh(self.repository, f"git rev-parse {head} {self.branch(work)} || true").split())) == 1
        self.ledger.land(work, has_history=way == "merge" and is_whole)
        self.commits.append(sh(self.repository, "git rev-parse origin/main"))
        self.pushed = len(self.ledger.entries)
        if self.sometimes(0.4):
            self.pull()
        else:
            self.note("  no pull")
        return None

    def free(self):
        ledger = self.ledger
        works = [one for one in self.results() if ledger.landing_of(one) and not ledger.is_beyond_proof(one)]
        if not (work := self.pick(works)):
            return False
        self.note("merge of merged work", work.name)
        assert self.triago("merge", work.id, "--json").json["commit"] is None
        self.asked.clear()
        return None

    def gc(self):
        if not self.ledger.works:
            return False
        self.note("gc")
        self.triago("gc"), self.sh(PRUNE), self.asked.clear()
        return None

    # Steps: the person's own

    def pull(self):
        if self.local >= self.pushed:
            return False
        self.note("pull")
        self.sh("git merge -q --ff-only origin/main")
        self.local = self.pushed
        return None

    def commit(self, key=None):
        self.pull()
        self.note("own commit on a slot of some work" if key else "own commit")
        key = key or self.slots.pop()
        changes = {key: (self.ledger.base().get(key), self.word("own"))}
        self.log.append(f"    the person writes {changes}")
        write(self.repository, changes), self.sh(f"{COMMIT} {self.word('Own')}")
        self.author[key] = None
        self.ledger.entries.append(Entry(changes))
        self.moved()

    def clash(self):
        keys = [edit.key for edit in self.ledger.edits if edit.key[1] != NAME and self.author[edit.key]]
        return self.commit(self.pick(keys)) if keys else False

    def commit_on_branch(self):
        works = [one for one in self.waiting() if not self.ledger.built_on(one) and self.has_branch(one)]
        if not (work := self.pick(works)):
            return False
        folder, desk = folder_of(self._triago, work.id), self.repository.parent / "desk"
        places = self.chance.choice([[folder], [desk], [folder, desk], [desk, folder]]) if folder.exists() else [desk]
        for place in places:
            self.note(f"own commit on the branch, in the {'repository' if place == desk else 'folder'}", work.name)
            if place == desk:
                self.sh(f"git worktree add -q ../desk {self.branch(work)}")
            self.edit(work, place, {self.slots.pop(): (None, self.word("fix"))})
            self.sh(f"{COMMIT} Fix", place)
            if place == desk:
                self.sh("git worktree remove ../desk")
            else:
                self.unfetched.add(work)
        return None

    def rewritten(self, kept, entries):
        """The base keeps its first entries, and has new commits for these."""
        self.ledger.entries[kept:] = entries
        self.asked.clear()
        self.local = len(self.ledger.entries)
        if self.sometimes(0.7):
            self.note("  git gc")
            self.sh(PRUNE)

    def undo(self):
        if self.local <= self.pushed:
            return False
        self.note("undo a landing" if self.ledger.entries[-1].works else "drop the last own commit")
        self.commits.pop()
        self.sh(f"git reset -q --keep {self.commits[-1]}")
        self.rewritten(self.local - 1, [])
        return self.merge_without_undone_work()

    def merge_without_undone_work(self):
        """A prerequisite that came with the base is one of the base's commits, so it does not come back."""
        ledger = self.ledger
        for work in self.results():
            own, undone = ledger.changes_by({work}), ledger.unmerged(work) - {work}
            if ledger.landing_of(work) or ledger.built_on(work) or not undone or not undone <= work.came_with_base:
                continue
            if any(ledger.base().get(key) != old for key, (old, _) in own.items()):
                continue
            if any(edit.key in own for edit in ledger.edits if edit.work in undone):
                continue
            self.check()
            self.note("merge without an undone prerequisite", work.name)
            self.check_diff(work, own)
            self.triago("merge", work.id)
            ledger.entries.append(Entry(own, {work}, is_recorded=True))
            self.moved()

    def drop(self):
        entries = self.ledger.entries
        places = [
            at
            for at in range(self.pushed, self.local - 1)
            if not entries[at].works
            and not any(entries[at].changes.keys() & later.changes.keys() for later in entries[at + 1 :])
        ]
        if (at := self.pick(places)) is None:
            return False
        self.note("drop an earlier own commit")
        later, self.commits = self.commits[at + 1 :], self.commits[: at + 1]
        self.sh(f"git reset -q --keep {self.commits[-1]}")
        for start, end in pairwise(later):
            self.sh(f"git cherry-pick $(git commit-tree -p {start} -m Again {end}^{{tree}})")
            self.commits.append(sh(self.repository, "git rev-parse main"))
        return self.rewritten(at, [Entry(one.changes, one.works) for one in entries[at + 1 :]])

    def amend(self):
        if self.local <= self.pushed:
            return False
        last = self.ledger.entries[-1]
        self.note("amend a landing" if last.works else "amend an own commit")
        changes = last.changes
        if not last.works:
            changes = {key: (old, self.word("own")) for key, (old, _) in changes.items()}
            write(self.repository, changes)
        self.sh(f"{COMMIT} {self.word('Amended')} --amend --allow-empty")
        self.commits[-1] = sh(self.repository, "git rev-parse main")
        return self.rewritten(self.local - 1, [Entry(changes, last.works)])

    # Steps: second thoughts

    def reopenable(self):
        ledger = self.ledger
        works = [one for one in ledger.works if not one.is_cancelled and not ledger.landing_of(one)]
        return [one for one in works if all(map(self.is_calm, [one, *ledger.built_on(one)]))]

    def reopen(self, work):
        # A request for changes to a root would go to a new subtask, and here the root itself is to work again.
        is_root = any(one.root is work for one in self.ledger.works)
        self.triago(*(("edit", work.id, "--status", "ready") if is_root else ("request-changes", work.id, "Not so")))
        work.is_done = (work.root or work).is_done = False
        if later := self.pick([one for one in self.ledger.built_on(work) if not one.root]):
            self.triago("merge", later.id, status=1)
        self.check()

    def send_back(self):
        if not (work := self.pick(self.reopenable())):
            return False
        self.note("send back", work.name)
        self.reopen(work)
        self.run(work)
        return self.run_again(self.ledger.built_on(work))

    def cancel(self):
        ledger = self.ledger

        def comes_out_cleanly(work):
            others = {one for one in ledger.unmerged(work) if one is not work}
            is_last = all(self.author[edit.key] is work for edit in ledger.edits if edit.work is work)
            is_alone = work.root and sum(not one.is_cancelled for one in work.root.needs) == 1
            return is_last and not is_alone and (work.root or not others)

        works = [one for one in self.reopenable() if comes_out_cleanly(one)]
        if not (work := self.pick([one for one in works if ledger.built_on(one)] or works)):
            return False
        later, way = ledger.built_on(work), "replan" if work.root and self.sometimes(0.6) else "archive"
        self.note(f"cancel by {way}", work.name)
        self.reopen(work)
        work.is_cancelled = True
        self.author |= {edit.key: None for edit in ledger.edits if edit.work is work}
        if way == "replan":
            self.model.says(plan(task(self.word("instead"))))
            self.triago("replan", work.root.id), self.triago("approve", work.root.id)
            (new,) = set(self._triago.show(work.root.id)["parents"]) - {one.id for one in ledger.works}
            work.root.needs.append(instead := self.add(new, root=work.root))
            self.run(instead)
        else:
            self.triago("archive", work.id)
        for one in later:
            if work.id in self._triago.show(one.id)["parents"] and (not one.root or self.sometimes(0.5)):
                self.triago("unlink", work.id, one.id)
        return self.run_again([one for one in later if not one.root])

    def step(self):
        # Most steps act on work, and too much of it only makes each check slow.
        waiting = len(self.waiting())
        boost = 1.5 if waiting < 2 else 0.6 if waiting < 3 else 0.1
        weights = [weight * (boost if name in NEW_WORK else 1) for name, weight in self.weights.items()]
        while getattr(self, self.chance.choices(list(STEPS), weights)[0])() is False:
            pass
        self.check()

    def land_the_rest(self):
        """Work that is listed must also still be there to merge."""
        while (self.merge() if self.mergeable() else self.resolve()) is not False:
            self.check()


def test_landing_is_exact(triago, inside, bench, model, mishap_seed, record_property):
    history = History(mishap_seed, triago, bench, model, inside)
    try:
        for _ in range(5 if mishap_seed < 4 else 12):
            history.step()
        history.land_the_rest()
    except Exception as error:
        error.add_note("\n".join([f"The steps of seed {mishap_seed}:", *history.log]))
        raise
    finally:
        record_property("steps", dict(history.counts))
