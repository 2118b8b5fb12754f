"""`triago sandbox`, a profile's choice, and the policy that follows from them. No sandbox is started."""

import socket
import subprocess
import sys
from itertools import permutations
from pathlib import Path

import pytest

from orchestrator import agents
from orchestrator.agents.programs import Job, wants_sandbox
from orchestrator.runs.confinement import policy_for
from orchestrator.sandbox.policy import Policy
from tests.support.git import sh


@pytest.fixture
def user(tmp_path, monkeypatch):
    (tmp_path / "user/.aws").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    return tmp_path / "user"


@pytest.fixture
def policy(board, tmp_path):
    def of(task_id, folder):
        with board.read() as store:
            return policy_for(board, store, store.tasks.get(task_id), folder, tmp_path / "temporary")

    return of


def test_the_cards_of_one_project_share_caches_that_no_other_project_can_write(triago, repository, tmp_path, policy):
    sh(tmp_path, f"git clone -q {repository} other; mkdir plain")
    places = [f"worktree:{repository}"] * 2 + [f"worktree:{tmp_path}/other", f"dir:{tmp_path}/plain", "scratch"]
    first, second, *others = (policy(triago.create("Work", "--workspace", one), tmp_path / "folder") for one in places)
    assert second.access_to(Path(first.variables["UV_CACHE_DIR"])) == "write"
    for one, other in permutations([first, *others], 2):
        assert one.access_to(other.caches) == "hidden"


def test_one_command_allows_a_path_a_socket_or_a_host_and_one_takes_it_back(triago, team, user, policy):
    task, folder = triago.create(), team / "kanban/workspaces/mine"
    (user / "data").mkdir()
    places = [user / ".aws/credentials", user / "data/x", user / ".ssh/id", team / ".env", folder / "x"]
    assert list(map(policy(task, folder).access_to, places)) == ["hidden", "read", "hidden", "hidden", "write"]

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("db.sock")
        triago("sandbox", "--read", "~/.aws", "--write", "user/data", "--socket", "db.sock", "--host", "Example.org")
    assert triago("sandbox", "--host", "example.org", "--json").json["hosts"] == ["example.org"]
    allowed = policy(task, folder)
    assert list(map(allowed.access_to, places)) == ["read", "write", "hidden", "hidden", "write"]
    assert (allowed.sockets, allowed.hosts) == ((Path("db.sock").resolve(),), None)
    assert Policy.loads(allowed.dumps()) == allowed

    triago("sandbox", "--forget", user / ".aws", "--forget", "~/data", "--off")
    assert list(map(policy(task, folder).access_to, places[:2])) == ["hidden", "read"]
    assert triago("config", "get", "sandbox.enabled", "--json").json is False


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--write", "nowhere"], "does not exist"),
        (["--write", ""], "does not exist"),
        (["--socket", "."], "is not a socket"),
        (["--host", "https://example.org/simple"], "such as example.org"),
        (["--host", "*"], "such as example.org"),
        (["--forget", "example.net"], "is not listed"),
    ],
)
def test_one_bad_entry_refuses_the_whole_change(triago, team, flags, said):
    assert said in triago("sandbox", "--host", "example.org", *flags, status=1).err
    assert triago("sandbox", "--json").json["hosts"] == []


def test_a_worker_cannot_change_the_sandbox(triago, team, monkeypatch):
    monkeypatch.setenv("HERMES_KANBAN_TASK", triago.create())
    assert "change the sandbox" in triago("sandbox", "--off", status=1).err


def test_a_command_is_sandboxed_only_if_its_profile_asks(triago, team, board):
    triago("profile", "set", "backend", "--command", "true")
    assert not wants_sandbox(board.home.roster.get("backend"))
    triago("profile", "set", "backend", "--sandbox")
    assert wants_sandbox(board.home.roster.get("backend"))
    (team / "profiles/backend/profile.yaml").write_text("sandbox: strict\n")
    assert "true or false" in triago("profile", "show", "backend", "--json").json["problem"]


def test_a_card_or_a_link_opens_no_hidden_place(triago, team, user, policy):
    (user / ".aws/credentials").touch()
    folder, earlier = (team / "kanban/workspaces" / name for name in ("mine", "earlier"))
    for one in (folder / ".git", earlier / "notes"):
        one.mkdir(parents=True)
    (folder / ".git/hooks").symlink_to(user / ".aws")
    parents = [triago.create("Before", "--workspace", f"dir:{where}") for where in (earlier, user / ".aws", team)]
    triago.sql("UPDATE tasks SET started_at = 1")
    task = triago.create("After", *(word for parent in parents for word in ("--parent", parent)))
    places = [earlier / "notes", user / ".aws/credentials", team / "kanban.db", folder / ".git/hooks/credentials"]
    assert list(map(policy(task, folder).access_to, places)) == ["read", "hidden", "hidden", "hidden"]


def test_an_unknown_acp_agent_may_write_its_conversations_and_not_its_settings(triago, team, user, policy, tmp_path):
    for name in (".tiny/sessions", ".aws/logs"):
        (user / name).mkdir(parents=True)
    given = policy(triago.create(), tmp_path / "work")

    def access(command, *names):
        job = Job(
            [command], "t_1", 1, "backend", tmp_path / "work", tmp_path / "brief", [], {}, {"HOME": str(user)}, 60
        )
        return [agents.named("acp").confinement.widened(given, job).access_to(user / name) for name in names]

    assert access("/bin/tiny-acp", ".tiny/sessions/1", ".tiny/config", ".codex/auth.json") == [
        "write",
        "read",
        "hidden",
    ]
    assert access("codex-acp", ".codex/auth.json", ".claude/.credentials.json") == ["read", "hidden"]
    assert access("aws-agent", ".aws/logs/1") == ["hidden"]


def test_a_runs_folder_goes_with_what_is_read_only_in_it_for_a_user_who_is_not_root(tmp_path):
    script = """import os, pathlib
from orchestrator.workspaces.sandboxed import remove_temporary
os.getuid() or os.setuid(65534)
os.system("mkdir -p kept run/tmp/a/b; touch run/tmp/a/b/c; ln -s ../../kept run/tmp; chmod 500 kept run/tmp/a/b")
os.chmod("run/tmp/a", 0)
remove_temporary(pathlib.Path("run"))"""
    (folder := tmp_path / "shared").mkdir()
    folder.chmod(0o777)
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)
    assert [(path.name, path.stat().st_mode & 0o777) for path in folder.iterdir()] == [("kept", 0o500)]
