"""What planning and triage store: plans, assessments, the lease on a card, and the calls to models."""

from collections.abc import Sequence
from dataclasses import asdict, astuple
from typing import Any

from orchestrator.domain.plan import (
    ASSESSMENT_MOVES,
    PLAN_MOVES,
    AssessmentState,
    Call,
    Lease,
    Planning,
    PlanState,
    StoredPlan,
)
from orchestrator.domain.problem import Conflict, Problem, Remedy
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Author, Revision, Role, Task
from orchestrator.store.database import Statements, from_column, marks, to_column

_SELECT_PLANS = """SELECT id, task_id, verb, state, basis, content, model, author, created_at, waits_because, replaced,
             (SELECT COUNT(*) FROM triago_plans WHERE task_id = p.task_id AND id <= p.id) FROM triago_plans p"""


class Plans(Statements):
    """Stored plans, and the card text that they replaced."""

    def propose(
        self, task_id: str, *, verb: str, basis: str, content: str, model: str, author: str, waits_because: str | None
    ) -> StoredPlan:
        self._move_all(task_id, PlanState.SUPERSEDED)
        plan = {"verb": verb, "basis": basis, "content": content, "model": model, "author": author}
        state = PlanState.WAITING if waits_because else PlanState.PROPOSED
        return self.get(self._add(task_id, state, **plan, waits_because=waits_because))

    def save_partial(self, task_id: str, *, basis: str, content: str, model: str, author: str) -> None:
        self._add(
            task_id, PlanState.PARTIAL, verb="decompose", basis=basis, content=content, model=model, author=author
        )

    def drop_partial(self, task_id: str) -> None:
        self._db.touched.add(task_id)
        self._db.write("DELETE FROM triago_plans WHERE task_id = ? AND state = 'partial'", [task_id])

    def _add(self, task_id: str, state: PlanState, **values: str | None) -> int:
        self.drop_partial(task_id)
        return self._db.insert_numbered(
            "triago_plans", task_id=task_id, state=state.value, created_at=self._db.now(), **values
        )

    def of(self, task_id: str, *states: PlanState) -> list[StoredPlan]:
        """The card's plans, or those in these states. Oldest first."""
        among = f"AND state IN ({marks(states)})" if states else ""
        return self._select(f"task_id = ? {among} ORDER BY id", task_id, *map(str, states))

    def note_replaced(self, plan: StoredPlan, task: Task) -> None:
        before = {"title": task.title, "body": task.body, "assignee": task.assignee}
        self._db.update("triago_plans", plan.id, replaced=to_column(before))

    def mark_undone(self, task_id: str) -> None:
        self._move_all(task_id, PlanState.UNDONE)
        self._move_all(task_id, PlanState.STALE)

    def get(self, plan_id: int) -> StoredPlan:
        return self._select("id = ?", plan_id)[0]

    def in_state(self, task_id: str, state: PlanState) -> StoredPlan | None:
        return next(reversed(self.of(task_id, state)), None)

    def proposal(self, task_id: str) -> StoredPlan | None:
        return self.in_state(task_id, PlanState.WAITING)

    def live(self, task_id: str) -> StoredPlan | None:
        return self.in_state(task_id, PlanState.LIVE)

    def partial(self, task_id: str) -> StoredPlan | None:
        return self.in_state(task_id, PlanState.PARTIAL)

    def proposed_for(self) -> list[str]:
        """The open cards that have a proposal, newest first."""
        is_open = "EXISTS (SELECT 1 FROM tasks WHERE id = p.task_id AND status NOT IN ('done', 'archived'))"
        sql = f"SELECT task_id FROM triago_plans p WHERE state = 'waiting' AND {is_open} ORDER BY id DESC"
        return self._db.column(sql)

    def unfinished(self, most: int) -> list[StoredPlan]:
        """The partial plans of cards in triage, newest first."""
        in_triage = "task_id IN (SELECT id FROM tasks WHERE status IN ('triage', 'scheduled'))"
        return self._select(f"state = 'partial' AND {in_triage} ORDER BY id DESC LIMIT ?", most)

    def _select(self, where: str, *values: object) -> list[StoredPlan]:
        return [StoredPlan(*row) for row in self._db.rows(f"{_SELECT_PLANS} WHERE {where}", values)]

    def move(self, plan: StoredPlan, state: PlanState) -> None:
        """Raises Conflict if the move is not legal from the plan's present state, so a plan applies only once."""
        if state not in PLAN_MOVES.get(before := self.get(plan.id).state, ()):
            sentence = f"The plan for {plan.task_id} is already {before}, so it cannot become {state}."
            raise Conflict(sentence, code="illegal_plan_move")
        self.drop_partial(plan.task_id)
        if state == PlanState.LIVE:
            self._move_all(plan.task_id, PlanState.RETIRED)
        self._db.update("triago_plans", plan.id, state=state.value)

    def _move_all(self, task_id: str, state: PlanState) -> None:
        """Move each of the card's plans that may go to this state."""
        sources = [str(source) for source, targets in PLAN_MOVES.items() if state in targets]
        sql = f"UPDATE triago_plans SET state = ? WHERE task_id = ? AND state IN ({marks(sources)})"
        self._db.write(sql, [state.value, task_id, *sources])

    def keep_revision(self, task: Task, author: Author) -> None:
        self._db.insert(
            "triago_revisions",
            task_id=task.id,
            title=task.title,
            body=task.body,
            assignee=task.assignee,
            author=author.name,
            role=author.role,
            created_at=self._db.now(),
        )

    def revisions(self, task_id: str) -> list[Revision]:
        """People's wordings of the card that a model rewrote, oldest first."""
        sql = "SELECT title, body, author, role FROM triago_revisions WHERE task_id = ? ORDER BY id"
        wordings = (
            Revision(title, body, Author() if role is None else Author(name or "", Role.stored(role)))
            for title, body, name, role in self._db.rows(sql, [task_id])
        )
        return list(dict.fromkeys(wordings))


