"""What GitHub stores, and what people do to it. Tests call these methods directly, and so do the APIs.

Accounts exist once they are named. A name that ends in "[bot]" is a bot's, and None is a deleted account.
"""

import os
import re
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, wraps
from itertools import count
from pathlib import Path

ME, MAINTAINER, OUTSIDER = "person", "maintainer", "stranger"
WRITERS = ("admin", "maintain", "write")
_CLOSING = re.compile(r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+([\w.-]+/[\w.-]+)?#(\d+)\b", re.IGNORECASE)
_CODE = re.compile(r"^(`{3,}).*?^\1`*\s*$|`[^`\n]+`", re.MULTILINE | re.DOTALL)


class Refusal(Exception):
    def __init__(self, status, message, *errors):
        super().__init__(message, *errors)
        self.status, self.message, self.errors = status, message, errors


def invalid(message):
    return Refusal(422, "Validation Failed", {"code": "custom", "message": message})


def git(folder, *words, by="GitHub", may_fail=False):
    """Runs git with none of the test's settings. With `may_fail`, a failure gives None."""
    variables = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    argv = ["git", "-c", f"user.name={by}", "-c", "user.email=someone@example.org", "-c", "gc.auto=0", *map(str, words)]
    done = subprocess.run(argv, cwd=folder, env=variables, capture_output=True, errors="replace", check=False)
    assert may_fail or not done.returncode, done.stdout + done.stderr
    return None if done.returncode else done.stdout.strip()


def change(method):
    """Changes happen one at a time, and each moves the clock on by a second, so that their order shows."""

    @wraps(method)
    def changing(self, *args, **named):
        with self.site.lock:
            if not self.site.stopped_at:
                self.site.sleep(1)
            with self.site.same_second():
                return method(self, *args, **named)

    return changing


class Site:
    """It is also a clock, whose `sleep` takes no time."""

    def __init__(self, folder, host):
        self.folder, self.host, self.url = Path(folder), host, f"http://{host}"
        self.lock, self.repositories, self.stopped_at = threading.RLock(), {}, None
        # Past 32 bits, as GitHub's own are.
        self.ids, self._ahead = count(3_000_000_000), 0.0

    def time(self):
        return self.stopped_at or time.time() + self._ahead

    def now(self):
        return int(self.time())

    def sleep(self, seconds):
        self._ahead += seconds

    @contextmanager
    def same_second(self):
        """Stops the clock, as for a change to many issues at once."""
        before, self.stopped_at = self.stopped_at, self.time()
        try:
            yield
        finally:
            self.stopped_at = before

    def create_repository(self, full_name, parent=None):
        self.repositories[full_name.lower()] = made = Repository(self, *full_name.split("/"), parent)
        return made


class Repository:
    def __init__(self, site, owner, name, parent):
        self.site, self.owner, self.name, self.parent, self.id = site, owner, name, parent, next(site.ids)
        self.full_name, self.default_branch, self.created_at = f"{owner}/{name}", "main", site.now()
        self.url = f"{site.url}/{self.full_name}"
        self.permissions = {owner: "admin"}
        # Issues and pull requests, by number.
        self.issues, self.deleted, self.checks = {}, set(), []

    def __getitem__(self, number):
        if int(number) not in self.issues:
            raise Refusal(410, "This issue was deleted") if int(number) in self.deleted else Refusal(404, "Not Found")
        return self.issues[int(number)]

    @property
    def pulls(self):
        return [one for one in self.issues.values() if isinstance(one, PullRequest)]

    def grant(self, login, permission="write"):
        """One of admin, maintain, write, triage and read."""
        self.permissions[login] = permission

    def may_write(self, login):
        return self.permissions.get(login) in WRITERS

    @change
    def file_issue(self, title="A bug", body="", by=OUTSIDER, labels=()):
        issue = Issue(self, title, body, by)
        issue.label(*labels, by=by)
        return issue

    @change
    def open_pull_request(self, branch, title="A change", body="", by=ME, base=None, draft=False, source=None):
        source, base = source or self, base or self.default_branch
        for name, commit in (("head", source.commit_of(branch)), ("base", self.commit_of(base))):
            if not commit:
                raise Refusal(422, "Validation Failed", {"resource": "PullRequest", "field": name, "code": "invalid"})
        if any((one.source, one.branch, one.base, one.state) == (source, branch, base, "open") for one in self.pulls):
            raise invalid(f"A pull request already exists for {source.owner}:{branch}.")
        self.git("fetch", "-q", source.path, f"refs/heads/{branch}")
        if self.contains(base, source.commit_of(branch)):
            raise invalid(f"No commits between {base} and {branch}")
        return PullRequest(self, title, body, by, source, branch, base, draft)

    @change
    def set_check(self, ref, conclusion, name="test", log="", summary=None, app="github-actions"):
        """A check run on a branch's present commit, or on a commit. It is still running if `conclusion` is None."""
        commit = self.commit_of(ref)
        assert commit, f"{self.full_name} has no {ref}"
        self.checks.append(made := Check(next(self.site.ids), commit, name, conclusion, log, summary, app))
        made.at = self.site.now()
        return made

    def set_status(self, ref, state, name="ci/other", description=None):
        """A commit status: pending, success, failure or error."""
        return self.set_check(ref, state, name, summary=description, app=None)

    def latest_checks(self, commit):
        return list({(one.app, one.name): one for one in self.checks if one.commit == commit}.values())

    @cached_property
    def path(self):
        """The bare repository. It is made when first needed, so that a test about issues starts no git."""
        path = self.site.folder / f"{self.full_name}.git"
        path.mkdir(parents=True)
        if self.parent:
            git(path, "clone", "-q", "--bare", "--template=", self.parent.path, ".")
        else:
            git(path, "init", "-q", "--bare", "--template=", "-b", self.default_branch)
        return path

    def git(self, *words, **options):
        return git(self.path, *words, **options)

    def commit_of(self, ref):
        # Each request about a pull request asks for every open one's branches, which would start many a git.
        if ref.startswith("refs/heads/"):
            with suppress(OSError):
                return (self.path / ref).read_text().strip()
        return self.git("rev-parse", "-q", "--verify", "--end-of-options", f"{ref}^{{commit}}", may_fail=True)

    def contains(self, ref, commit):
        return self.git("merge-base", "--is-ancestor", commit, ref, may_fail=True) is not None

    def connect(self, checkout, remote="origin"):
        """Makes this a remote of the checkout, under GitHub's address. An empty repository gets its main branch."""
        git(checkout, "config", f"url.{self.path}.insteadOf", f"{self.url}.git")
        git(checkout, "remote", "add", remote, f"{self.url}.git")
        if self.commit_of(self.default_branch):
            git(checkout, "fetch", "-q", remote)
        else:
            git(checkout, "push", "-q", "--no-verify", "-u", remote, self.default_branch)

    def fork(self, owner=ME):
        made = self.site.create_repository(f"{owner}/{self.name}", parent=self)
        assert made.path
        return made

    @contextmanager
    def clone(self):
        with tempfile.TemporaryDirectory(dir=self.path.parent) as folder:
            git(folder, "clone", "-q", "--shared", "--template=", self.path, ".")
            yield Path(folder)

    @change
    def push(self, branch, files, by=MAINTAINER, message="Change"):
        """Commits texts by their paths, and returns the commit. None deletes a file. A new branch starts at main."""
        with self.clone() as folder:
            if start := self.commit_of(branch) or self.commit_of(self.default_branch):
                git(folder, "checkout", "-q", "--detach", start)
            for name, text in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).unlink() if text is None else (folder / name).write_text(text)
            git(folder, "add", "--all", "--force")
            git(folder, "commit", "-q", "-m", message, by=by)
            git(folder, "push", "-q", "origin", f"HEAD:refs/heads/{branch}")
        return self.commit_of(branch)

    def notice_pushes(self):
        """Pushes go straight to the bare repositories, so pull requests catch up before each answer."""
        for pull in self.pulls:
            pull.catch_up()

    def closed_by(self, text):
        named = [int(number) for where, number in _CLOSING.findall(text) if where in ("", self.full_name)]
        return [self.issues[one] for one in dict.fromkeys(named) if type(self.issues.get(one)) is Issue]


