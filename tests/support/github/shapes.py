"""The state as REST shows it, with every field that GitHub's description requires."""

import time
import zlib

from tests.support.github.state import PullRequest

_USER_LINKS = ["events", "followers", "following", "gists", "organizations", "received_events", "repos", "starred"]
_REPOSITORY_LINKS = (
    "archive assignees blobs branches collaborators comments commits compare contents contributors deployments "
    "downloads events forks git_commits git_refs git_tags hooks issue_comment issue_events issues keys labels "
    "languages merges milestones notifications pulls releases stargazers statuses subscribers subscription tags "
    "teams trees"
)
_REPOSITORY_COUNTS = (
    "forks forks_count open_issues open_issues_count size stargazers_count watchers watchers_count network_count "
    "subscribers_count"
)
_REPOSITORY_FLAGS = "private archived disabled has_projects has_wiki has_pages has_discussions has_downloads"
_API = "http://api.github.localhost"


def stamp(seconds):
    return seconds and time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _links(url, names):
    return {f"{name}_url": f"{url}/{name}" for name in names}


def _ids(kind, number):
    return {"id": number, "node_id": f"{kind}_{number}"}


def _times(one):
    return {"created_at": stamp(one.created_at), "updated_at": stamp(one.updated_at)}


def _api(repository, *parts):
    return "/".join([_API, "repos", repository.full_name, *map(str, parts)])


def user(login):
    login = login or "ghost"
    url = f"{_API}/users/{login.removesuffix('[bot]')}"
    return {
        **_ids("U", zlib.crc32(login.encode())),
        **_links(url, [*_USER_LINKS, "subscriptions", "avatar", "html"]),
        "login": login,
        "url": url,
        "gravatar_id": "",
        "site_admin": False,
        "type": "Bot" if login.endswith("[bot]") else "User",
    }


def profile(login):
    return {
        **user(login),
        **dict.fromkeys(["bio", "blog", "company", "email", "hireable", "location", "name"]),
        **dict.fromkeys(["followers", "following", "public_gists", "public_repos"], 0),
        **dict.fromkeys(["created_at", "updated_at"], stamp(1)),
    }


def _written(one, repository):
    # Everyone but the owner shows as a private member does, so a client that goes by this field fails its tests.
    association = "OWNER" if one.author == repository.owner else "CONTRIBUTOR"
    return {"user": user(one.author), "author_association": association}


def repository(one, viewer=None):
    shape = {
        **_ids("R", one.id),
        **_links(_api(one), _REPOSITORY_LINKS.split()),
        **dict.fromkeys(_REPOSITORY_COUNTS.split(), 0),
        **dict.fromkeys(_REPOSITORY_FLAGS.split(), False),
        **dict.fromkeys(["description", "homepage", "language", "mirror_url", "license"]),
        **dict.fromkeys(["created_at", "updated_at", "pushed_at"], stamp(one.created_at)),
        **dict.fromkeys(["clone_url", "git_url", "ssh_url"], f"{one.url}.git"),
        "name": one.name,
        "full_name": one.full_name,
        "owner": user(one.owner),
        "fork": bool(one.parent),
        "url": _api(one),
        "html_url": one.url,
        "svn_url": one.url,
        "default_branch": one.default_branch,
        "has_issues": not one.parent,
    }
    if viewer:
        is_admin = one.permissions.get(viewer) == "admin"
        shape["permissions"] = {"admin": is_admin, "push": one.may_write(viewer), "pull": True}
        shape |= {"parent": repository(one.parent)} if one.parent else {}
    return shape


def permission(one, login):
    role = one.permissions.get(login, "read")
    older_name = {"maintain": "write", "triage": "read"}.get(role, role)
    return {"permission": older_name, "role_name": role, "user": user(login) | {"role_name": role}}


def labels(one):
    plain = {"description": "", "color": "ededed", "default": False, "archived_at": None, "archived_by": None}
    numbers = {name: zlib.crc32(name.encode()) for name in one.labels}
    return [
        {**_ids("LA", number), **plain, "name": name, "url": _api(one.repository, "labels", number)}
        for name, number in numbers.items()
    ]


def _issue_or_pull(one):
    return {
        **_written(one, one.repository),
        **_times(one),
        "number": one.number,
        "title": one.title,
        "body": one.body or None,
        "labels": labels(one),
        "state": one.state,
        "closed_at": stamp(one.closed_at),
        "html_url": one.url,
        "assignee": None,
        "milestone": None,
        "locked": False,
    }


def issue(one):
    url = _api(one.repository, "issues", one.number)
    shape = _issue_or_pull(one) | _ids("I", one.id) | _links(url, ["comments", "events", "labels"])
    shape |= {"url": url, "repository_url": _api(one.repository)}
    shape |= {"comments": len(one.comments), "state_reason": one.state_reason}
    if isinstance(one, PullRequest):
        links = _links(one.url, ["diff", "patch"]) | {"html_url": one.url}
        shape["pull_request"] = links | {"url": _api(one.repository, "pulls", one.number)}
    return shape