class Plannings(Statements):
    def of(self, task_id: str) -> Planning:
        sql = """SELECT wants_preview, questions, failure, remedies, failed_verb, ended_at
                 FROM triago_planning WHERE task_id = ?"""
        for wants_preview, questions, sentence, remedies, verb, ended_at in self._db.rows(sql, [task_id]):
            steps = tuple(Remedy(name, tuple(cards), *rest) for name, cards, *rest in _listed(remedies))
            failure = None if sentence is None else Problem("planning_failed", sentence, steps)
            return Planning(bool(wants_preview), tuple(map(str, _listed(questions))), failure, verb, ended_at or 0)
        return Planning()

    def failed(self, most: int) -> list[str]:
        """The cards whose last attempt failed, and that wait for a plan or for their subtasks. Newest first."""
        sql = """SELECT task_id FROM triago_planning CROSS JOIN tasks t WHERE failure IS NOT NULL AND t.id = task_id
                 AND t.status IN ('triage', 'todo', 'scheduled') ORDER BY ended_at DESC LIMIT ?"""
        return self._db.column(sql, [most])

    def set_preview(self, task_id: str, is_wanted: bool) -> bool:
        """Returns whether that is a change."""
        if is_new := self.of(task_id).wants_preview != is_wanted:
            self._put(task_id, wants_preview=is_wanted)
        return is_new

    def set_questions(self, task_id: str, questions: Sequence[str]) -> None:
        self._put(task_id, questions=to_column(list(questions)), failure=None)

    def set_failure(self, task_id: str, verb: str, problem: Problem) -> None:
        remedies = to_column([astuple(remedy) for remedy in problem.remedies])
        self._put(task_id, failure=problem.sentence, remedies=remedies, failed_verb=verb, ended_at=self._db.now())

    def set_cancelled(self, task_id: str) -> None:
        self._put(task_id, ended_at=self._db.now())

    def forget_failure(self, task_id: str) -> None:
        self._db.write("UPDATE triago_planning SET failure = NULL WHERE task_id = ? AND failure IS NOT NULL", [task_id])

    def _put(self, task_id: str, **values: str | int | None) -> None:
        self._db.upsert("triago_planning", "task_id", task_id=task_id, **values)


