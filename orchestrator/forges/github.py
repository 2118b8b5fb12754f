"""GitHub as a tracker and as a forge. It uses REST, whose unchanged answers are free, for all that REST can tell."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

from orchestrator.domain.records import frozen
from orchestrator.forges.gh import Gh
from orchestrator.forges.protocols import (
    Access,
    Account,
    Address,
    Changes,
    Check,
    CheckState,
    CloseReason,
    Comment,
    Edit,
    Issue,
    LabelEvent,
    PullRequest,
    PullState,
    Refused,
    Repository,
    Review,
    ReviewState,
    Thread,
    ThreadComment,
)
from orchestrator.home import Home

# GitHub may show a change only after it has shown a later one, so each poll looks back this far.
_OVERLAP_SECONDS = 60
_ACCESS_SECONDS = 300
_LOG_CHARACTERS = 200_000
# Only a comment's first line counts. A marker that is quoted, or that is inside the text that Triago posts, is text.
_MARKER = re.compile(r"<!-- triago:[0-9a-f]{32} -->\s*")
# Colours, other control characters, and the time that Actions puts before each line.
_LOG_NOISE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]|^\d{4}-[\d-]+T[\d:.]+Z ", re.MULTILINE)
_CHECK_STATES: dict[str | None, CheckState] = {
    None: CheckState.PENDING,
    "pending": CheckState.PENDING,
    "success": CheckState.PASSED,
    "neutral": CheckState.PASSED,
    "skipped": CheckState.PASSED,
    "failure": CheckState.FAILED,
    "error": CheckState.FAILED,
    "timed_out": CheckState.FAILED,
    "startup_failure": CheckState.FAILED,
}

_TEMPLATES = """query($owner: String!, $name: String!) {
  repository(owner: $owner, name: $name) { pullRequestTemplates { body } }
}"""
_NODES = """query($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) { item: %s(number: $number) { list: %s(first: 100, after: $after) {
    pageInfo { hasNextPage endCursor } nodes { %s }
  } } }
}"""


@frozen
class _Position:
    """How far a list that is sorted by the time of its items' last change has been read."""

    since: int = 0
    # Of the list's newest page.
    etag: str = ""
    is_behind: bool = False


