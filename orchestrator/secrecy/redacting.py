"""Hides what looks like a secret in a repository's text, before it is indexed or shown to a model."""

import re

_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.*?(-----END [A-Z ]*-----|\Z)", re.DOTALL)
_SECRET_NAME = r"(?i:((?<!primary )(?<!foreign )key|token|secret|pass(word|wd|phrase)?(?![a-z])|pwd)\w{0,30})"
# Finds likely secrets, by their own shape (`sk-...`) or by the name before them (`password=...`). It may miss some.
_SECRET = re.compile(
    r"\b(sk|pk|rk|gh[a-z]|github_pat|glpat|xox[a-z]|hf|xai)[-_][\w-]{12,}|\b(AKIA|AIza|eyJ)[\w.-]{16,}"
    r"|(?<=://)[^/\s:@]*:[^/\s@]+(?=@)|(?<=hooks\.slack\.com/)[\w/-]{20,}|(?<=/api/webhooks/)\d+/[\w-]{20,}"
    # A string in code: `key: &str = "..."`, `'key' => '...'`, `env("KEY", "...")`, `#define KEY "..."`.
    rf"""|(?P<code>{_SECRET_NAME}(["']?\]?(:? [\w&'. \[\]]{{1,24}}?)?[ \t]*(=>|:=|=|:)[ \t]*"""
    r"""|(?<=[A-Z])(["'], ?|[ \t]+))[bru@]?(?P<quote>["']))((?!(?P=quote)).){6,200}(?=(?P=quote))"""
    rf"""|(?P<name>{_SECRET_NAME}["'*`]{{0,3}}[ \t]*[=:][*]{{0,2}}[ \t]*["'`]?"""
    r"""|(?i:--(password|token|secret|api-key)[ \t]+["']?|bearer |authorization:[ \t]*basic ))"""
    r"""(?!(?i:bearer|basic) )[^\s"'`<$]{6,}"""
)
# Each match of `_SECRET` holds one of these. Most lines hold none, and this search is many times quicker.
_CLUE = re.compile(
    r"key|token|secret|pass|pwd|bearer|authorization|://|hooks|akia|aiza|eyj|[spr]k[-_]|gh.[-_]|_pat|glpat|xox|hf[-_]|xai"
)


def redacted(text: str) -> str:
    """The text with `[secret]` for each likely secret. Every line keeps its number."""
    text = _PRIVATE_KEY.sub(lambda match: "[secret]" + "\n" * match[0].count("\n"), text)
    return "\n".join(_SECRET.sub(_label, line) if _CLUE.search(line.lower()) else line for line in text.split("\n"))


def _label(match: re.Match[str]) -> str:
    return f"{match['code'] or match['name'] or ''}[secret]"