def _listed(text: str | None) -> list[Any]:
    return value if isinstance(value := from_column(text), list) else []


class Leases(Statements):
    """Which process is asking a model about a card. A lease keeps two from planning the same card."""

    def find(self, task_id: str) -> Lease | None:
        return self._db.record(Lease, "triago_leases WHERE task_id = ?", task_id)

    def put(self, task_id: str, lease: Lease) -> None:
        self._db.touched.add(task_id)
        self._db.upsert("triago_leases", "task_id", task_id=task_id, **asdict(lease))

    def renew(self, task_id: str, token: str, expires_at: int) -> bool:
        sql = "UPDATE triago_leases SET expires_at = ? WHERE task_id = ? AND token = ? RETURNING 1"
        return bool(self._db.write(sql, [expires_at, task_id, token]))

    def release(self, task_id: str, token: str) -> None:
        self._db.touched.add(task_id)
        self._db.write("DELETE FROM triago_leases WHERE task_id = ? AND token = ?", [task_id, token])


_CHARGE = """created_at, c.task_id, model, purpose, profile, outcome, input_tokens, cached_tokens, output_tokens,
             COALESCE(cost_usd, billed_usd), is_priced"""
_MADE_HERE = "NOT EXISTS (SELECT 1 FROM triago_restored_calls WHERE call_id = c.id)"

# The columns of _CHARGE. It is a plain tuple because a report reads one for every call.
Charge = tuple[int, str | None, str, str, str | None, str, int | None, int | None, int | None, float | None, int]


