"""Decides which of the dispatcher's variables a profile's workers inherit."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from orchestrator.secrecy.known import Known, is_secret, secrets_in

# Passed even if a profile's .env names them too, or if they contain some secret's text.
_ESSENTIAL = re.compile(
    r"TRIAGO_(STATION|HOST|DATABASE_URL_FILE)|PATH|HOME|USER|SHELL|TERM|TZ|TMPDIR|LANG|LC_\w+|(?i:\w+_proxy)"
)
# These would let a worker act on GitHub as the person, or as their CI job.
_GITHUB = re.compile(r"(GH|GITHUB)_", re.IGNORECASE)


@dataclass(frozen=True)
class _Group:
    """Variables that only work together, as patterns for their names."""

    members: str
    # A credential that can take the place of a withheld member. A worker that has one keeps the rest of the group.
    substitute: str = ""


_AWS_LOGIN = r"AWS_(PROFILE|ACCESS_KEY_ID|BEARER_TOKEN_BEDROCK|WEB_IDENTITY_TOKEN_FILE|CONTAINER_CREDENTIALS_\w+)"
_GROUPS = (
    _Group(r"GIT_CONFIG_(COUNT|KEY_\d+|VALUE_\d+)"),
    _Group(r"ANTHROPIC_(BASE_URL|AUTH_TOKEN|CUSTOM_HEADERS)", r"ANTHROPIC_(API_KEY|AUTH_TOKEN)"),
    _Group(r"CLAUDE_CODE_CLIENT_(CERT|KEY|KEY_PASSPHRASE)"),
    _Group(r"CLAUDE_CODE_USE_VERTEX|GOOGLE_APPLICATION_CREDENTIALS"),
    _Group(r"CLAUDE_CODE_USE_BEDROCK|AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN)", _AWS_LOGIN),
    _Group(r"CLAUDE_CODE_USE_BEDROCK|AWS_BEARER_TOKEN_BEDROCK", _AWS_LOGIN),
    _Group(r"CLAUDE_CODE_USE_BEDROCK|AWS_(ROLE_ARN|ROLE_SESSION_NAME|WEB_IDENTITY_TOKEN_FILE)", _AWS_LOGIN),
    _Group(r"CLAUDE_CODE_USE_BEDROCK|AWS_CONTAINER_(CREDENTIALS_\w+|AUTHORIZATION_TOKEN\w*)", _AWS_LOGIN),
    _Group(r"AZURE_(CLIENT_ID|TENANT_ID|CLIENT_SECRET|FEDERATED_TOKEN_FILE)", r"AZURE_CLIENT_SECRET"),
)


@dataclass(frozen=True)
class Inheritance:
    """The names of the dispatcher's variables, by what becomes of them."""

    inherited: set[str]
    # Those of `inherited` that the profile asks for, by their own name or by another in their group.
    asked_for: set[str]
    withheld: set[str]
    # Those of `withheld` that are harmless, but do not work without one that is not.
    companions: set[str]

    @classmethod
    def of(
        cls, environ: Mapping[str, str], known: Known, own: Mapping[str, str], passthrough: Collection[str]
    ) -> "Inheritance":
        """`own` is the profile's .env, whose variables take the place of inherited ones."""
        offered = {name: value for name, value in environ.items() if name not in own}
        groups = [(group, {name for name in offered if re.fullmatch(group.members, name)}) for group in _GROUPS]
        asked_for = offered.keys() & passthrough
        for group, members in groups:
            if any(re.fullmatch(group.members, name) for name in passthrough):
                asked_for |= members

        given = {name: value for name, value in offered.items() if name in asked_for or _is_essential(name)} | {**own}
        # A copy of a secret that the worker gets anyway gives nothing away.
        others_secrets = known.secrets.keys() - secrets_in(given).keys() - set(given.values())
        withheld = {
            name
            for name, value in offered.items()
            if name not in given
            and (
                name in known.profile_variables
                or _GITHUB.match(name)
                or is_secret(name, value)
                or any(secret in value for secret in others_secrets)
            )
        }

        available = own.keys() | (offered.keys() - withheld)
        companions: set[str] = set()
        for group, members in groups:
            if members & withheld and not any(re.fullmatch(group.substitute, name) for name in available):
                companions |= members - withheld - asked_for
        return cls(offered.keys() - withheld - companions, asked_for, withheld | companions, companions)


def _is_essential(name: str) -> bool:
    return bool(_ESSENTIAL.fullmatch(name))
