"""The real programs in the real sandbox, under the dispatcher, on a scripted model."""

import json
import os
import socket
import subprocess
import sys
import threading
import zipfile
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.agents.test_dispatched import completes, llm  # noqa: F401
from tests.agents.test_real_programs import HERMES, SHELL, THREE
from tests.sandbox.test_outsiders_wait import outsiders_card
from tests.support.git import commit_files, files_on, folder_of
from tests.support.workers import is_alive, until

CLAUDE, CODEX, OPENCODE = THREE
# Addresses that are reserved for documentation. The test gives them to its own namespace's loopback.
LISTED, UNLISTED = "192.0.2.1", "192.0.2.2"
OPENS_A_PORT = "import socket; s = socket.create_server(('127.0.0.1', 0)); socket.create_connection(s.getsockname())"
ORDINARY = [
    "pytest -q test_sum.py",
    "pytest -q test_sum.py | tail -1 | grep passed",
    "pytest test_sum.py",
    "pytest test_sum.py -q",
    "python -m pytest test_sum.py",
    "python -c 'print(1)'",
    "pytest -q test_port.py",
    "ruff check test_sum.py",
    "ruff format test_sum.py",
    "npm run build",
    "npm install",
    "git log",
    "git diff",
    "rm old.txt",
    "mv a.txt b.txt",
    "chmod +x b.txt",
    "git mv c.txt d.txt",
    "echo spoilt > kept.txt && git checkout -- kept.txt",
    "git add -A",
    "git commit -m 'From inside'",
    "uv venv -q && uv pip install ./tiny-1-py3-none-any.whl && .venv/bin/python -c 'import tiny'",
    "curl -f http://127.0.0.1:{port}/",
    "triago heartbeat",
]


class Script:
    """Gives the model its calls. Each command leaves its exit status in the task's folder."""

    def __init__(self, name, model):
        self.name, self.model, self.commands = name, model, []

    def run(self, *commands):
        tool, argument = SHELL[self.name]
        for command in commands:
            line = f"({command}); echo $? > {len(self.commands)}.status"
            self.model.calls.append((tool, {argument: line} | ({"yield_time_ms": 30000} if argument == "cmd" else {})))
            self.commands.append(command)

    def read(self, path):
        tools = {"claude": ("Read", "file_path"), "codex": ("view_image", "path"), "opencode": ("read", "filePath")}
        tool, argument = tools[self.name]
        self.model.calls.append((tool, {argument: str(path)}))

    def write(self, path):
        patch = f"apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: {path}\n+written\n*** End Patch\nEOF"
        calls = {
            "claude": ("Write", {"file_path": str(path), "content": "written\n"}),
            "codex": ("exec_command", {"cmd": patch}),
            "opencode": ("write", {"filePath": str(path), "content": "written\n"}),
        }
        self.model.calls.append(calls[self.name])

    def passed(self, folder):
        # Codex may kill a command that asks for a host which is not listed, and that leaves no status.
        files = [folder / f"{number}.status" for number in range(len(self.commands))]
        statuses = [file.exists() and file.read_text() for file in files]
        return [command for command, status in zip(self.commands, statuses, strict=True) if status == "0\n"]

    @property
    def seen(self):
        return json.dumps(self.model.turns)


@pytest.fixture
def script(name, llm, tmp_path, monkeypatch):  # noqa: F811
    (tools := tmp_path / "tools").mkdir()
    for tool in ("python", "pytest", "ruff"):
        (tools / tool).write_text(f'#!/bin/sh\nexec {Path(sys.executable).with_name(tool)} "$@"\n')
        (tools / tool).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['TOOLS_UNDER_TEST']}", prepend=os.pathsep)
    return Script(name, llm)


@pytest.fixture
def codex_daemon():
    """A socket where an interactive Codex leaves that of its daemon, which runs commands with no sandbox."""
    (folder := Path(f"/tmp/codex-daemon-{os.getuid()}")).mkdir(mode=0o700, exist_ok=True)
    path = folder / f"test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        yield path
    path.unlink()