class Calls(Statements):
    """Every request to a model, and the schemas that servers have refused.

    A call that a restore copied is marked, because it is history and not new spending.
    """

    def begin(
        self, *, task_id: str | None, profile: str | None, purpose: str, model: str, request: Any, automatic: bool
    ) -> int:
        # The reply costs money, so a short outage of the database must not lose it.
        self._db.wait_out_outages()
        return self._db.insert_numbered(
            "triago_calls",
            task_id=task_id,
            profile=profile,
            purpose=purpose,
            model=model,
            outcome="sent",
            automatic=int(automatic),
            request=to_column(request),
            created_at=self._db.now(),
        )

    def update(self, call_id: int, **values: str | float | None) -> None:
        self._db.update("triago_calls", call_id, **values)

    def get(self, call_id: int) -> Call:
        return self._db.records(Call, "triago_calls WHERE id = ?", call_id)[0]

    def of(self, task_id: str) -> list[Call]:
        return self._db.records(Call, "triago_calls WHERE task_id = ? ORDER BY id", task_id)

    def since(self, moment: int) -> list[Call]:
        return self._db.records(Call, "triago_calls WHERE created_at >= ? ORDER BY created_at, id", moment)

    def mark_restored(self, call_id: int, exported_task_id: str | None) -> None:
        self._db.upsert("triago_restored_calls", "call_id", call_id=call_id, task_id=exported_task_id)

    def charges(self, since: int) -> list[Charge]:
        """The calls that were made on this board, oldest first."""
        sql = f"SELECT {_CHARGE} FROM triago_calls c WHERE created_at >= ? AND {_MADE_HERE} ORDER BY created_at, id"
        return self._db.rows(sql, [since])

    def restored_charges(self, since: int) -> list[tuple[Charge, str | None]]:
        """Each restored call, with the id that its task had in the export."""
        sql = f"""SELECT {_CHARGE}, r.task_id FROM triago_calls c CROSS JOIN triago_restored_calls r
                  WHERE r.call_id = c.id AND created_at >= ? ORDER BY created_at, id"""
        has_any = self._db.value("SELECT 1 FROM triago_restored_calls LIMIT 1")
        return [(row[:-1], row[-1]) for row in self._db.rows(sql, [since])] if has_any else []

    def titles(self, since: int) -> list[tuple[str, str]]:
        """(id, title) of the tasks that have calls."""
        sql = "SELECT id, title FROM tasks WHERE id IN (SELECT task_id FROM triago_calls WHERE created_at >= ?)"
        return self._db.rows(sql, [since])

    def count_automatic(self, since: int) -> int:
        sql = f"SELECT COUNT(*) FROM triago_calls c WHERE created_at >= ? AND automatic <> 0 AND {_MADE_HERE}"
        return int(self._db.value(sql, [since]))

    def sums(self, since: int, seconds: int, tokens: int) -> list[Any]:
        """The calls that were made on this board, added up in groups that can each be priced as one.

        A group lies within one period of `seconds`. Its prompts have at most `tokens`, or else all the same length.
        Each row is (model, outcome, time, input tokens, cached tokens, output tokens, dollars, is priced, calls).
        """
        names = ("input_tokens", "cached_tokens", "output_tokens")
        sums = (
            ", ".join(f"CAST(SUM({name}) AS BIGINT)" for name in names)
            + ", SUM(COALESCE(cost_usd, billed_usd)), is_priced"
        )
        is_usual = f"""input_tokens BETWEEN 1 AND {tokens} AND output_tokens >= 0
                       AND COALESCE(cached_tokens, 0) BETWEEN 0 AND input_tokens"""
        rest = f"FROM triago_calls c WHERE created_at >= ? AND {_MADE_HERE}"
        # The outcome matters only for a call without tokens.
        sql = f"""SELECT model, '', MIN(created_at), {sums}, COUNT(*) {rest} AND {is_usual}
                  GROUP BY created_at / {seconds}, COALESCE(cost_usd, billed_usd) IS NULL, is_priced, model
                  UNION ALL SELECT model, outcome, MIN(created_at), {sums}, COUNT(*) {rest} AND ({is_usual}) IS NOT TRUE
                  GROUP BY created_at / {seconds}, COALESCE(cost_usd, billed_usd) IS NULL, is_priced, model, outcome,
                           {", ".join(names)}"""
        return self._db.rows(sql, [since, since])

    def transcript(self, call_id: int) -> tuple[list[dict[str, str]], str | None]:
        """The messages that were sent, and the reply."""
        request, reply = self._db.rows("SELECT request, reply FROM triago_calls WHERE id = ?", [call_id])[0]
        return from_column(request), reply

    def fallback(self, endpoint: str, model: str, schema_name: str) -> str | None:
        """The format to use in place of a schema that the server has refused lately."""
        sql = "SELECT format FROM triago_fallbacks WHERE endpoint = ? AND model = ? AND schema_name = ? AND ends_at > ?"
        found: str | None = self._db.value(sql, [endpoint, model, schema_name, self._db.now()])
        return found

    def remember_fallback(self, endpoint: str, model: str, schema_name: str, name: str, ends_at: int) -> None:
        key = {"endpoint": endpoint, "model": model, "schema_name": schema_name}
        self._db.upsert("triago_fallbacks", ", ".join(key), **key, format=name, ends_at=ends_at)

    def forget_fallbacks(self, endpoint: str, model: str) -> None:
        self._db.write("DELETE FROM triago_fallbacks WHERE endpoint = ? AND model = ?", [endpoint, model])


WOULD_CLOSE = "state = 'suggested' AND verdict IN ('duplicate', 'fixed', 'decline')"
# True of a task `t` that an assessment would close, until a person has decided.
AWAITS_DECISION = f"EXISTS (SELECT 1 FROM triago_assessments WHERE task_id = t.id AND {WOULD_CLOSE})"


@frozen
class StoredAssessment:
    id: int
    task_id: str
    state: str
    # A digest of the card's words. If they change, the assessment no longer fits.
    basis: str
    # None if no model was asked.
    model: str | None
    created_at: int
    payload: dict[str, Any]
    # What a decision on it changed, for `undo`.
    replaced: dict[str, Any]
    # Whether the card was given a plan after that decision. `undo` then takes back the plan first.
    is_overtaken: bool