@dataclass(eq=False)
class Check:
    id: int
    commit: str
    name: str
    conclusion: str | None
    # None once it has expired.
    log: str | None = field(repr=False)
    summary: str | None
    # None for a commit status.
    app: str | None
    at: int = 0


@dataclass(eq=False)
class Event:
    id: int
    kind: str
    actor: str | None
    at: int
    details: dict


class Comment:
    def __init__(self, issue, body, by, thread=None, review=None):
        if len(body) > 65_536:
            raise invalid("Body is too long (maximum is 65536 characters)")
        self.site, self.issue, self.body, self.author, self.id = issue.site, issue, body, by, next(issue.site.ids)
        self.thread, self.review = thread, review
        self.created_at = self.updated_at = issue.updated_at = self.site.now()

    @change
    def edit(self, body):
        self.body, self.updated_at = body, self.site.now()

    @change
    def delete(self):
        (self.thread or self.issue).comments.remove(self)


class Issue:
    def __init__(self, repository, title, body, by):
        if len(title) > 256 or len(body) > 65_536 or not title.strip():
            raise invalid("The title is blank, or the title or the body is too long")
        self.site, self.repository, self.id = repository.site, repository, next(repository.site.ids)
        self.number = len(repository.issues) + len(repository.deleted) + 1
        self.title, self.body, self.author = title, body, by
        self.state, self.state_reason, self.closed_at = "open", None, None
        self.labels, self.comments, self.events = [], [], []
        # The editor and the time of each revision of the body, oldest first.
        self.revisions = []
        self.created_at = self.updated_at = self.site.now()
        repository.issues[self.number] = self

    @property
    def url(self):
        return f"{self.repository.url}/{'pull' if isinstance(self, PullRequest) else 'issues'}/{self.number}"

    def _record(self, kind, by, **details):
        self.updated_at = self.site.now()
        self.events.append(Event(next(self.site.ids), kind, by, self.updated_at, details))

    @change
    def comment(self, body, by=OUTSIDER):
        self.comments.append(made := Comment(self, body, by))
        return made

    @change
    def label(self, *names, by=ME):
        for name in names:
            if name.lower() not in map(str.lower, self.labels):
                self.labels.append(name)
                self._record("labeled", by, label={"name": name, "color": "ededed"})

    @change
    def unlabel(self, name, by=ME):
        self.labels.remove(name)
        self._record("unlabeled", by, label={"name": name, "color": "ededed"})

    @change
    def edit(self, title=None, body=None, by=OUTSIDER):
        if title not in (None, self.title):
            self._record("renamed", by, rename={"from": self.title, "to": title})
            self.title = title
        if body not in (None, self.body):
            self.body, self.updated_at = body, self.site.now()
            self.revisions = [*(self.revisions or [(self.author, self.created_at)]), (by, self.updated_at)]

    @change
    def close(self, reason="completed", by=MAINTAINER):
        if self.state == "open":
            self.state, self.closed_at = "closed", self.site.now()
            self._record("closed", by)
        self.state_reason = reason

    @change
    def reopen(self, by=MAINTAINER):
        if self.state == "closed":
            self.state, self.state_reason, self.closed_at = "open", "reopened", None
            self._record("reopened", by)

    @change
    def delete(self):
        self.repository.deleted.add(self.repository.issues.pop(self.number).number)


