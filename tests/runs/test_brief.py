"""The briefs of a plan's whole life, as its workers get them."""

import re
from collections import Counter

import pytest

from orchestrator.agents import COMMAND
from orchestrator.runs.lanes import Lane
from orchestrator.runs.launch import worker_command
from orchestrator.secrecy.known import Known
from tests.landing.conftest import inside, project  # noqa: F401
from tests.support.git import KEEP_BOTH, commit_files, sh
from tests.support.replies import SPEC, plan, task


def repeated(brief):
    """The sentences of four words or more that stand twice, whoever wrote them."""
    prose = re.sub(r"<diff>.*?</diff>", "", brief, flags=re.DOTALL)
    sentences = (" ".join(one.split()) for one in re.split(r"[.:]\s|\n| \(|</?output>", f"{prose}\n"))
    return [
        one for one, count in Counter(one.strip("-# ") for one in sentences).items() if count > 1 < len(one.split()) - 2
    ]


@pytest.fixture
def start(board, bench, triago):
    """Starts a run, and returns its folder and its brief, which must repeat nothing."""

    def start(task_id):
        prepared = bench.start(task_id)
        with board.write() as store:
            running = store.tasks.get(task_id)
            board.run_folder(task_id, running.current_run_id).mkdir(parents=True, exist_ok=True)
            worker_command(board, store, running, Lane(COMMAND, ("true",)), prepared, Known.of(board.home))
        brief = board.brief_file(task_id, running.current_run_id).read_text()
        assert repeated(brief) == repeated(triago("context", task_id).out) == [], brief
        return prepared.path, brief

    return start


def test_no_brief_of_a_plan_says_anything_twice(triago, project, model, bench, start):  # noqa: F811
    def finish(task_id, summary, *flags, status=0):
        bench.report(task_id, status, ("--summary", summary, *flags))

    model.says(
        plan(
            task("a", title="Write the export of invoices", body="Serve every invoice as one row."),
            task("b", title="Describe the export for customers", body="Say where the button is."),
            task("c", "reviewer", ["a", "b"], title="Review the whole of the export", body="Try it with no invoices."),
        )
    )
    made = triago("plan", "Let customers export their invoices", "--body", "Add no new dependency for it.", "--json")
    root, (first, second, review) = made.json["task_id"], made.json["child_ids"]
    for card in (root, first):
        triago("comment", card, "All amounts are in euros.")

    for _ in range(2):
        folder, brief = start(first)
        sh(folder, "touch broken; echo export > README")
        finish(first, "The export is written now.", status=1)
    folder, brief = start(first)
    assert brief.count("it is broken\n") == brief.count("All amounts are in euros.") == 1
    triago("reclaim", first, "--reason", "The laptop had to restart.")
    sh(start(first)[0], "rm broken")
    finish(first, "The export passes its check.")
    sh(start(second)[0], "echo button > README")
    finish(second, "The page names the button.")

    folder, brief = start(review)
    assert "there are conflicts in: README" in brief and "Conflicts were left" not in brief
    sh(folder, KEEP_BOTH)
    finish(review, f"{first} crashes on an empty list.", "--verdict", "fail")
    folder, brief = start(first)
    assert "reviewer: The review" in brief.partition("## Changes that are asked for")[2]
    sh(folder, "touch empty")
    finish(first, "An empty list gives a header.")
    start(review)
    finish(review, "Nothing else is wrong here.", "--verdict", "pass")

    brief = start(root)[1]
    assert "judge the whole" in brief and "Resolved since" in brief
    finish(root, "Customers can export their invoices.")
    triago("request-changes", first, "Use semicolons between the fields.")
    met, wanted = start(first)[1].split("## Changes that earlier runs were asked to make")[1].split("are asked for")
    assert "crashes on an empty list" in met and "Use semicolons" in wanted


def test_a_rewritten_card_does_not_repeat_the_words_that_it_kept(triago, project, model, start):  # noqa: F811
    model.says(SPEC | {"title": "Let customers export their invoices"})
    card = triago.card("Let customers export their invoices", "--body", "As a file.", "--assignee", "backend")
    triago("specify", card)
    assert "author's words\n\nAs a file." in start(card)[1]


def test_where_to_start_lists_only_files_that_stand_out(triago, repository):
    files = {f"shop/part{number}.py": "from shop import customer, order\n" for number in range(8)}
    commit_files(repository, files | {"shop/vat.py": "from shop import customer, order\ndef vat_rate(): ...\n"})

    def listed(title):
        brief = triago("context", triago.create(title, "--workspace", f"worktree:{repository}")).out
        return re.findall(r"^- (\S+)$", brief, re.MULTILINE)

    assert listed("The VAT rate of a customer's order is wrong") == ["shop/vat.py"]
    assert listed("A customer cannot order") == []