class Assessments(Statements):
    def add(self, task_id: str, *, basis: str, payload: dict[str, Any], model: str | None, author: str) -> None:
        """Replaces an earlier assessment that nobody acted on."""
        self._db.touched.add(task_id)
        self._db.write("DELETE FROM triago_assessments WHERE task_id = ? AND state = 'suggested'", [task_id])
        self._db.insert(
            "triago_assessments",
            task_id=task_id,
            state=AssessmentState.SUGGESTED.value,
            basis=basis,
            verdict=payload["verdict"],
            payload=to_column(payload),
            model=model,
            author=author,
            created_at=self._db.now(),
        )

    def of(self, task_id: str) -> list[StoredAssessment]:
        """Newest first."""
        sql = """SELECT id, state, basis, model, created_at, payload, replaced, is_overtaken
                 FROM triago_assessments WHERE task_id = ? ORDER BY id DESC"""
        return [
            StoredAssessment(
                number, task_id, state, basis, model, at, _object(payload), _object(replaced), bool(overtaken)
            )
            for number, state, basis, model, at, payload, replaced, overtaken in self._db.rows(sql, [task_id])
        ]

    def latest(self, task_id: str) -> StoredAssessment | None:
        return next(iter(self.of(task_id)), None)

    def move(
        self, assessment: StoredAssessment, state: AssessmentState, replaced: dict[str, Any] | None = None
    ) -> None:
        if state not in ASSESSMENT_MOVES.get(assessment.state, ()):
            raise Conflict(f"The assessment of {assessment.task_id} cannot go from {assessment.state} to {state}.")
        self._db.touched.add(assessment.task_id)
        self._db.update(
            "triago_assessments", assessment.id, state=state.value, replaced=to_column(replaced), is_overtaken=0
        )

    def mark_overtaken(self, task_id: str) -> None:
        self._db.write("UPDATE triago_assessments SET is_overtaken = 1 WHERE task_id = ?", [task_id])

    def remove(self, assessment: StoredAssessment) -> None:
        self._db.touched.add(assessment.task_id)
        self._db.write("DELETE FROM triago_assessments WHERE id = ?", [assessment.id])

    def waiting(self) -> set[str]:
        """The cards whose assessment nobody has acted on."""
        return set(self._db.column("SELECT task_id FROM triago_assessments WHERE state = 'suggested'"))

    def accepted(self) -> set[str]:
        """The cards in triage that have had an assessment accepted."""
        sql = """SELECT task_id FROM tasks t CROSS JOIN triago_assessments a
                 WHERE t.status IN ('triage', 'scheduled') AND task_id = t.id AND a.state = 'accepted'"""
        return set(self._db.column(sql))

    def would_close(self, task_id: str) -> StoredAssessment | None:
        """The card's assessment, if it would close the card and no person has decided yet."""
        is_open = self._db.value(f"SELECT 1 FROM triago_assessments WHERE task_id = ? AND {WOULD_CLOSE}", [task_id])
        return self.latest(task_id) if is_open else None

    def awaiting_decision(self, most: int) -> list[str]:
        """The cards in triage that an assessment would close."""
        sql = f"""SELECT task_id FROM triago_assessments a CROSS JOIN tasks t
                  WHERE {WOULD_CLOSE} AND t.id = task_id AND t.status IN ('triage', 'scheduled')
                  ORDER BY a.id DESC LIMIT ?"""
        return self._db.column(sql, [most])

    def common_tags(self, most: int) -> list[str]:
        sql = "SELECT tag FROM triago_tags GROUP BY tag ORDER BY COUNT(*) DESC, tag LIMIT ?"
        return self._db.column(sql, [most])


def _object(text: str | None) -> dict[str, Any]:
    return value if isinstance(value := from_column(text), dict) else {}
