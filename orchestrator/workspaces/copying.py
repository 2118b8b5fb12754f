"""Copies of commits, signed with the person's key or reworded. The originals stay as they are.

Agents' commits are unsigned, since no agent gets the key. So they are signed as they leave their branch.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from orchestrator.domain.problem import WorkspaceError
from orchestrator.workspaces.git import Git, as_utf8
from orchestrator.workspaces.tracked import objects


def is_signing(git: Git) -> bool:
    return git.ask("config", "--type=bool", "commit.gpgSign") == "true"


def key_file(git: Git) -> Path | None:
    """The private key, if the person signs with one in a file. git also takes the name of its public half."""
    name = git.ask("config", "--type=path", "user.signingKey") or ""
    return path if os.path.isfile(path := git.folder / name.removesuffix(".pub")) else None  # noqa: PTH113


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
    has_identity = bool(git.ask("var", "GIT_COMMITTER_IDENT"))
    # The commits themselves are sent, whatever `git replace` shows in their place.
    for commit, content in objects(git.with_variables(GIT_NO_REPLACE_OBJECTS="1"), commits):
        head, _, body = content.partition(b"\n\n")
        fields = [os.fsdecode(line).partition(" ")[::2] for line in head.split(b"\n")]
        facts, parents = dict(fields), [value for name, value in fields if name == "parent"]
        new_parents = list(dict.fromkeys(copies.get(one, one) for one in parents))
        new_message = reword(message := _decoded(body, facts.get("encoding", "utf-8")))
        if signs or (new_parents, new_message) != (parents, message):
            # The person is the committer, since a forge looks for the key in the committer's account.
            people = _variables("AUTHOR", facts["author"])
            people |= {} if has_identity else _variables("COMMITTER", facts["committer"])
            copies[commit] = _commit(git.with_variables(**people), facts["tree"], new_parents, new_message, signs=signs)
    return copies.get(tip, tip)


def _decoded(message: bytes, encoding: str) -> str:
    try:
        return message.decode(encoding, errors="replace")
    except (LookupError, ValueError):
        return message.decode(errors="replace")


def _variables(role: str, line: str) -> dict[str, str]:
    name, _, rest = line.partition(" <")
    address, _, date = rest.partition("> ")
    return {f"GIT_{role}_NAME": name, f"GIT_{role}_EMAIL": address, f"GIT_{role}_DATE": f"@{date}"}


def _commit(git: Git, files: str, parents: list[str], message: str, *, signs: bool) -> str:
    options = ["--gpg-sign" if signs else "--no-gpg-sign", *(word for parent in parents for word in ("-p", parent))]
    try:
        return git("commit-tree", *options, files, stdin=as_utf8(message))
    except WorkspaceError as error:
        if not signs:
            raise
        raise WorkspaceError("your commit.gpgSign asks for signed commits, and ", error) from None