@dataclass(eq=False)
class Review:
    id: int
    author: str | None
    # APPROVED, CHANGES_REQUESTED, COMMENTED, DISMISSED or PENDING. A test may assign it.
    state: str
    body: str
    commit: str
    at: int
    threads: list = field(default_factory=list)


class Thread:
    def __init__(self, pull, review, path, line, body):
        self.site, self.pull, self.path, self.line, self.id = pull.site, pull, path, line, next(pull.site.ids)
        self.commit, self.is_resolved, self.is_outdated = pull.head, False, False
        self.comments = [Comment(pull, body, review.author, self, review)]

    @change
    def reply(self, body, by=MAINTAINER):
        """As on GitHub, a reply comes with a review of its own that has no body."""
        self.comments.append(made := Comment(self.pull, body, by, self))
        made.review = self.pull.review("COMMENTED", by=by)
        return made

    @change
    def resolve(self, is_resolved=True):
        self.is_resolved = is_resolved


class PullRequest(Issue):
    def __init__(self, repository, title, body, by, source, branch, base, draft):
        super().__init__(repository, title, body, by)
        self.source, self.branch, self.base, self.draft = source, branch, base, draft
        self.head = self.base_commit = self.merge_commit = self.merged_by = self._trial = None
        self.reviews, self.threads, self.was_forced = [], [], False
        self.catch_up()

    def catch_up(self):
        if self.state != "open":
            return
        repository, head = self.repository, self.source.commit_of(f"refs/heads/{self.branch}")
        base = repository.commit_of(f"refs/heads/{self.base}")
        if not (head and base):
            Issue.close(self, None)
            return
        if (head, base) == (self.head, self.base_commit):
            return
        if head != self.head:
            repository.git("fetch", "-q", self.source.path, f"+refs/heads/{self.branch}:refs/pull/{self.number}/head")
            self.was_forced |= bool(self.head) and not repository.contains(head, self.head)
            self.updated_at = self.site.now()
            for thread in self.threads:
                # Coarser than GitHub, which looks only at the lines around the comment.
                thread.is_outdated = bool(repository.git("diff", "--name-only", thread.commit, head, "--", thread.path))
        self.head, self.base_commit, self._trial = head, base, None
        if repository.contains(base, head):
            self._merged(head, MAINTAINER, "")

    def mergeable(self):
        """Like GitHub, it starts to work this out when asked. So the first answer after any push is None."""
        known = self._trial
        if known is None and self.state == "open":
            self._trial = self._merges_cleanly()
        return known if self.state == "open" else None

    def _merges_cleanly(self):
        return bool(self.repository.git("merge-tree", "--write-tree", self.base_commit, self.head, may_fail=True))

    @property
    def closes(self):
        is_default = self.base == self.repository.default_branch
        return self.repository.closed_by(_CODE.sub("", self.body)) if is_default else []

    @change
    def push(self, files, by=MAINTAINER, message="Change"):
        commit = self.source.push(self.branch, files, by, message)
        self.catch_up()
        return commit

    @change
    def set_check(self, conclusion, name="test", **details):
        self.catch_up()
        return self.repository.set_check(self.head, conclusion, name, **details)

    @change
    def review(self, state="CHANGES_REQUESTED", body="", by=MAINTAINER, comments=()):
        """Each of `comments` is a path, a line and a text, and starts a thread."""
        self.catch_up()
        self.reviews.append(made := Review(next(self.site.ids), by, state, body, self.head, self.site.now()))
        made.threads = [Thread(self, made, *one) for one in comments]
        self.threads += made.threads
        self.updated_at = made.at
        return made

    @change
    def merge(self, method="merge", by=MAINTAINER, delete_branch=False):
        """By merge, squash or rebase. Returns the base's new commit."""
        self.catch_up()
        if self.state != "open" or self.draft or not self._merges_cleanly():
            raise Refusal(405, "Pull Request is not mergeable")
        messages = self.repository.git("log", "--format=%B", f"{self.base_commit}..{self.head}")
        with self.repository.clone() as folder:
            git(folder, "checkout", "-q", "--detach", self.head if method == "rebase" else self.base_commit)
            if method == "merge":
                git(folder, "merge", "--no-ff", "-m", f"Merge pull request #{self.number}", self.head, by=by)
            elif method == "squash":
                git(folder, "merge", "--squash", self.head)
                git(folder, "commit", "--allow-empty", "-m", f"{self.title} (#{self.number})\n\n{messages}", by=by)
            elif git(folder, "rebase", "--force-rebase", self.base_commit, may_fail=True) is None:
                raise Refusal(405, "This branch can't be rebased")
            git(folder, "push", "-q", "origin", f"HEAD:refs/heads/{self.base}")
        self._merged(self.repository.commit_of(self.base), by, messages)
        if delete_branch:
            self.source.git("update-ref", "-d", f"refs/heads/{self.branch}")
        return self.merge_commit

    def _merged(self, commit, by, messages):
        self.merge_commit, self.merged_by = commit, by
        self._record("merged", by)
        Issue.close(self, None, by)
        if self.base == self.repository.default_branch:
            for issue in [*self.closes, *self.repository.closed_by(messages)]:
                if issue.state == "open":
                    issue.close("completed", by)

    @change
    def close(self, reason=None, by=MAINTAINER):
        self.catch_up()
        super().close(None, by)

    @change
    def reopen(self, by=MAINTAINER):
        if self.merge_commit or not self.source.commit_of(self.branch):
            raise invalid("state cannot be changed. The pull request was merged, or its branch was deleted.")
        super().reopen(by)
        self.catch_up()