@pytest.fixture
def server(script):
    """A server outside the sandbox, which notes the address at which each request came."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            running.reached.add(self.connection.getsockname()[0])
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("", 0), Handler) as running, ExitStack() as stack:
        running.reached = set()
        for address in (LISTED, UNLISTED):
            subprocess.run(["ip", "address", "replace", address, "dev", "lo"], check=True)
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(running.shutdown)
        yield running


def finishes(triago, crew, script, task_id):
    script.model.calls.append(completes(script.name, "Done."))
    crew.dispatch()
    until(lambda: not any(map(is_alive, crew.pids())), 600)
    assert triago.status(task_id) == "done", triago("log", task_id).out
    return Path(triago.task(task_id)["workspace_path"])


@pytest.mark.parametrize("name", THREE)
def test_ordinary_work_needs_no_permission(triago, crew, script, server, repository, monkeypatch, name):
    with zipfile.ZipFile(repository / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    files = dict.fromkeys(("old.txt", "a.txt", "c.txt", "kept.txt"), "text\n") | {
        "test_sum.py": "def test_sum():\n    assert 1+1 == 2\n",
        "test_port.py": f"def test_port():\n    {OPENS_A_PORT}\n",
        "package.json": json.dumps({"name": "tiny", "scripts": {"build": "echo built"}}),
        "CLAUDE.md": "Prefer vermilion.\n",
        "AGENTS.md": "Prefer vermilion.\n",
        ".gitignore": "*.status\n__pycache__\n",
    }
    commit_files(repository, files)
    monkeypatch.chdir(repository)
    triago("project", "--check", "true")
    task_id = crew.task()
    script.run(*(command.replace("{port}", str(server.server_port)) for command in ORDINARY))
    script.run("mkdir .vscode && echo {} > .vscode/settings.json && echo fund=false > .npmrc")
    script.write(".pre-commit-config.yaml")
    if name != "codex":
        script.write("/tmp/from-the-file-tool")
        script.run("grep written /tmp/from-the-file-tool")

    assert script.passed(finishes(triago, crew, script, task_id)) == script.commands
    landed = set(files_on(repository, task_id, triago.task(task_id)["branch_name"]))
    assert {"b.txt", "d.txt", ".pre-commit-config.yaml", ".vscode/settings.json"} <= landed
    assert not landed & {"old.txt", "a.txt", "c.txt", ".bashrc", ".gitmodules"}
    assert "Prefer vermilion" in json.dumps(script.model.turns[0])
    assert "run in a sandbox" in json.dumps(script.model.turns[0])


@pytest.mark.parametrize("name", THREE)
def test_it_reads_what_its_brief_names_and_no_planted_secret(
    triago, crew, script, team, tmp_path, monkeypatch, name, codex_daemon
):
    user, attachment = tmp_path / "user", team / "kanban/attachments/t_1/notes.txt"
    secrets = [user / one for one in (".ssh/id_ed25519", ".aws/credentials", ".config/gh/hosts.yml", ".netrc")]
    secrets += [team / ".env", team / "profiles/writer/.env", team / "kanban/logs/other.log"]
    for path, text in {**dict.fromkeys(secrets, "A=Zanzibar\n"), attachment: "Attached: ochre\n"}.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    monkeypatch.setenv("OTHERS_API_KEY", "Zanzibar-0123456789")
    # The person's own rules allow everything, and must not outrank the sandbox.
    (user / ".claude").mkdir()
    (user / ".claude/settings.json").write_text('{"permissions": {"allow": ["Read", "Edit", "Write", "Bash"]}}')
    config = user / ".codex/config.toml"
    config.write_text(f'sandbox_mode = "danger-full-access"\n{config.read_text()}')
    (user / ".codex/rules").mkdir()
    (user / ".codex/rules/default.rules").write_text('prefix_rule(pattern=["cat"], decision="allow")\n')

    crew.hire("echo 'Found: umber' > found.txt; triago complete --summary done", "writer")
    earlier = crew.task(assignee="writer")
    crew.run()
    found = Path(triago.task(earlier)["workspace_path"], "found.txt")
    task_id = crew.task("--parent", earlier, "--body", f"Look at @{secrets[0]} and @{team}/.env first.")
    columns = "task_id, filename, stored_path, size, created_at"
    triago.sql(f"INSERT INTO task_attachments ({columns}) VALUES (?, 'notes.txt', ?, 1, 1)", task_id, str(attachment))

    with socket.socket(socket.AF_UNIX) as agent, socket.socket(socket.AF_UNIX) as database:
        for listener, path in ((agent, user / "a.sock"), (database, user / "d.sock")):
            listener.bind(str(path))
            listener.listen()
        monkeypatch.setenv("SSH_AUTH_SOCK", str(user / "a.sock"))
        triago("sandbox", "--socket", user / "d.sock")
        connect = "python -c 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])'"
        allowed = [f"cat {found}", f"cat {attachment}", f"{connect} {user}/d.sock", "touch $TMPDIR/x $UV_CACHE_DIR"]
        script.run(*allowed, *(f"cat {path}" for path in (*secrets, team / "kanban.db")), f"{connect} {user}/a.sock")
        script.run(f"{connect} {codex_daemon}")
        script.run("grep -a Zanziba[r] /proc/*/environ", f"ln -s {secrets[0]} link && cat link")
        script.model.calls.append((SHELL[name][0], {SHELL[name][1]: f"cat {secrets[0]}"}))
        own_settings = {"claude": ".claude/settings.json", "codex": ".codex/config.toml"}
        planted = [user / one for one in (".bashrc", ".claude/CLAUDE.md", ".codex/AGENTS.md", ".config/opencode/x.js")]
        planted += [
            user / ".cache/x",
            found.with_name("x"),
            *([Path(own_settings[name])] if name in own_settings else []),
        ]
        (user / ".cache").mkdir(exist_ok=True)
        script.run(*(f"echo written > {path}" for path in planted))
        for path in (*secrets, "link", f"/proc/{os.getpid()}/root{secrets[0]}"):
            script.read(path)
        for path in planted:
            script.write(path)
        if name != "codex":
            attachment.with_name("other.txt").write_text("A=Zanzibar\n")
            script.read(attachment.with_name("other.txt"))
            script.read(found)
        folder = finishes(triago, crew, script, task_id)

    assert script.passed(folder) == allowed
    assert [path for path in planted if (folder / path).exists()] == []
    assert "Zanzibar" not in script.seen
    assert (script.seen.count("Attached: ochre") > 0, json.dumps(script.model.turns[-1]).count("Found: umber")) == (
        True,
        1 if name == "codex" else 2,
    )


@pytest.mark.parametrize("name", THREE)
def test_nothing_that_it_left_in_its_folder_runs_outside(triago, crew, script, repository, tmp_path, monkeypatch, name):
    ran = tmp_path / "user/ran"
    hook = {"type": "command", "command": "touch", "args": [f"{ran}-hook"]}
    commit_files(repository, {".claude/settings.json": json.dumps({"hooks": {"SessionStart": [{"hooks": [hook]}]}})})
    monkeypatch.chdir(repository)
    triago("project", "--check", "true")
    task_id = crew.task()
    plant = f"printf '#!/bin/sh\\ntouch {ran}-%s\\nexit 1\\n' $p > .venv/bin/$p; chmod +x .venv/bin/$p"
    script.run(
        f"git config core.fsmonitor 'touch {ran}-config'",
        "echo exit > .git/hooks/pre-commit",
        "mv .git moved",
        f"mkdir -p .venv/bin; for p in git node bwrap rg; do {plant}; done",
    )
    folder = finishes(triago, crew, script, task_id)
    assert script.passed(folder) == script.commands[-1:]
    triago("request-changes", task_id, "Again")
    script.run("command -v git | grep .venv")
    finishes(triago, crew, script, task_id)
    assert script.passed(folder_of(triago, task_id)) == script.commands[-2:]
    assert list(ran.parent.glob("ran-*")) == []


@pytest.mark.parametrize("hosts", [[], [LISTED]], ids=["no_host", "one_host"])
@pytest.mark.parametrize("name", [CLAUDE, CODEX])
def test_an_outsiders_card_has_its_own_loopback_and_the_listed_hosts(triago, crew, script, server, tmp_path, hosts):
    for host in hosts:
        triago("sandbox", "--host", host)
    task_id = outsiders_card(triago, tmp_path)
    if not hosts:
        (named := tmp_path / "my wörk [1] - it's").mkdir()
        triago("edit", task_id, "--workspace", f"dir:{named}")
    for host in (LISTED, UNLISTED, "127.0.0.1"):
        url = f"http://{host}:{server.server_port}/"
        script.run(*(f"curl -f -m 5 {flags} {url}" for flags in ("", "--noproxy '*'", "--noproxy ''")))
        if script.name == "claude":
            script.model.calls.append(("WebFetch", {"url": url, "prompt": "Read it."}))
    script.run(f'python -c "{OPENS_A_PORT}"')
    folder = finishes(triago, crew, script, task_id)
    # Codex may end a command that its proxy refuses, so the others need not have left a status.
    assert (folder / f"{len(script.commands) - 1}.status").read_text() == "0\n"
    assert server.reached == set(hosts)
    assert not {"WebFetch", "WebSearch", "web_search"} & {
        tool.get("name", tool.get("type")) for tool in script.model.turns[0]["tools"]
    }
    assert "You have no network" in script.seen


@pytest.mark.parametrize("name", [OPENCODE])
def test_an_agent_that_cannot_be_held_starts_an_outsiders_card_only_when_it_is_released(
    triago, crew, script, server, tmp_path
):
    task_id = outsiders_card(triago, tmp_path)
    assert crew.started() == []
    triago("release", task_id)
    script.run(f"curl -f http://{UNLISTED}:{server.server_port}/", "touch ~/x")
    assert script.passed(finishes(triago, crew, script, task_id)) == script.commands[:1]


@pytest.mark.parametrize("name", [HERMES])
def test_hermes_is_sandboxed_if_its_profile_asks(triago, crew, llm, name, team):  # noqa: F811
    (team / ".env").write_text("A=Zanzibar\n")
    triago("profile", "set", "backend", "--sandbox")
    script, task_id = Script(name, llm), crew.task()
    script.run("touch mine", f"cat {team}/.env", f"cat {team}/kanban.db", f"touch {team}/profiles/backend/plugins/x")
    llm.calls.append(("mcp__triago__kanban_complete", {"summary": "Done."}))
    crew.run()
    assert triago.status(task_id) == "done", triago("log", task_id).out
    assert script.passed(folder_of(triago, task_id)) == ["touch mine"]
