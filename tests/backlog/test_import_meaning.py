"""What trackers mean by their columns, statuses and labels, and what happens when that is not known."""

import json

import pytest

from orchestrator.board.card import read_card
from specifier.requirements import listed
from tests.backlog.test_import import FIXTURES, bring, cards, fields, links
from tests.backlog.test_import_formats import remarks


def statuses(triago):
    return [card["task"]["status"] for card in cards(triago).values()]


def test_trello(triago):
    told = triago("import", FIXTURES / "trello.json", "--include-closed").err
    assert all(words in told for words in ("taken as open: 'Someday'", "unticked checklist", "lacks 1 of the comments"))
    assert statuses(triago) == ["triage", "done", "archived", "archived"]
    card = cards(triago)["Export invoices"]
    assert card["task"]["body"] == "One file a month.\n\n## Steps\n\n- [x] Choose the columns\n- [ ] Write the rows"
    assert (card["task"]["priority"], sorted(card["tags"])) == (1, ["P1", "green"])
    assert remarks(card) == [("support", "Asked for twice."), ("web-team", "Next week.")]
    assert "list: Someday" in fields(card) and "members: web-team" in fields(card)


def test_jiras_json(triago):
    assert "more issues than the 3" in triago("import", FIXTURES / "jira.json", "--format", "jira").err
    found = cards(triago)
    assert list(found) == ["Export invoices", "Choose the columns"]
    card = found["Export invoices"]
    assert card["task"]["body"] == "One file a month, as `CSV`\n\n- Net\n- Gross"
    assert (card["task"]["priority"], card["tags"]) == (2, ["billing"])
    assert remarks(card) == [("support", "Asked for twice.")]
    assert all(kept in fields(card) for kept in ("Story Points: 5", "relates to: OPS-9", "2026-03-26 14:30:00+01:00"))
    assert links(triago) == {("Export invoices", "Choose the columns")}
    assert triago("import", FIXTURES / "jira.csv", "--json").json["already_there"] == 2


@pytest.mark.parametrize(
    "text",
    [
        (FIXTURES / "jira-french.csv").read_text("utf-8"),
        "Zusammenfassung;Vorgangsschlüssel;Status;Priorität;Lösung;Erstellt;Eingehende Vorgangsverknüpfung (Blocks)\n"
        "A;SHOP-2;In Arbeit;Hoch;;05/Feb/26 2:30 PM;SHOP-3\nB;SHOP-3;Offen;Niedrig;;06/Mär/26 9:00 AM;\n"
        "C;SHOP-4;Fertig;Hoch;Erledigt;07/Dez/25 9:00 AM;\n",
        "Resumen,Clave de incidencia,Estado,Prioridad,Resolución,Creada,Enlace de incidencia de entrada (Blocks)\n"
        "A,SHOP-2,En curso,Alta,,05/feb/26 2:30 PM,SHOP-3\nB,SHOP-3,Tareas por hacer,Baja,,06/ene/26 9:00 AM,\n"
        "C,SHOP-4,Finalizada,Alta,Listo,07/dic/25 9:00 AM,\n",
    ],
    ids=["French", "German", "Spanish"],
)
def test_jiras_csv_in_other_languages(triago, text):
    report = bring(triago, text, "--json").json
    assert (report["closed_left_out"], report["notes"]) == (1, [])
    (first, card), (second, other) = cards(triago).items()
    assert (card["task"]["priority"], other["task"]["priority"], links(triago)) == (1, -1, {(first, second)})
    assert "2026-02-05 14:30:00" in fields(card)


def test_linears_archived_issues_and_guard_apostrophes(triago):
    text = (
        "ID,Team,Title,Description,Status,Completed,Canceled,Archived\n"
        "A-1,Web,'+1 button,'- first,Todo,,,\nA-2,Web,'Tis shelved,,Todo,,,2026-03-04\n"
        "A-3,Web,Shipped,,Done,2026-03-01,,2026-03-04\n"
    )
    assert "Line 3 and any like it: it was archived unfinished" in bring(triago, text, "--include-closed").err
    assert (list(cards(triago)), statuses(triago)) == (
        ["+1 button", "'Tis shelved", "Shipped"],
        ["triage", "archived", "done"],
    )
    assert cards(triago)["+1 button"]["task"]["body"] == "- first"


@pytest.mark.parametrize(
    "status, resolution, resolved, expected",
    [
        ("NEEDINFO", "---", "2026-03-04", "triage"),
        ("", "", "2026-03-04", "done"),
        ("NEEDINFO", "", "yes", "done"),
        ("VERIFIED", "FIXED", "", "done"),
        ("RESOLVED", "WORKSFORME", "2026-03-04", "archived"),
        ("REOPENED", "FIXED", "2026-03-04", "triage"),
    ],
)
def test_a_resolution_closes_an_unknown_status_and_a_date_does_not(triago, status, resolution, resolved, expected):
    bring(triago, f"Summary,Status,Resolution,Resolved\nA,{status},{resolution},{resolved}\n", "--include-closed")
    assert statuses(triago) == [expected]


