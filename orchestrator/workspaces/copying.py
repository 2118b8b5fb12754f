"""Copies of commits, signed with the person's key or reworded. The originals stay as they are.

Agents' commits are unsigned, since no agent gets the key. So they are signed as they leave their branch.
"""

import os
from collections.abc import Callable, Mapping, Sequence

from orchestrator.domain.problem import WorkspaceError
from orchestrator.workspaces.git import Git, as_utf8
from orchestrator.workspaces.tracked import objects


def is_signing(git: Git) -> bool:
    return git.ask("config", "--type=bool", "commit.gpgSign") == "true"


def copied(
    git: Git,
    tip: str,
    without: Sequence[str],
    *,
    replaced: Mapping[str, str] | None = None,
    reword: Callable[[str], str] = lambda message: message,
) -> str:
    """Copies the commits that `without` lack, with their files and authors, and returns the tip's copy.

    `git` is for the person's repository, whose settings say whether and how to sign. A commit that would not differ
    is kept. `replaced` names commits that have a copy already.
    """
    copies, signs = dict(replaced or {}), is_signing(git)
    commits = git.commits([tip], [*without, *copies], "--reverse")
    # The commits themselves are sent, whatever `git replace` shows in their place.
    for commit, content in objects(git.with_variables(GIT_NO_REPLACE_OBJECTS="1"), commits):
        head, _, body = content.partition(b"\n\n")
        fields = [os.fsdecode(line).partition(" ")[::2] for line in head.split(b"\n")]
        facts, parents = dict(fields), [value for name, value in fields if name == "parent"]
        new_parents = list(dict.fromkeys(copies.get(one, one) for one in parents))
        new_message = reword(message := _decoded(body, facts.get("encoding", "utf-8")))
        if signs or (new_parents, new_message) != (parents, message):
            copies[commit] = _commit(git, facts["tree"], new_parents, new_message, facts["author"], signs=signs)
    return copies.get(tip, tip)


def _decoded(message: bytes, encoding: str) -> str:
    try:
        return message.decode(encoding, errors="replace")
    except (LookupError, ValueError):
        return message.decode(errors="replace")


def _commit(git: Git, files: str, parents: list[str], message: str, author: str, *, signs: bool) -> str:
    """The person is its committer, since a forge looks for the key in the committer's account."""
    name, _, rest = author.partition(" <")
    address, _, date = rest.partition("> ")
    variables = {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": address, "GIT_AUTHOR_DATE": f"@{date}"}
    if not git.ask("var", "GIT_COMMITTER_IDENT"):
        variables |= {"GIT_COMMITTER_NAME": name, "GIT_COMMITTER_EMAIL": address}
    options = ["--gpg-sign" if signs else "--no-gpg-sign", *(word for parent in parents for word in ("-p", parent))]
    try:
        return git.with_variables(**variables)("commit-tree", *options, files, stdin=as_utf8(message))
    except WorkspaceError as error:
        if not signs:
            raise
        raise WorkspaceError("your commit.gpgSign asks for signed commits, and ", error) from None
