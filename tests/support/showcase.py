"""A board with a card in every state, planned by a scripted model."""

import json
from types import SimpleNamespace

from tests.support.replies import SPEC, plan, task


def step(key, title, assignee, needs, body, **more):
    return task(key, assignee, needs, title=title, body=body, **more)


EXPORT = plan(
    step("api", "Add the CSV endpoint", "backend", [], "Stream `GET /invoices.csv` with the list's filters."),
    step("button", "Add a download button", "frontend", ["api"], "Put it in the invoice list's toolbar."),
    step("help", "Write the help page", "writer", ["api"], "Explain each column of the file."),
    step("review", "Review the export", "reviewer", ["button"], "Check that no tenant can read another's rows."),
    rationale="The endpoint comes first. The button and the help page can then be made side by side.",
)
LOGIN = plan(
    step("limit", "Rate-limit the login endpoint", "backend", [], "Allow five tries a minute for each account."),
    step("form", "Show the wait on the login form", "frontend", ["limit"], "Read `Retry-After`, and count down."),
    step(
        "audit", "Audit the limiter", "reviewer", ["limit"], "Look for ways around it.", reason="It reviews security."
    ),
    rationale="The limiter comes first; the form and the audit both build on it.",
)


def fill(api, serve):
    replies = []
    serve(lambda _: json.dumps(replies.pop(0)))

    def ask(title, reply, verb="decompose", preview=False, **fields):
        replies.append(reply)
        card = api.create(title, triage=True, **fields)
        return card, api.post(f"/tasks/{card}/{verb}", {"preview": preview}).get("child_ids")

    root, (endpoint, button, help_page, _) = ask(
        "CSV export for invoices", EXPORT, priority=2, body="Finance wants it."
    )
    api.patch(endpoint, status="running")
    api.patch(endpoint, status="done", summary="Streams 100,000 rows in 2 s.", metadata={"tests": 14})
    api.patch(button, status="running")
    api.patch(help_page, status="blocked", block_reason="Should the page also cover credit notes?")
    api.post(f"/tasks/{root}/comments", {"body": "Keep the **column order** of the old report."})
    proposed, _ = ask(
        "Stop brute-force logins", LOGIN, preview=True, priority=3, body="We saw 40,000 tries last night."
    )
    asked, _ = ask("Make search better", plan(questions=["Is it too slow, or are the results wrong?"]))
    specified, _ = ask("limiter is a mess", SPEC, "specify", body="keep the public API", assignee="backend")
    api.create("Dark theme for the customer portal", triage=True, tags=["design"], tenant="acme", hold=True)
    api.create("Upgrade the payment SDK", assignee="backend", priority=1, tenant="acme")
    api.create("Announce the export", assignee="writer", parents=[root])
    api.patch(api.create("Fix the flaky checkout test", assignee="backend", tags=["ci"]), status="running")
    api.patch(api.create("Update the privacy page", assignee="writer"), status="done")
    return SimpleNamespace(root=root, proposed=proposed, asked=asked, specified=specified, done=endpoint)