@pytest.mark.parametrize(
    "labels, priority, expected",
    [
        (["P0", "security"], "", (2, "triage")),
        (["priority: low"], "No priority", (-1, "triage")),
        (["P0"], "Low", (-1, "triage")),
        (["minor", "p2p", "done"], "", (0, "triage")),
        (["wontfix"], "", (0, "archived")),
        (["status: Duplicate"], "", (0, "archived")),
    ],
)
def test_labels_count(triago, labels, priority, expected):
    told = bring(triago, json.dumps([{"title": "A", "labels": labels, "priority": priority}]), "--include-closed").err
    card = cards(triago)["A"]
    assert (card["task"]["priority"], card["task"]["status"], sorted(card["tags"])) == (*expected, sorted(labels))
    assert ("counts as cancelled" in told) == (expected[1] == "archived")


@pytest.mark.parametrize(
    "text, nul, untitled",
    [
        ("Title,Notes\nA,a\0b\n,Only notes\nB,\n", "line 2", "Line 3"),
        (json.dumps([{"title": "A", "body": "a\0b"}, {"body": "Only notes"}, {"title": "B"}]), "item 1", "Item 2"),
    ],
)
def test_one_faulty_row_does_not_refuse_the_rest(triago, text, nul, untitled):
    told = bring(triago, text).err
    assert f"NUL character in {nul}" in told and f"{untitled} has no title, so its first words" in told
    bodies = {title: card["task"]["body"] for title, card in cards(triago).items()}
    assert bodies == {"A": "a\ufffdb", "Only notes": "Only notes", "B": None}


def test_no_word_of_an_untitled_row_is_lost(triago):
    long = f"The export stops at the last row. {'It goes on. ' * 20}END"
    text = f"Title,Notes,Comments,Sprint\nA,,,\n,{long},,\n,,Ask Kim,\n,,,Spring\n"
    assert "Line 5 has no title and no text, and is skipped. It has only Sprint: Spring" in bring(triago, text).err
    bring(triago, text)
    found = cards(triago)
    assert (list(found), len(triago("list", "--json").json)) == (
        ["A", "The export stops at the last row", "Ask Kim"],
        3,
    )
    assert found["The export stops at the last row"]["task"]["body"] == long


@pytest.mark.parametrize(
    "text",
    [
        'Title,Notes,Sprint\n\x1b[32m"A, b"\x1b[0m,Words\n',
        "Title;Notes;Sprint\n\x1b[1;31mA, b\x1b[0m;Words\n",
        '\x1b[1mTitle\x1b[m,\x1b[1mNotes\x1b[m\n"A, b",Words\n',
        "\x1b[33m-\x1b[0m A, b\n  Words\n",
    ],
)
def test_a_terminals_colours_change_nothing(triago, text):
    assert "colour codes" in bring(triago, text).err
    assert {title: card["task"]["body"] for title, card in cards(triago).items()} == {"A, b": "Words"}


def test_triagos_own_csv_keeps_the_colours_of_a_pasted_log(triago):
    triago.card("A", "--body", log := "\x1b[1;31mFAILED\x1b[0m")
    exported = triago("export", "--format", "csv").out
    triago("boards", "create", "copy"), triago("boards", "switch", "copy")
    bring(triago, exported)
    assert [card["body"] for card in triago("list", "--json").json] == [log]


def test_a_planner_sees_the_cards_words_and_not_the_trackers_fields(triago, board):
    bring(triago, "Title,State,Sprint,Acceptance criteria\nA,OPEN,Spring,- Totals add up\n")
    shown = cards(triago)["A"]
    with board.read() as store:
        card = read_card(store, store.tasks.get(shown["task"]["id"]))
    assert (list(listed(card)), card.comments) == (["Totals add up"], ())
    assert "Sprint: Spring" in triago("show", shown["task"]["id"]).out


ITALIAN = "Riepilogo,Tipo,Stato,Description,Chi\nEsporta,Task,Open,Un file,web\nVecchio,Task,Done,,web\n"


@pytest.mark.parametrize(
    "text", [ITALIAN, "Riepilogo;Stato\nEsporta;Aperto\n", '[{"Riepilogo": "Esporta", "Stato": 1, "body": "Un file"}]']
)
def test_an_unknown_format_is_refused_with_its_columns_and_read_once_they_are_mapped(triago, home, text):
    told = bring(triago, text, status=1).err
    assert all(words in told for words in ("'Riepilogo'", "'Stato'", "--map title=COLUMN")) and not home.exists()
    bring(triago, text, "--map", "title=riepilogo", "--map", "status=Stato")
    assert list(cards(triago)) == ["Esporta"]


@pytest.mark.parametrize(
    "text, pair, cause",
    [
        (ITALIAN, "title=Titolo", "no column 'Titolo'. The columns found are 'Riepilogo', 'Tipo'"),
        (ITALIAN, "colour=Tipo", "The fields are title, body"),
        ("- One\n- Two\n", "title=One", "no columns to map"),
    ],
)
def test_a_mapping_that_cannot_be_honoured_is_refused(triago, text, pair, cause):
    assert cause in bring(triago, text, "--map", pair, status=1).err


def test_a_mapped_column_replaces_the_usual_one(triago):
    bring(triago, "Title,Headline,Notes,Why\nMr,A,First,Second\n", "--map", "title=Headline", "--map", "body=Why")
    card = cards(triago)["A"]
    assert card["task"]["body"] == "Second\n\n## Notes\n\nFirst" and "Title: Mr" in fields(card)


def test_descriptions_are_titles_only_where_nothing_else_could_be(triago):
    assert "taken from Description" in bring(triago, "ID,Description,Owner\n1,Export invoices,web\n").err
    assert list(cards(triago)) == ["Export invoices"]
