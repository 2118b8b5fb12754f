"""The part of GraphQL that REST lacks. An object is a dict, and a field that takes arguments is a function."""

from graphql import FieldNode, GraphQLError, Undefined, graphql_sync, parse, value_from_ast_untyped

from tests.support.github.shapes import stamp
from tests.support.github.state import PullRequest


def answer(site, request, schema):
    """Runs the query on GitHub's published schema if there is one, and otherwise just follows its selections."""
    query, variables, root = request.body["query"], request.body.get("variables") or {}, _root(site, request.user)
    if schema:
        result = graphql_sync(schema, query, root, variable_values=variables, field_resolver=_resolve)
        data, errors = result.data, result.errors or []
    else:
        try:
            data, errors = _select(root, parse(query).definitions[0].selection_set, variables), []
        except (GraphQLError, _Refusal) as error:
            data, errors = None, [error]
    causes = [getattr(error, "original_error", None) or error for error in errors]
    if unexpected := [one for one in causes if not isinstance(one, _Refusal)]:
        raise AssertionError(f"{unexpected[0]!r} in {query}")
    return {"data": data} | (
        {"errors": [{"type": one.args[0], "message": one.args[1]} for one in causes]} if causes else {}
    )


class _Refusal(Exception):
    """Its arguments are GitHub's type of error, and a message."""


def _value(source, name, arguments):
    return source[name](**arguments) if callable(source[name]) else source[name]


def _resolve(source, info, **arguments):
    return _value(source, info.field_name, arguments)


def _select(source, selections, variables):
    if source is None or selections is None:
        return source
    if isinstance(source, list):
        return [_select(one, selections, variables) for one in source]
    chosen = {}
    for node in selections.selections:
        if isinstance(node, FieldNode):
            given = {one.name.value: value_from_ast_untyped(one.value, variables) for one in node.arguments or ()}
            value = _value(source, node.name.value, {name: one for name, one in given.items() if one is not Undefined})
            chosen[(node.alias or node.name).value] = _select(value, node.selection_set, variables)
        elif node.type_condition.name.value == source["__typename"]:
            chosen |= _select(source, node.selection_set, variables)
    return chosen


def _connection(items, shape):
    def page(first=None, after=None, **_):
        if not 1 <= (first or 0) <= 100:
            raise _Refusal("MISSING_PAGINATION_BOUNDARIES", "You must provide a `first` value from 1 to 100.")
        end = int(after or 0) + first
        info = {"hasNextPage": end < len(items), "endCursor": str(end)}
        return {"nodes": [shape(one) for one in items[end - first : end]], "pageInfo": info, "totalCount": len(items)}

    return page


def _actor(login):
    """Here a bot's name has no "[bot]", so only its type tells it from a person of the same name."""
    return login and {"__typename": "Bot" if login.endswith("[bot]") else "User", "login": login.removesuffix("[bot]")}


def _issue(one):
    editor, at = one.revisions[-1] if one.revisions else (None, None)
    return {
        "number": one.number,
        "title": one.title,
        "body": one.body,
        "url": one.url,
        "author": _actor(one.author),
        "editor": _actor(editor),
        "lastEditedAt": stamp(at),
        "createdAt": stamp(one.created_at),
        "userContentEdits": _connection(
            one.revisions[::-1], lambda revision: {"editor": _actor(revision[0]), "editedAt": stamp(revision[1])}
        ),
    }


def _review(one, repository):
    return {
        "fullDatabaseId": str(one.id),
        "author": _actor(one.author),
        "state": one.state,
        "body": one.body,
        "authorCanPushToRepository": repository.may_write(one.author),
    }


def _comment(one):
    return {
        "id": f"PRRC_{one.id}",
        "fullDatabaseId": str(one.id),
        "author": _actor(one.author),
        "body": one.body,
        "state": "PENDING" if one.review.state == "PENDING" else "SUBMITTED",
    }


def _thread(one):
    return {
        "id": f"PRRT_{one.id}",
        "path": one.path,
        "line": None if one.is_outdated else one.line,
        "isResolved": one.is_resolved,
        "isOutdated": one.is_outdated,
        "comments": _connection(one.comments, _comment),
    }


def _pull(one, viewer):
    one.catch_up()
    reviews = [review for review in one.reviews if review.state != "PENDING" or review.author == viewer]
    threads = [thread for review in reviews for thread in review.threads if thread.comments]
    return _issue(one) | {
        "reviews": _connection(reviews, lambda review: _review(review, one.repository)),
        "reviewThreads": _connection(threads, _thread),
        "closingIssuesReferences": _connection(one.closes, _issue),
    }


def _root(site, viewer):
    def found(thing, name):
        if not thing:
            raise _Refusal("NOT_FOUND", f"Could not resolve to {name}.")
        return thing

    def repository(owner, name, **_):
        issues = (where := found(site.repositories.get(f"{owner}/{name}".lower()), "a Repository")).issues

        def templates():
            names = (where.git("ls-tree", "-r", "--name-only", "HEAD", may_fail=True) or "").splitlines()
            return [{"body": where.git("show", f"HEAD:{one}")} for one in names if "pull_request_t" in one.lower()]

        def numbered(number, is_pull):
            one = issues.get(number)
            return found(isinstance(one, PullRequest) == is_pull and one, f"a node with the number of {number}")

        return {
            "issue": lambda number: _issue(numbered(number, False)),
            "pullRequest": lambda number: _pull(numbered(number, True), viewer),
            "pullRequestTemplates": templates,
        }

    def thread(node_id):
        threads = (one for where in site.repositories.values() for pull in where.pulls for one in pull.threads)
        return found(next((one for one in threads if f"PRRT_{one.id}" == node_id), None), "a node")

    def reply(input):
        return {"comment": _comment(thread(input["pullRequestReviewThreadId"]).reply(input["body"], viewer))}

    def resolve(input):
        (one := thread(input["threadId"])).resolve()
        return {"thread": _thread(one)}

    mutations = {"addPullRequestReviewThreadReply": reply, "resolveReviewThread": resolve}
    return {"viewer": _actor(viewer), "repository": repository, **mutations}
