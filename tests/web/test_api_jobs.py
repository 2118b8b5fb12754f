"""Long work belongs to the server, and a write that is sent again happens once."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.web.routes import planning
from tests.support.git import sh
from tests.support.replies import plan, task
from tests.support.web import Api, running_api
from tests.support.workers import until


def start(api, path, body=None, status=202):
    response = api.http.post(path, json=body or {}, headers={"Prefer": "respond-async"})
    assert response.status_code == status, response.text
    return response.json()


def ended(api):
    return until(lambda: next((job for job in api.get("/jobs") if job["state"] != "running"), None))


def test_a_plan_is_a_job_that_runs_once_and_keeps_its_answer(api, serve):
    go_on = threading.Event()
    server = serve(lambda _: go_on.wait(60) and json.dumps(plan(task("a"), task("b"))))
    card = api.create("Roof", triage=True)
    job = start(api, f"/tasks/{card}/decompose")
    assert start(api, f"/tasks/{card}/specify", status=409)["code"] == "job_running"
    api("DELETE", f"/jobs/{job['id']}", status=409)
    assert [(one["kind"], one["title"], one["state"]) for one in api.get("/jobs")] == [("decompose", "Roof", "running")]
    go_on.set()
    done = ended(api)
    assert (done["id"], done["state"], len(done["answer"]["child_ids"])) == (job["id"], "done", 2)
    assert len(server.requests) == 1
    assert start(api, "/tasks/t_nowhere/merge", status=404)["code"] == "unknown_task"


@pytest.mark.parametrize("path", ["/triage", "/tasks/{}/specify"])
def test_an_outage_is_told_with_the_next_try_and_cancelling_ends_the_tries(api, serve, path):
    server = serve(lambda _: 503)
    card = api.create(triage=True)
    job = start(api, path.format(card), {"all": True} if path == "/triage" else {})
    waiting = until(lambda: api.get("/jobs")[0]["waiting"])
    assert "503" in waiting["cause"]
    assert waiting["until"] > job["started_at"]
    api.post(f"/jobs/{job['id']}/cancel")
    assert api.get("/jobs")[0]["state"] == "cancelled"
    until(lambda: not api.tile(card)["is_being_planned"])
    assert len(server.requests) < 5


def test_a_failure_outlasts_the_server_and_holds_until_the_card_moves_on(triago, api, bench, repository):
    task_id = bench.work("echo theirs > README")
    sh(repository, "echo unsaved > README")
    start(api, f"/tasks/{task_id}/merge")
    assert "README" in ended(api)["problem"]["plain"]
    with running_api() as other:
        assert [(job["state"], job["is_outdated"]) for job in other.get("/jobs")] == [("failed", False)]
    sh(repository, "git checkout README")
    triago("merge", task_id)
    assert ended(api)["is_outdated"]


def test_a_plan_that_was_applied_before_the_cancel_is_not_called_cancelled(triago, api, serve, monkeypatch):
    go_on, answer = threading.Event(), planning._outcome_json
    monkeypatch.setattr(planning, "_outcome_json", lambda outcome: go_on.wait(60) and answer(outcome))
    serve(lambda _: json.dumps(plan(task("a"), task("b"))))
    card = api.create(triage=True)
    job = start(api, f"/tasks/{card}/decompose")
    until(lambda: triago.status(card) == "todo")
    api.post(f"/jobs/{job['id']}/cancel")
    go_on.set()
    assert ended(api)["state"] == "done"


@pytest.mark.parametrize("verdict", ["true", "false"])
def test_a_cancelled_merge_moves_no_base_and_pays_no_agent(triago, api, bench, repository, tmp_path, verdict):
    task_id, before = bench.work("echo theirs > README", "--assignee", "default"), sh(repository, "git rev-parse main")
    triago("edit", task_id, "--check", f"until test -e {tmp_path}/go-on; do sleep 0.05; done; {verdict}")
    job = start(api, f"/tasks/{task_id}/merge", {"resolve": True})
    until(lambda: api.get("/jobs")[0]["status"].startswith("running until"))
    api.post(f"/jobs/{job['id']}/cancel")
    (tmp_path / "go-on").touch()
    assert (ended(api)["state"], triago.status(task_id)) == ("cancelled", "done")
    assert sh(repository, "git rev-parse main") == before


@pytest.mark.slow
def test_a_killed_server_leaves_no_job_running_and_no_write_to_be_done_twice(api, serve, tmp_path):
    serve(lambda _: 503)
    card, checked = api.create(triage=True), api.create(check=f"touch {tmp_path}/began; sleep 60")
    command = [sys.executable, "-m", "orchestrator", "dashboard", "--port", "0", "--no-open"]
    environ = os.environ | {"HERMES_DASHBOARD_SESSION_TOKEN": "known"}

    def complete(client):
        return client.http.patch(f"/tasks/{checked}", json={"status": "done"}, headers={"Idempotency-Key": "k"})

    with (
        subprocess.Popen(command, env=environ, stdout=subprocess.PIPE, text=True) as server,
        ThreadPoolExecutor() as pool,
    ):
        try:
            link = next(word for line in server.stdout for word in line.split() if word.startswith("http://"))
            other = Api("/".join(link.split("/")[:3]), "known")
            start(other, f"/tasks/{card}/decompose")
            pool.submit(complete, other)
            until((tmp_path / "began").exists)
            assert api.get("/jobs")[0]["state"] == "running"
        finally:
            server.kill()
    other.http.close()
    job = ended(api)
    assert (job["state"], job["problem"]["code"]) == ("failed", "interrupted")
    assert complete(api).json()["code"] == "outcome_unknown"
    api("DELETE", f"/jobs/{job['id']}")
    assert api.get("/jobs") == []


def test_a_write_with_the_same_key_happens_once_even_on_another_server(api):
    def comment(client, task_id, body, key="k"):
        return client.http.post(f"/tasks/{task_id}/comments", json={"body": body}, headers={"Idempotency-Key": key})

    assert comment(api, "t_nowhere", "Hello").status_code == 404
    made = api.create()
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda _: comment(api, made, "Hello"), range(4)))
    with running_api() as restarted:
        replies.append(comment(restarted, made, "Hello"))
    replies.append(api.http.get("/replies/k"))
    assert api.http.get("/replies/another").status_code == 404
    assert {(one.status_code, one.text) for one in replies} == {(200, replies[0].text)}
    assert comment(api, made, "Other words").json()["code"] == "key_reused"
    comment(api, made, "Hello", key="another")
    assert [one["body"] for one in api.get(f"/tasks/{made}")["comments"]] == ["Hello", "Hello"]
