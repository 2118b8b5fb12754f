"""The REST routes, under the paths that GitHub's description gives them."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from urllib.parse import unquote, urlencode

from tests.support.github import shapes
from tests.support.github.state import WRITERS, PullRequest, Refusal

_ROUTES = []
_REPOSITORY = "/repos/{owner}/{repo}"


@dataclass
class Reply:
    status: int
    # Bytes are sent as they are, and anything else as JSON.
    body: object = None
    headers: dict = field(default_factory=dict)


def route(method, path):
    template = path if path == "/user" else _REPOSITORY + path
    pattern = re.sub(r"{(\w+)}", lambda name: r"(\d+)" if name[1].endswith(("_number", "_id")) else "([^/]+)", template)
    return lambda function: _ROUTES.append((method, template, re.compile(pattern), function))


def answer(site, request):
    for method, template, pattern, function in _ROUTES:
        if method == request.method and (found := pattern.fullmatch(request.path)):
            request.template, parts = template, [unquote(one) for one in found.groups()]
            if parts:
                if not (repository := site.repositories.get("/".join(parts[:2]).lower())):
                    break
                if "/pulls" in template:
                    repository.notice_pushes()
                parts[:2] = [repository]
            reply = function(request, *parts)
            return reply if isinstance(reply, Reply) else Reply(200, reply)
    raise Refusal(404, "Not Found")


def _page(request, items, shape, wrap=None, deepest=None):
    """Pages go by position, so a list that changes between two requests shifts under its reader."""
    size, number = min(int(request.query.get("per_page", 30)), 100), int(request.query.get("page", 1))
    if deepest and size * number > deepest and "after" not in request.query:
        raise Refusal(422, "Pagination with the page parameter is not supported for large datasets")
    headers = {}
    if len(items) > size * number:
        query = urlencode(request.query | {"page": number + 1} | ({"after": "cursor"} if deepest else {}))
        headers["Link"] = f'<http://api.github.localhost{request.path}?{query}>; rel="next"'
    shown = [shape(one) for one in items[size * (number - 1) : size * number]]
    return Reply(200, wrap(shown) if wrap else shown, headers)


def _chosen(request, items, direction):
    query = request.query
    since = datetime.fromisoformat(query["since"]).timestamp() if "since" in query else 0
    by = "updated_at" if query.get("sort") == "updated" else "created_at"
    items = sorted((one for one in items if one.updated_at >= since), key=lambda one: (getattr(one, by), one.id))
    return items[::-1] if query.get("direction", direction) == "desc" else items


def _in_state(request, items):
    return [one for one in items if request.query.get("state", "open") in ("all", one.state)]


def _require(request, repository, roles=(*WRITERS, "triage"), author=None):
    if request.user != author and repository.permissions.get(request.user) not in roles:
        raise Refusal(403, "Must have admin rights to Repository.")


def _pull(repository, number):
    if not isinstance(found := repository[number], PullRequest):
        raise Refusal(404, "Not Found")
    return found


def _commit(repository, ref):
    if not (commit := repository.commit_of(ref)):
        raise Refusal(422, f"No commit found for SHA: {ref}")
    return commit


def _set_state(request, issue):
    _require(request, issue.repository, author=issue.author)
    issue.edit(request.body.get("title"), request.body.get("body"), by=request.user)
    if request.body.get("state") == "closed":
        issue.close(request.body.get("state_reason") or "completed", by=request.user)
    elif request.body.get("state") == "open":
        issue.reopen(by=request.user)


@route("GET", "/user")
def _(request):
    return shapes.profile(request.user)


@route("GET", "")
def _(request, repository):
    return shapes.repository(repository, request.user)


@route("GET", "/collaborators")
def _(request, repository):
    if not repository.may_write(request.user):
        raise Refusal(403, "Must have push access to view repository collaborators.")

    def collaborator(login):
        role = repository.permissions[login]
        rights = {"pull": True, "push": role in WRITERS, "admin": role == "admin"}
        return shapes.user(login) | {"role_name": role, "permissions": rights}

    return _page(request, sorted(repository.permissions), collaborator)


@route("GET", "/collaborators/{username}/permission")
def _(request, repository, login):
    if not repository.may_write(request.user):
        raise Refusal(403, "Must have push access to view collaborator permission.")
    if login in ("Copilot", "ghost"):
        raise Refusal(404, f"{login} is not a user")
    return shapes.permission(repository, login)


@route("GET", "/issues")
def _(request, repository):
    issues = _chosen(request, _in_state(request, repository.issues.values()), "desc")
    return _page(request, issues, shapes.issue, deepest=1000)


@route("POST", "/issues")
def _(request, repository):
    issue = repository.file_issue(request.body["title"], request.body.get("body", ""), request.user)
    return Reply(201, shapes.issue(issue))


@route("GET", "/issues/comments")
def _(request, repository):
    comments = [one for issue in repository.issues.values() for one in issue.comments]
    return _page(request, _chosen(request, comments, "asc"), shapes.comment)


@route("GET", "/issues/{issue_number}")
def _(request, repository, number):
    return shapes.issue(repository[number])


@route("PATCH", "/issues/{issue_number}")
def _(request, repository, number):
    _set_state(request, repository[number])
    return shapes.issue(repository[number])


@route("GET", "/issues/{issue_number}/comments")
def _(request, repository, number):
    return _page(request, _chosen(request, repository[number].comments, "asc"), shapes.comment)


@route("POST", "/issues/{issue_number}/comments")
def _(request, repository, number):
    return Reply(201, shapes.comment(repository[number].comment(request.body["body"], request.user)))


@route("GET", "/issues/{issue_number}/events")
def _(request, repository, number):
    return _page(request, repository[number].events, lambda one: shapes.event(one, repository))


@route("POST", "/issues/{issue_number}/labels")
def _(request, repository, number):
    _require(request, repository)
    repository[number].label(*request.body["labels"], by=request.user)
    return shapes.labels(repository[number])


@route("DELETE", "/issues/{issue_number}/labels/{name}")
def _(request, repository, number, name):
    _require(request, repository)
    if name not in repository[number].labels:
        raise Refusal(404, "Label does not exist")
    repository[number].unlabel(name, by=request.user)
    return shapes.labels(repository[number])


@route("GET", "/pulls")
def _(request, repository):
    pulls = _chosen(request, _in_state(request, repository.pulls), "desc")
    # GitHub ignores a head that has no owner.
    if ":" in (head := request.query.get("head", "")):
        owner, _, branch = head.partition(":")
        pulls = [one for one in pulls if (one.source.owner.lower(), one.branch) == (owner.lower(), branch)]
    return _page(request, [one for one in pulls if request.query.get("base") in (None, one.base)], shapes.pull)


@route("POST", "/pulls")
def _(request, repository):
    body = request.body
    owner, _, branch = body["head"].rpartition(":")
    family = [repository, *(one for one in repository.site.repositories.values() if one.parent is repository)]
    family = [one for one in family if body.get("head_repo") in (None, one.full_name)]
    if not (source := next((one for one in family if owner.lower() in ("", one.owner.lower())), None)):
        raise Refusal(422, "Validation Failed", {"resource": "PullRequest", "field": "head", "code": "invalid"})
    pull = repository.open_pull_request(
        branch,
        body.get("title", ""),
        body.get("body", ""),
        request.user,
        body["base"],
        body.get("draft", False),
        source,
    )
    return Reply(201, shapes.whole_pull(pull, None))


@route("GET", "/pulls/{pull_number}")
def _(request, repository, number):
    return shapes.whole_pull(pull := _pull(repository, number), pull.mergeable())


@route("PATCH", "/pulls/{pull_number}")
def _(request, repository, number):
    _set_state(request, pull := _pull(repository, number))
    pull.base = request.body.get("base", pull.base)
    pull.catch_up()
    return shapes.whole_pull(pull, None)


@route("PUT", "/pulls/{pull_number}/merge")
def _(request, repository, number):
    _require(request, repository, WRITERS)
    commit = _pull(repository, number).merge((request.body or {}).get("merge_method", "merge"), request.user)
    return {"sha": commit, "merged": True, "message": "Pull Request successfully merged"}


@route("GET", "/pulls/{pull_number}/reviews")
def _(request, repository, number):
    pull = _pull(repository, number)
    reviews = [one for one in pull.reviews if one.state != "PENDING" or one.author == request.user]
    return _page(request, reviews, lambda one: shapes.review(one, pull))


@route("GET", "/pulls/{pull_number}/comments")
def _(request, repository, number):
    comments = [one for thread in _pull(repository, number).threads for one in thread.comments]
    submitted = [one for one in comments if one.review.state != "PENDING"]
    return _page(request, _chosen(request, submitted, "asc"), shapes.review_comment)


@route("POST", "/pulls/{pull_number}/comments/{comment_id}/replies")
def _(request, repository, number, first):
    for thread in _pull(repository, number).threads:
        if thread.comments and thread.comments[0].id == int(first):
            return Reply(201, shapes.review_comment(thread.reply(request.body["body"], request.user)))
    raise Refusal(404, "Parent comment not found")


@route("GET", "/commits/{ref}/check-runs")
def _(request, repository, ref):
    runs = [one for one in repository.latest_checks(_commit(repository, ref)) if one.app]
    total = {"total_count": len(runs)}
    return _page(
        request, runs, lambda one: shapes.check_run(one, repository), lambda page: total | {"check_runs": page}
    )


@route("GET", "/commits/{ref}/status")
def _(request, repository, ref):
    commit = _commit(repository, ref)
    statuses = [one for one in repository.latest_checks(commit) if not one.app]
    states = {one.conclusion for one in statuses}
    # With no status at all, GitHub says that the commit is pending.
    state = "failure" if states & {"failure", "error"} else "success" if states == {"success"} else "pending"
    whole = {"state": state, "sha": commit, "total_count": len(statuses), "repository": shapes.repository(repository)}
    whole |= dict.fromkeys(["url", "commit_url"], f"{repository.url}/commit/{commit}")
    return _page(request, statuses, lambda one: shapes.status(one, repository), lambda page: whole | {"statuses": page})


@route("GET", "/actions/jobs/{job_id}/logs")
def _(request, repository, job):
    for one in repository.checks:
        if one.id == int(job) and one.app == "github-actions":
            if one.log is None:
                raise Refusal(410, "Gone")
            return Reply(302, headers={"Location": f"http://logs.github.localhost/_logs/{job}?sig=signature"})
    raise Refusal(404, "Not Found")


def download(site, job):
    """A log as Actions stores it: a byte order mark, and the time before each line."""
    (check,) = [one for repository in site.repositories.values() for one in repository.checks if one.id == int(job)]
    text = "".join(f"{shapes.stamp(check.at)[:-1]}.0000000Z {line}\n" for line in check.log.splitlines())
    return Reply(200, text.encode("utf-8-sig"), {"Content-Type": "text/plain"})
