"""The `gh` that goes on PATH: the real one, held to a server on loopback, or a quick stand-in for `gh api`."""

import argparse
import os
import shlex
import shutil
from http import HTTPStatus

TOKEN = "scripted-token"

# It only passes its arguments and its input to the server, so it starts in a few milliseconds.
_QUICK = r"""#!{bash}
exec 3<>/dev/tcp/127.0.0.1/{port} || exit 1
{{
    printf 'GH / HTTP/1.0\r\n\r\n'
    printf '%s\0' $# "$@"
    case "$*" in *--input*) {cat} ;; esac
    printf '\0'
}} >&3
read -r status complaint <&3
{cat} <&3
[ -z "$complaint" ] || echo "$complaint" >&2
exit "$status"
"""


def install(folder, port, host="github.localhost", real=False):
    """Writes `folder`/bin/gh, and returns the variables with which it is used. GH_UNDER_TEST names another real gh."""
    if real:
        program = os.environ.get("GH_UNDER_TEST") or shutil.which("gh")
        assert program, "gh is not installed"
        # Only gh gets the proxy, so that other programs still reach the tests' other servers.
        variables = {"GH_TOKEN": TOKEN, "GH_CONFIG_DIR": folder / "gh", "XDG_STATE_HOME": folder / "state"}
        variables |= {"NO_PROXY": "", "no_proxy": "", "GH_NO_UPDATE_NOTIFIER": "1", "DO_NOT_TRACK": "1"}
        variables |= dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], f"http://127.0.0.1:{port}")
        settings = " ".join(f"{name}={shlex.quote(str(value))}" for name, value in variables.items())
        script = f'#!/bin/sh\nexport {settings}\nexec {shlex.quote(program)} "$@"\n'
    else:
        script = _QUICK.format(bash=shutil.which("bash"), cat=shutil.which("cat"), port=port)
    (folder / "bin").mkdir(parents=True, exist_ok=True)
    (folder / "bin/gh").write_text(script)
    (folder / "bin/gh").chmod(0o755)
    return {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}", "GH_HOST": host}


_API = argparse.ArgumentParser(allow_abbrev=False, add_help=False)
_API.add_argument("path")
_API.add_argument("--include", "-i", action="store_true")
_API.add_argument("--hostname")
_API.add_argument("--method", "-X")
_API.add_argument("--header", "-H", action="append", default=[])
_API.add_argument("--input", choices=["-"])


def play_gh(github, stream):
    """Does what gh 2.23 would. Returns a line with the exit status and any complaint, and then the output."""

    def field():
        return b"".join(iter(lambda: stream.read(1) or b"\0", b"\0"))

    words, content = [os.fsdecode(field()) for _ in range(int(field()))], field()
    github.commands.append(words)
    if words[:1] != ["api"]:
        return b"1 this stand-in knows only `gh api`\n"
    asked, unknown = _API.parse_known_args(words[1:])
    if unknown and not (github.is_gh_new and unknown == ["--allow-escape-sequences"]):
        return f"1 unknown flag: {unknown[0]}\n".encode()
    if asked.hostname not in (None, github.host):
        return b"4 To get started with GitHub CLI, please run:  gh auth login\n"
    headers = {name.lower(): value.strip() for name, _, value in (one.partition(":") for one in asked.header)}
    method = asked.method or ("POST" if asked.input else "GET")
    answer = github.answer(method, f"/{asked.path.lstrip('/')}", headers | {"authorization": TOKEN}, content)
    if answer and answer[0] == 302:
        answer = github.answer("GET", answer[1]["Location"], {}, b"")
    if not answer:
        return f'1 {method.title()} "http://api.{github.host}/{asked.path}": EOF\n'.encode()
    status, headers, body = answer
    lines = "".join(f"{name.title()}: {value}\r\n" for name, value in sorted(headers.items()))
    head = f"HTTP/1.0 {status} {HTTPStatus(status).phrase}\n{lines}\r\n" if asked.include else ""
    if github.is_gh_new and b"\x1b" in body and not unknown:
        return f"1 the response contains terminal escape sequences\n{head}".encode()
    has_failed = status > 299 or (asked.path == "graphql" and b'"errors": [{' in body)
    return (f"1 gh: HTTP {status}\n" if has_failed else "0\n").encode() + head.encode() + body
