"""What a base branch must hold, worked out from plain file contents. It knows nothing of git or of Triago.

Contents are a dict of keys. `(file, NAME)` is the file's path, and `(file, number)` is the line in one of its slots.
A missing key is a deleted file or an empty slot. Slots lie far apart, so changes combine key by key.
"""

import re
from collections import Counter
from dataclasses import dataclass, field

NAME = "name"
SHARED, SPARE, SLOTS = ("views", "models"), ("old0", "old1", "old2"), 40
START = {(file, NAME): f"{file}.txt" for file in (*SHARED, *SPARE)}
# Every slot has the same neighbours, so the same line in two slots makes two patches that look alike.
ABOVE, BELOW = "a\nb\nc\n", "d\ne\nf\n"


def text_of(file, contents):
    text = f"file {file}\n"
    for slot in range(SLOTS if file in SHARED else 1):
        line = contents.get((file, slot))
        text += f"{f'{file}-{slot} ' * 6}begins\n{ABOVE}"
        text += f"{line}\n" if line else ""
        text += f"{BELOW}{f'{file}-{slot} ' * 6}ends\n"
    return text


def files_of(contents):
    return {path: text_of(file, contents) for (file, part), path in contents.items() if part == NAME}


def contents_of(files):
    """The reverse of `files_of`. Conflict markers come out as part of a slot's line."""
    contents = {}
    for path, text in files.items():
        file = text.split()[1]
        assert (file, NAME) not in contents, f"{file} is both {path} and {contents[file, NAME]}"
        contents[file, NAME] = path
        lines = re.findall(f"begins\n{ABOVE}(.*?){BELOW}", text, re.DOTALL)
        contents |= {(file, slot): line.removesuffix("\n") for slot, line in enumerate(lines) if line}
    assert files_of(contents) == files, "a file has changed outside its slots"
    return contents


def changed(contents, changes):
    return {key: value for key, value in (contents | {key: new for key, (_, new) in changes.items()}).items() if value}


def differences(expected, found):
    keys = sorted(expected.keys() | found.keys(), key=str)
    return [f"{key}: {found.get(key)}, not {expected.get(key)}" for key in keys if expected.get(key) != found.get(key)]


def lines_of(changes):
    """The lines that a patch of these changes must have."""
    lines = Counter()
    for (file, part), (old, new) in changes.items():
        if part != NAME:
            lines.update(sign + line for sign, line in (("-", old), ("+", new)) if line)
        elif old and new:
            lines.update([f"rename from {old}", f"rename to {new}"])
        else:
            lines.update(("+" if new else "-") + line for line in text_of(file, {}).splitlines())
    return lines


def lines_in(patch):
    return Counter(re.findall(r"^(?:rename .*|[+-](?!\+\+ |-- ).*)", patch, re.MULTILINE))


@dataclass(eq=False)
class Work:
    """A card, a plan's root, or a subtask."""

    name: str
    id: str
    needs: list["Work"] = field(default_factory=list)
    root: "Work | None" = None
    is_done: bool = False
    is_cancelled: bool = False
    came_with_base: set["Work"] = field(default_factory=set)
    # What the base had whenever it ran.
    saw: set["Entry"] = field(default_factory=set)

    @property
    def family(self):
        """Itself, and all that it was built on."""
        return {self}.union(*(one.family for one in self.needs))


@dataclass
class Edit:
    work: Work
    key: tuple
    old: str | None
    new: str | None
    # It settles a conflict, so `old` is what the base had.
    resolves: bool = False


@dataclass(eq=False)
class Entry:
    """One move of the base: a landing, or a change of the person's own."""

    changes: dict
    works: set[Work] = field(default_factory=set)
    # Whether the base got the work's history, or only its contents.
    has_history: bool = False
    # Whether Triago made it, and so has a record.
    is_recorded: bool = False


class Ledger:
    def __init__(self):
        self.works, self.edits, self.entries = [], [], []

    def base(self, length=None):
        contents = START
        for entry in self.entries[:length]:
            contents = changed(contents, entry.changes)
        return contents

    def landing_of(self, work):
        return next((entry for entry in self.entries if work in entry.works), None)

    def unmerged(self, work):
        return {one for one in work.family if not one.is_cancelled and not self.landing_of(one)}

    def changes_by(self, works):
        net = {}
        for edit in self.edits:
            if edit.work in works:
                net[edit.key] = (net[edit.key][0] if edit.key in net and not edit.resolves else edit.old, edit.new)
        return {key: (old, new) for key, (old, new) in net.items() if old != new}

    def changes_of(self, work):
        return self.changes_by(self.unmerged(work))

    def conflicts_of(self, work):
        base = self.base()
        return {key for key, sides in self.changes_of(work).items() if base.get(key) not in sides}

    def built_on(self, work):
        return [one for one in self.works if one is not work and work in one.family and not one.is_cancelled]

    def land(self, work, **how):
        self.entries.append(Entry(self.changes_of(work), self.unmerged(work), **how))

    def stands_on_undone_work(self, work):
        """A prerequisite that came with the base, and was then taken off it, is both its work and a dropped commit."""
        unmerged = self.unmerged(work)
        return any(entry.works & unmerged & one.family - {one} for one in unmerged for entry in one.saw)

    def has_plain_history(self, work):
        """Nothing that it holds was squashed, dropped or cancelled, so merging all its history is right."""
        family = work.family
        return (
            all(entry in self.entries for one in family for entry in one.saw)
            and all(entry.has_history for one in family if (entry := self.landing_of(one)))
            and not any(one.is_cancelled for one in family)
        )

    def is_absent(self, changes):
        base = self.base()
        return all(base.get(key) == old for key, (old, _) in changes.items())

    def is_beyond_proof(self, work):
        """It landed with no record and no history, and none of its changes is left to show that."""
        entry = self.landing_of(work)
        if not entry or entry.has_history or entry.is_recorded:
            return False
        return self.is_absent(self.changes_by(work.family & entry.works))

    def was_reversed_as_it_landed(self, work):
        """Later work took its changes out and landed with it, and that work is still there."""
        entry = self.landing_of(work)
        own = self.changes_by(work.family & entry.works)
        return not own.keys() & entry.changes.keys() and not self.is_absent(entry.changes)
