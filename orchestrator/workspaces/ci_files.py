"""Which files steer a CI service, and which of them a push would change. CI runs them with the repository's secrets."""

import re
from collections.abc import Sequence

from orchestrator.workspaces.git import Git

_CI_FILE = re.compile(
    r"""
    # A service's own folder, or a link in its place. Workflows often call scripts that lie beside them.
    (\.(github|gitea|forgejo|gitlab|circleci|buildkite|woodpecker|semaphore|teamcity|tekton|harness|builds|jenkins
        |azure-pipelines|azuredevops|pipelines|cirrus|travis|ci)|ci)(/.*)?
    # A workflow may use an action, or include a pipeline, from any folder.
    | (.*/)?(action|[^/]*gitlab-ci[^/]*|\.?azure-pipelines[^/]*|bitbucket-pipelines|buildkite|buildspec[^/]*
        |cloudbuild[^/]*|\.?appveyor|\.travis|\.drone|\.woodpecker|\.cirrus|\.build|codemagic|bitrise|codefresh)\.ya?ml
    | (.*/)?(Jenkinsfile[^/]*|[^/]*\.jenkinsfile|\.(drone|cirrus)\.(star|jsonnet)|cloudbuild\.json)
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def is_ci_file(path: str) -> bool:
    return bool(_CI_FILE.fullmatch(path))


def changed_by_push(git: Git, start: str, tip: str, commits: Sequence[str], pushed: Sequence[str]) -> list[str]:
    """The work is `commits`, from `start` to `tip`. What the remote has, up to the commits `pushed`, is left out.

    Each commit counts, since a file that a later one takes back is published too.
    """
    unpushed = set(git.commits([tip], [start, *pushed])).intersection(commits)
    options = ("--stdin", "-r", "-z", "-c", "--root", "--name-only", "--no-commit-id", "--no-renames")
    names = set(git.names("diff-tree", *options, stdin="".join(f"{commit}\n" for commit in unpushed)))
    # A merge commit lists no file that it takes whole from one parent, even if that undoes the base's change.
    overall = set(git.changed_between(start, tip))
    names |= overall.intersection(*(git.changed_between(one, tip) for one in git.newest(pushed)[:1]))
    return sorted(filter(is_ci_file, names))