class GitHub:
    """One repository. Keep the object between polls: it remembers who has write access.

    `mask` is the secrets' gate. Every text passes it on its way out.
    """

    def __init__(self, address: Address, gh: Gh, mask: Callable[[str], str]) -> None:
        self.address, self._gh, self._mask = address, gh, mask
        self._path = f"repos/{quote(address.owner, safe='')}/{quote(address.name, safe='')}"
        self._access: dict[tuple[str, int | None], tuple[float, Access]] = {}
        self._may_not_ask_until = 0.0

    @classmethod
    def at(cls, address: Address, home: Home, mask: Callable[[str], str]) -> "GitHub":
        """Every process of the home takes turns through one folder, and so shares GitHub's limits."""
        return cls(address, Gh(address.host, home.environ, home.state_folder / "forges"), mask)

    def me(self) -> Account:
        # Asked each time, at no cost in quota, since the person may sign in as someone else while a daemon runs.
        return _account(self._gh.read("user").body)

    def repository(self) -> Repository:
        def address(one: Any) -> Address:
            return Address(self.address.host, one["owner"]["login"], one["name"])

        found = self._gh.read(self._path).body
        parent = found.get("parent")
        may_push = found.get("permissions", {}).get("push", True)
        return Repository(address(found), found["default_branch"], address(parent) if parent else None, may_push)

    def access(self, account: Account) -> Access:
        return self._recall(account, None, lambda: self._permission(account.login))

    def reviewer_access(self, number: int, account: Account) -> Access:
        def from_reviews() -> Access:
            reviews = self._nodes("pullRequest", number, "reviews", "author { login } authorCanPushToRepository")
            writers = {_account(one["author"]).login for one in reviews if one["authorCanPushToRepository"]}
            return Access.WRITE if account.login in writers else Access.NONE

        known = self.access(account)
        return self._recall(account, number, from_reviews) if known == Access.UNKNOWN else known

    def _recall(self, account: Account, number: int | None, ask: Callable[[], Access]) -> Access:
        if account.is_bot or not account.login:
            return Access.NONE
        key, now = (account.login, number), self._gh.clock.time()
        if key not in self._access or self._access[key][0] <= now:
            self._access[key] = now + _ACCESS_SECONDS, ask()
        return self._access[key][1]

    def _permission(self, login: str) -> Access:
        """An author's association is no guide: a member may only read, and a private member shows as a stranger."""
        if self._may_not_ask_until <= self._gh.clock.time():
            try:
                found = self._gh.read(f"{self._path}/collaborators/{quote(login, safe='')}/permission").body
                return Access.WRITE if found["permission"] in ("admin", "maintain", "write") else Access.NONE
            except Refused as refusal:
                if refusal.status == 404:
                    return Access.NONE
                if refusal.status != 403:
                    raise
                # Only people with write access may ask.
                self._may_not_ask_until = self._gh.clock.time() + _ACCESS_SECONDS
        return Access.WRITE if login == self.repository().address.owner else Access.UNKNOWN

    def changes(self, cursor: str | None) -> Changes:
        at_issues, at_comments = (_Position(**one) for one in json.loads(cursor or "[{}, {}]"))
        # Comments are read first and are kept only if the issues then catch up, so that none comes before its issue.
        may_read_comments = bool(cursor) and not at_issues.is_behind
        comments, after = self._advance("issues/comments", "", at_comments) if may_read_comments else ([], at_comments)
        issues, at_issues = self._advance("issues", "state=all&", at_issues)
        if at_issues.is_behind:
            comments, after = [], at_comments
        return Changes(
            tuple(_issue(one) for one in issues if not one.get("pull_request")),
            tuple(self._comments([one for one in comments if one["html_url"].split("/")[-2] != "pull"])),
            json.dumps([asdict(at_issues), asdict(after)]),
            has_more=at_issues.is_behind or after.is_behind or not may_read_comments,
        )

    def _advance(self, name: str, filters: str, at: _Position) -> tuple[list[Any], _Position]:
        """The newest page has an address that never changes, so its ETag tells for free that nothing has happened."""
        path, query = f"{self._path}/{name}", f"{filters}sort=updated&per_page=100"
        if not at.is_behind:
            newest = self._gh.get(f"{path}?{query}&direction=desc", etag=at.etag)
            if newest.status == 304:
                return [], at
            start = at.since - _OVERLAP_SECONDS
            items = [one for one in reversed(newest.body) if _updated(one) >= start]
            if len(items) < len(newest.body) or not newest.next_query:
                return items, _Position(max([at.since, *map(_updated, items)]), newest.etag)
            at = _Position(max(start, 0), newest.etag, is_behind=True)
        items, reached, has_more = self._page_from(path, f"{query}&direction=asc", at.since)
        return items, replace(at, since=reached, is_behind=has_more)

    def _page_from(self, path: str, query: str, since: int) -> tuple[list[Any], int, bool]:
        """Pages by time. By number, an item that changed would move to the end, and another would slip by unread."""
        if since:
            # A second earlier, because GitHub does not promise that `since` includes its own second.
            query += "&" + urlencode({"since": datetime.fromtimestamp(since - 1, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")})
        queries, pages = [query], [self._gh.get(f"{path}?{query}")]
        while (following := pages[-1].next_query) and all(_updated(one) <= since for one in pages[-1].body):
            queries.append(following)
            pages.append(self._gh.get(f"{path}?{following}"))
        reached, has_more = max([since, *map(_updated, pages[-1].body)]), bool(following)
        # More than a page changed in one second. Items only ever slip towards the front, so going back finds them all.
        pages += [self._gh.get(f"{path}?{one}") for one in reversed(queries[:-1])]
        return sorted({one["id"]: one for page in pages for one in page.body}.values(), key=_updated), reached, has_more

    def issue(self, number: int) -> Issue | None:
        try:
            found = _issue(self._gh.read(f"{self._path}/issues/{number}").body)
        except Refused as refusal:
            # A login that has lost its access is also told 404, but then cannot read the repository either.
            if refusal.status == 410 or (refusal.status == 404 and self.repository()):
                return None
            raise
        # A transferred issue answers from its new repository.
        return found if _is_in(found, self.address) or _is_in(found, self.repository().address) else None

    def newest_number(self) -> int:
        newest = self._gh.get(f"{self._path}/issues?state=all&sort=created&direction=desc&per_page=10").body
        return max((one["number"] for one in newest), default=0)

    def open_numbers(self) -> set[int]:
        numbers: set[int] = set()
        query: str | None = "state=open&sort=created&direction=asc&per_page=100"
        while query:
            page = self._gh.get(f"{self._path}/issues?{query}")
            numbers.update(one["number"] for one in page.body)
            query = page.next_query
        return numbers

    def writers(self) -> set[str]:
        """One list serves every author of a sync. It includes those who have access through an organisation."""
        try:
            listed = self._gh.read_all(f"{self._path}/collaborators")
        except Refused as refusal:
            # Only people with write access may ask.
            if refusal.status not in (403, 404):
                raise
            return {self.repository().address.owner}
        return {one["login"] for one in listed if one.get("permissions", {}).get("push")}

    def was_closed_since(self, number: int, moment: int) -> bool:
        return any(_at(one["created_at"]) >= moment for one in self._events(number, "closed"))

    def label_events(self, number: int) -> list[LabelEvent]:
        return [
            LabelEvent(one["label"]["name"], one["event"] == "labeled", _account(one["actor"]), _at(one["created_at"]))
            for one in self._events(number, "labeled", "unlabeled")
        ]

    def edits(self, number: int) -> list[Edit]:
        titles = [Edit(_account(one["actor"]), _at(one["created_at"])) for one in self._events(number, "renamed")]
        revisions = self._nodes("issue", number, "userContentEdits", "editedAt editor { __typename login }")
        bodies = sorted((Edit(_account(one["editor"]), _at(one["editedAt"])) for one in revisions), key=_when)
        # Once a body has been edited, its history begins with the text as it was filed.
        issue = self.issue(number) if bodies else None
        if issue and bodies[0] == Edit(issue.author, issue.created_at):
            del bodies[0]
        return sorted(titles + bodies, key=_when)

    def _events(self, number: int, *kinds: str) -> list[Any]:
        events = self._gh.read_all(f"{self._path}/issues/{number}/events")
        return sorted((one for one in events if one["event"] in kinds), key=lambda one: (one["created_at"], one["id"]))

    def add_labels(self, number: int, labels: Sequence[str]) -> None:
        if labels:
            self._gh.write("POST", f"{self._path}/issues/{number}/labels", {"labels": list(map(self._mask, labels))})

    def close(self, number: int, reason: CloseReason) -> None:
        self._gh.write("PATCH", f"{self._path}/issues/{number}", {"state": "closed", "state_reason": reason})

    def comments(self, number: int) -> list[Comment]:
        return self._comments(self._gh.read_all(f"{self._path}/issues/{number}/comments"))

    def post(self, number: int, text: str, *, key: str) -> Comment:
        path = f"{self._path}/issues/{number}/comments"
        return self._post_once(path, self._gh.read_all(path), text, key)

    def reply(self, number: int, thread: Thread, text: str, *, key: str) -> Comment:
        path, first = f"{self._path}/pulls/{number}/comments", int(thread.comments[0].id)
        replies = [one for one in self._gh.read_all(path) if one.get("in_reply_to_id") == first]
        return self._post_once(f"{path}/{first}/replies", replies, text, key)

    def _post_once(self, path: str, earlier: list[Any], text: str, key: str) -> Comment:
        marker, me = f"<!-- triago:{hashlib.sha256(key.encode()).hexdigest()[:32]} -->", self.me()
        posted = next((one for one in earlier if _text(one).startswith(marker) and _account(one["user"]) == me), None)
        return _comment(posted or self._gh.write("POST", path, {"body": f"{marker}\n\n{self._mask(text)}"}), me)

    def _comments(self, found: list[Any]) -> list[Comment]:
        me = self.me() if any(_MARKER.match(_text(one)) for one in found) else None
        return [_comment(one, me) for one in found]

    def find_pull_request(self, branch: str, *, fork: Address | None = None) -> PullRequest | None:
        head = self._head(branch, fork)
        listed = self._gh.read_all(f"{self._path}/pulls", urlencode({"state": "all", "head": head}))
        # Given a head that it cannot make sense of, GitHub lists every pull request.
        ours = [one for one in listed if one["head"]["ref"] == branch and one["head"]["label"].lower() == head.lower()]
        return _pull_request(max(ours, key=lambda one: (one["state"] == "open", one["number"]))) if ours else None

    def open_pull_request(
        self, branch: str, *, base: str, title: str, body: str, draft: bool = False, fork: Address | None = None
    ) -> PullRequest:
        if (found := self.find_pull_request(branch, fork=fork)) and found.state == PullState.OPEN:
            return found
        head = self._head(branch, fork)
        request = {"head": head, "base": base, "title": self._mask(title), "body": self._mask(body), "draft": draft}
        if fork and fork != self.address and fork.owner == self.address.owner:
            request["head_repo"] = f"{fork.owner}/{fork.name}"
        return _pull_request(self._gh.write("POST", f"{self._path}/pulls", request))

    def _head(self, branch: str, fork: Address | None) -> str:
        # A remote's URL still works after its repository has moved, but a head needs the present owner.
        owner = fork.owner if fork and fork != self.address else self.repository().address.owner
        return f"{owner}:{branch}"

    def pull_request(self, number: int) -> PullRequest:
        return _pull_request(self._gh.read(f"{self._path}/pulls/{number}").body)

    def describe(self, number: int, body: str) -> None:
        self._gh.write("PATCH", f"{self._path}/pulls/{number}", {"body": self._mask(body)})

    def reopen(self, number: int) -> PullRequest:
        return _pull_request(self._gh.write("PATCH", f"{self._path}/pulls/{number}", {"state": "open"}))

    def shared_template(self) -> str:
        """It is kept in the owner's repository named .github. Of several, GitHub itself chooses none."""
        try:
            found = self._gh.query(_TEMPLATES, owner=self.address.owner, name=".github")["repository"]
        except Refused:
            return ""
        templates = (found or {}).get("pullRequestTemplates") or []
        return _text(templates[0]) if len(templates) == 1 else ""

    def checks(self, commit: str) -> list[Check]:
        """GitHub has two kinds: the check runs of apps, such as Actions, and the older statuses."""
        path = f"{self._path}/commits/{quote(commit, safe='')}"
        runs = self._gh.read_all(f"{path}/check-runs", "filter=latest", inside="check_runs")
        return [*map(_check_run, runs), *map(_status, self._gh.read_all(f"{path}/status", inside="statuses"))]

    def log(self, check: Check) -> str:
        if not check.has_log:
            return check.summary
        try:
            # A job of Actions has its check run's id.
            text = self._gh.download(f"{self._path}/actions/jobs/{int(check.id)}/logs")
        except Refused:
            # Logs expire, and a token may lack the right to read them.
            return check.summary
        return _LOG_NOISE.sub("", text[-_LOG_CHARACTERS:])

    def reviews(self, number: int) -> list[Review]:
        found = self._gh.read_all(f"{self._path}/pulls/{number}/reviews")
        return sorted((_review(one) for one in found if one["state"] != "PENDING"), key=lambda one: one.submitted_at)

    def threads(self, number: int, *, fresh: bool = False) -> list[Thread]:
        """The comments come from REST. Only GraphQL knows whether a thread is resolved."""
        found = self._gh.read_all(f"{self._path}/pulls/{number}/comments")
        if not found:
            return []
        by_first: dict[str, list[ThreadComment]] = {}
        for one, comment in zip(found, self._comments(found), strict=True):
            review = one["pull_request_review_id"]
            in_thread = by_first.setdefault(str(one.get("in_reply_to_id") or one["id"]), [])
            in_thread.append(ThreadComment(**vars(comment), review_id=str(review) if review else None))
        asked_for, nodes = self._gh.recall(key := f"{self._path}/pulls/{number} threads") or ([], [])

        def threads() -> list[Thread]:
            return [
                Thread(one["id"], one["path"], one["line"], one["isResolved"], one["isOutdated"], tuple(comments))
                for one in nodes
                for first in one["comments"]["nodes"]
                # The person sees the review that they are still writing.
                if first["state"] != "PENDING" and (comments := by_first.get(str(first["fullDatabaseId"])))
            ]

        # One API may show a thread before the other does, so an answer that lacks one is not relied on again.
        if fresh or asked_for != found or len(threads()) != len(by_first):
            fields = "id path line isResolved isOutdated comments(first: 1) { nodes { fullDatabaseId state } }"
            nodes = list(self._nodes("pullRequest", number, "reviewThreads", fields))
            self._gh.remember(key, [found, nodes])
        return threads()

    def _nodes(self, kind: str, number: int, connection: str, fields: str) -> Iterator[Any]:
        query, after = _NODES % (kind, connection, fields), None
        while True:
            data = self._gh.query(query, owner=self.address.owner, name=self.address.name, number=number, after=after)
            page = data["repository"]["item"]["list"]
            yield from filter(None, page["nodes"])
            if not page["pageInfo"]["hasNextPage"]:
                return
            after = page["pageInfo"]["endCursor"]


def _at(time: str) -> int:
    return int(datetime.fromisoformat(time).timestamp())


def _updated(one: Any) -> int:
    return _at(one["updated_at"])


def _when(edit: Edit) -> int:
    return edit.at


def _text(one: Any) -> str:
    return str(one.get("body") or "").replace("\r\n", "\n")


def _account(one: Any) -> Account:
    # GitHub shows a deleted account as null in some places, and as "ghost" in others.
    if not one or one["login"] == "ghost":
        return Account("")
    return Account(one["login"], is_bot="Bot" in (one.get("type"), one.get("__typename")))


def _issue(one: Any) -> Issue:
    is_open = one["state"] == "open"
    return Issue(
        number=one["number"],
        url=one["html_url"],
        title=one["title"],
        body=_text(one),
        author=_account(one["user"]),
        labels=tuple(label["name"] for label in one["labels"]),
        is_open=is_open,
        close_reason="" if is_open else one.get("state_reason") or "",
        created_at=_at(one["created_at"]),
        updated_at=_updated(one),
    )


def _is_in(issue: Issue, address: Address) -> bool:
    return issue.url.lower().split("/")[-4:-2] == [address.owner.lower(), address.name.lower()]


def _comment(one: Any, me: Account | None) -> Comment:
    author, body = _account(one["user"]), _text(one)
    # Anyone can copy a marker.
    marker = _MARKER.match(body) if author == me else None
    return Comment(
        id=str(one["id"]),
        number=int((one.get("issue_url") or one["pull_request_url"]).rpartition("/")[2]),
        url=one["html_url"],
        body=body[marker.end() :] if marker else body,
        author=author,
        created_at=_at(one["created_at"]),
        updated_at=_updated(one),
        is_ours=bool(marker),
    )


def _pull_request(one: Any) -> PullRequest:
    state = PullState.MERGED if one["merged_at"] else PullState(one["state"])
    return PullRequest(
        number=one["number"],
        url=one["html_url"],
        state=state,
        is_draft=bool(one.get("draft")),
        base=one["base"]["ref"],
        head_commit=one["head"]["sha"],
        # Before the merge, this field names a trial merge.
        merge_commit=one["merge_commit_sha"] if state == PullState.MERGED else None,
        has_conflicts=None if one.get("mergeable") is None else not one["mergeable"],
        body=_text(one),
    )


def _check_run(one: Any) -> Check:
    state = _CHECK_STATES.get(one["conclusion"], CheckState.INCONCLUSIVE)
    summary = "\n\n".join(filter(None, (one["output"].get(part) for part in ("title", "summary", "text"))))
    has_log = (one.get("app") or {}).get("slug") == "github-actions"
    return Check(str(one["id"]), one["name"], state, one["html_url"] or "", summary, has_log)


def _status(one: Any) -> Check:
    state = _CHECK_STATES.get(one["state"], CheckState.INCONCLUSIVE)
    return Check(f"status-{one['id']}", one["context"], state, one["target_url"] or "", one["description"] or "", False)


def _review(one: Any) -> Review:
    return Review(
        id=str(one["id"]),
        url=one["html_url"],
        author=_account(one["user"]),
        state=ReviewState(one["state"].lower()),
        body=_text(one),
        commit=one["commit_id"],
        submitted_at=_at(one["submitted_at"]),
    )