def comment(one):
    return {
        **_ids("IC", one.id),
        **_written(one, one.issue.repository),
        **_times(one),
        "body": one.body,
        "url": _api(one.issue.repository, "issues/comments", one.id),
        "html_url": f"{one.issue.url}#issuecomment-{one.id}",
        "issue_url": _api(one.issue.repository, "issues", one.issue.number),
    }


def event(one, repository):
    return {
        **_ids("E", one.id),
        **dict.fromkeys(["commit_id", "commit_url", "performed_via_github_app"]),
        "event": one.kind,
        "actor": user(one.actor),
        "created_at": stamp(one.at),
        **one.details,
        "url": _api(repository, "issues/events", one.id),
    }


def pull(one):
    def end(where, branch, commit):
        names = {"label": f"{where.owner}:{branch}", "ref": branch, "sha": commit}
        return names | {"repo": repository(where), "user": user(where.owner)}

    url, related = _api(one.repository, "pulls", one.number), ["comments", "commits", "statuses", "issue"]
    related += ["review_comments", "review_comment"]
    return {
        **_issue_or_pull(one),
        **_ids("PR", one.id),
        **_links(url, [*related, "diff", "patch"]),
        "_links": {name: {"href": url} for name in [*related, "html", "self"]},
        "head": end(one.source, one.branch, one.head),
        "base": end(one.repository, one.base, one.base_commit),
        "url": url,
        "draft": one.draft,
        "auto_merge": None,
        # GitHub names a trial merge here until the real one, so this field does not show that it was merged.
        "merge_commit_sha": one.merge_commit or "7" * 40,
        "merged_at": stamp(one.closed_at) if one.merge_commit else None,
    }


def whole_pull(one, mergeable):
    return {
        **pull(one),
        **dict.fromkeys(["additions", "deletions", "changed_files", "commits"], 0),
        "comments": len(one.comments),
        "review_comments": sum(len(thread.comments) for thread in one.threads),
        "mergeable": mergeable,
        "mergeable_state": {None: "unknown", True: "clean", False: "dirty"}[mergeable],
        "merged": bool(one.merge_commit),
        "merged_by": user(one.merged_by) if one.merge_commit else None,
        "maintainer_can_modify": one.source is not one.repository,
    }


def _of_pull(one, anchor):
    url, page = _api(one.repository, "pulls", one.number), f"{one.url}#{anchor}"
    links = {"self": {"href": url}, "html": {"href": page}, "pull_request": {"href": url}}
    return {"html_url": page, "pull_request_url": url, "_links": links}


def review(one, of):
    return {
        **_ids("PRR", one.id),
        **_written(one, of.repository),
        **_of_pull(of, f"pullrequestreview-{one.id}"),
        "body": one.body,
        "state": one.state,
        "commit_id": one.commit,
        **({} if one.state == "PENDING" else {"submitted_at": stamp(one.at)}),
    }


def review_comment(one):
    thread, first = one.thread, one.thread.comments[0]
    return {
        **_ids("PRRC", one.id),
        **_written(one, one.issue.repository),
        **_times(one),
        **_of_pull(one.issue, f"discussion_r{one.id}"),
        "body": one.body,
        "path": thread.path,
        "diff_hunk": "",
        "pull_request_review_id": one.review.id,
        "commit_id": thread.commit if thread.is_outdated else one.issue.head,
        "original_commit_id": thread.commit,
        "url": _api(one.issue.repository, "pulls/comments", one.id),
        **({"line": thread.line} if thread.line and not thread.is_outdated else {}),
        **({} if one is first else {"in_reply_to_id": first.id}),
    }


def check_run(one, repository):
    url, page = _api(repository, "check-runs", one.id), f"{repository.url}/runs/{one.id}"
    app = {
        **_ids("A", zlib.crc32(one.app.encode())),
        "slug": one.app,
        "name": one.app,
        "owner": user("github"),
        "description": "",
        "permissions": {},
        "external_url": page,
        "html_url": page,
        "created_at": stamp(1),
        "updated_at": stamp(1),
        "events": [],
    }
    return {
        **_ids("CR", one.id),
        "name": one.name,
        "head_sha": one.commit,
        "url": url,
        "html_url": page,
        "details_url": page,
        "status": "completed" if one.conclusion else "in_progress",
        "conclusion": one.conclusion,
        "started_at": stamp(one.at),
        "completed_at": stamp(one.at) if one.conclusion else None,
        "external_id": "",
        "check_suite": {"id": 1},
        "app": app,
        "pull_requests": [],
        "output": {"title": None, "summary": one.summary, "text": None, "annotations_count": 0, "annotations_url": url},
    }


def status(one, repository):
    return {
        **_ids("SC", one.id),
        "context": one.name,
        "state": one.conclusion,
        "description": one.summary,
        "target_url": None,
        "avatar_url": None,
        "url": _api(repository, "statuses", one.commit),
        **dict.fromkeys(["created_at", "updated_at"], stamp(one.at)),
    }
