"""`serve --install`. Stand-ins for systemctl and launchctl read the files and start the real service."""

import json
import os
import plistlib
import re
import shutil
import socket
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from orchestrator.dispatch import service
from orchestrator.home import Home

# With --postgres the server's address is only in the environment, and `serve --install` rightly refuses that.
pytestmark = pytest.mark.sqlite_only

ODD = """a b%h $HOME ${X} "it's" \\n é;"""

MANAGER = r"""
import codecs, json, os, plistlib, re, subprocess, sys
from contextlib import suppress
from pathlib import Path
import psutil

folder, words = Path(__file__).parent, [word for word in sys.argv[1:] if word != "--user"]

def unit_words(line):
    found = re.findall(r'"[^"]*"|\S+', line)
    found = [re.sub("%(.)", lambda m: {"%": "%"}[m[1]], one).strip('"') for one in found]
    return [codecs.escape_decode(one)[0].decode() for one in found]

def start(name, command, variables):
    variables = {"HOME": os.environ["HOME"]} | variables
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    (folder / f"{name}.pid").write_text(str(subprocess.Popen(command, env=variables, cwd="/", **quiet).pid))

def stop(name):
    with suppress(FileNotFoundError, psutil.NoSuchProcess):
        process = psutil.Process(int((folder / f"{name}.pid").read_text()))
        (folder / f"{name}.pid").unlink()
        process.terminate()
        while process.status() != "zombie":
            with suppress(psutil.TimeoutExpired):
                process.wait(0.05)

name = Path(words[-1]).stem
if words[0] in ("stop", "restart", "bootout"):
    stop(name)
if words[0] == "restart":
    unit = Path("~/.config/systemd/user", words[1]).expanduser()
    lines = [line.partition("=") for line in unit.read_text().splitlines()]
    (command,) = [unit_words(value) for key, _, value in lines if key == "ExecStart"]
    command = [re.sub(r"\$(.)", lambda m: {"$": "$"}[m[1]], word) for word in command]
    start(name, command, dict(unit_words(value)[0].split("=", 1) for key, _, value in lines if key == "Environment"))
if words[0] == "bootstrap":
    agent = plistlib.loads(Path(words[2]).read_bytes())
    start(name, agent["ProgramArguments"], agent["EnvironmentVariables"])
sys.exit(words[0] == "print" and not (folder / f"{name}.pid").exists())
"""


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Until a test says otherwise, no manager answers. None of them reaches this machine's own."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for name in ("systemctl", "launchctl"):
        (folder / name).write_text("#!/bin/sh\necho Failed to connect to bus >&2; exit 1\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("HOME", str(tmp_path)), monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("PATH", f"{folder}:.:{tmp_path / ODD}:{os.environ['PATH']}")
    yield folder
    for file in folder.glob("*.pid"):
        if psutil.pid_exists(pid := int(file.read_text())):
            psutil.Process(pid).kill()


@pytest.fixture(params=[service.Systemd, service.Launchd])
def manager(request, monkeypatch, programs):
    monkeypatch.setattr("orchestrator.operations.serving.manager_of", request.param)
    return lambda: request.param(service.Service(Home.locate()))


def test_without_a_manager_the_file_is_written_and_validated_and_that_is_said(triago, manager):
    done = triago("serve", "--install", status=1)
    assert str(manager().file) in done.out and "could not start it" in done.err
    if manager().label == "launchd":
        agent = plistlib.loads(manager().file.read_bytes())
        assert agent["AbandonProcessGroup"] and agent["RunAtLoad"]
    else:
        assert "\nKillMode=process\n" in manager().file.read_text()
        assert ("systemd-analyze accepts" in done.out) == bool(shutil.which("systemd-analyze"))
        assert (manager().file.parent / "default.target.wants" / manager().file.name).exists()
    assert "Updated" in triago("serve", "--install", status=1).out
    assert "removed" in triago("serve", "--uninstall").out
    assert not list(manager().file.parent.rglob("triago*"))
    assert "No service" in triago("serve", "--uninstall").out


def test_no_secret_is_written_and_those_that_only_the_shell_has_are_named(triago, team, manager, monkeypatch):
    names = ["GH_TOKEN", "OPENAI_API_KEY", "SAVED_API_KEY", "HERMES_DASHBOARD_SESSION_TOKEN", "HERMES_API_KEY"]
    for number, name in enumerate(names):
        monkeypatch.setenv(name, f"zq81Lk20pp39Xw77{number}")
    monkeypatch.setenv("https_proxy", "http://me:zq81Lk20pp39@127.0.0.1:9")
    monkeypatch.setenv("SSH_AUTH_SOCK", str(team / "agent")), monkeypatch.setenv("GH_HOST", "git.example.org")
    (team / ".env").write_text("SAVED_API_KEY=zq81Lk20pp39Xw772\n")
    done, text = triago("serve", "--install", status=1), manager().file.read_text()
    assert "zq81" not in text + done.out + done.err and "git.example.org" in text
    assert [name for name in [*names, "https_proxy"] if name not in done.err] == ["SAVED_API_KEY"]
    assert "gh auth login" in done.err and str(team / ".env") in done.err
    assert ("SSH_AUTH_SOCK" in done.err) == (manager().label == "systemd")


def test_each_home_has_its_own_service(triago, manager, monkeypatch, tmp_path):
    for folder in (".hermes", "one", "two", "two/../two"):
        monkeypatch.setenv("HERMES_HOME", str(tmp_path / folder))
        triago("serve", "--install", status=1)
    names = sorted(file.stem for file in manager().file.parent.glob("triago*"))
    assert len(names) == 3 and names[0] == "triago"


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("TRIAGO_DATABASE_URL", "postgresql://me:pw@127.0.0.1:9/x", "other boards"),
        ("HERMES_KANBAN_TASK", "t_1", "person"),
    ],
)
def test_a_service_that_would_be_wrong_is_refused(triago, manager, monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value)
    assert cause in triago("serve", "--install", status=1).err
    assert not manager().file.exists()


@pytest.mark.slow
def test_it_starts_beside_a_taken_port_is_found_again_and_is_updated(triago, manager, programs, monkeypatch, tmp_path):
    for name in ("systemctl", "launchctl"):
        (programs / name).write_text(f"#!{sys.executable}\n{MANAGER}")
    monkeypatch.setattr("orchestrator.operations.serving._START_SECONDS", 600)
    monkeypatch.setenv("HERMES_HOME", str(home := tmp_path / ODD))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = triago("serve", "--install", "--port", str(taken.getsockname()[1]), "--allow-host", "$a%b")
    address, token = re.search(r"Dashboard: (\S+)/#token=(\S+)", done.out).groups()
    assert "is in use" in done.err and token in triago("serve").out
    headers = {"Authorization": f"Bearer {token}"}
    assert httpx.get(f"{address}/api/plugins/kanban/counts", headers=headers, trust_env=False).status_code == 200
    first = psutil.Process(json.loads((home / "triago" / "service.json").read_text())["pid"])
    assert first.environ()["HERMES_HOME"] == str(home) and "--allow-host=$a%b" in first.cmdline()
    assert first.environ()["PATH"].startswith(f"{programs}:{home}:")
    again = triago("serve", "--install", "--port", "0")
    assert "Updated" in again.out and token in again.out and "Another dispatcher" not in again.err
    log = Path(re.search("Log: (.*)", again.out)[1]).read_text()
    assert log.count("serving http") == 2 and token not in log
    triago("serve", "--uninstall")
    assert service.Service(Home.locate()).page() is None and not list(programs.glob("*.pid"))
