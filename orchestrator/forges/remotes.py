"""Which hosted repository a git remote stands for."""

import re
import subprocess
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from orchestrator.credentials import GIT_LOCATION_NAME
from orchestrator.forges.protocols import Address

_HOST = r"(?:[^/]*@)?(?P<host>\w[\w.-]*)"
_PATH = r"(?P<owner>[\w~][\w.~/-]*)/(?P<name>[\w.-]+?)(?:\.git)?/*"
_URL = re.compile(rf"(?:https?|git|ssh|git\+ssh)://{_HOST}(?::\d*)?/{_PATH}", re.ASCII)
_SCP = re.compile(rf"{_HOST}:/?{_PATH}", re.ASCII)
_GITHUB_NAMES = {"ssh.github.com", "www.github.com"}
_TIMEOUT_SECONDS = 30


def parse(url: str) -> Address | None:
    """None for a folder on this machine. A password in the URL is left behind."""
    if not (found := _URL.fullmatch(url) or _SCP.fullmatch(url)) or ".." in (*found["owner"].split("/"), found["name"]):
        return None
    return Address(_usual_name(found["host"]), found["owner"], found["name"])


def addresses(checkout: Path, remote: str, environ: Mapping[str, str], *, push: bool = False) -> list[Address]:
    """What the remote may stand for, likeliest first: its URL as git rewrites it, and then as it is written.

    Both count, because `insteadOf` may expand a short name, or may lead from the real address to a mirror.
    """

    def git(*words: str) -> str:
        return _ask(environ, "git", "-C", str(checkout), *words).partition("\n")[0]

    keys = ("pushurl", "url") if push else ("url",)
    written = next(filter(None, (git("config", "--get-all", f"remote.{remote}.{key}") for key in keys)), "")
    found = []
    for url in dict.fromkeys([git("remote", "get-url", *["--push"] * push, "--", remote), written]):
        if address := parse(url):
            is_ssh = not url.startswith(("http://", "https://", "git://"))
            found += [address, replace(address, host=_behind_alias(address.host, environ))] if is_ssh else [address]
    return list(dict.fromkeys(found))


def github_address(checkout: Path, remote: str, environ: Mapping[str, str], *, push: bool = False) -> Address | None:
    """None unless the remote is on a host that gh knows. Asking any other host could hand it the person's token."""

    def is_github(host: str) -> bool:
        is_named = host in ("github.com", environ.get("GH_HOST", "").lower()) or host.endswith(".ghe.com")
        return is_named or bool(_ask(environ, "gh", "config", "get", "user", f"--host={host}"))

    found = addresses(checkout, remote, environ, push=push)
    return next((one for one in found if "/" not in one.owner and is_github(one.host)), None)


def _usual_name(host: str) -> str:
    return "github.com" if host.lower() in _GITHUB_NAMES else host.lower()


def _behind_alias(host: str, environ: Mapping[str, str]) -> str:
    """People with two accounts name the host by an alias from their SSH settings. `ssh -G` only prints settings."""
    found = re.search(r"^hostname (\S+)", _ask(environ, "ssh", "-G", host), re.MULTILINE)
    return _usual_name(found[1]) if found else host


def _ask(environ: Mapping[str, str], *argv: str) -> str:
    """What the program prints, or nothing if it fails or is not installed."""
    variables = {name: value for name, value in environ.items() if not GIT_LOCATION_NAME.fullmatch(name)}
    try:
        done = subprocess.run(argv, env=variables, input=b"", capture_output=True, timeout=_TIMEOUT_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace").strip()
