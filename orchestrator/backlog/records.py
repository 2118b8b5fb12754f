"""Turns one record, such as a CSV row or a JSON object, into a backlog item.

Each column, or field of an object, has a role: "Summary" and "Résumé" both hold the title. The names, statuses and
priorities in this module are written in their `normalized` form. They are English, French, German, Spanish and
Portuguese.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import TypeVar
from unicodedata import normalize

from dateutil import parser

from orchestrator import limits
from orchestrator.backlog.item import Comment, Item
from orchestrator.domain.problem import InvalidInput
from orchestrator.domain.task import Status

# If a file has two columns with the same role, the one whose name comes first here is used.
_COLUMNS = {
    "title": "title summary tasktitle issuetitle taskname cardname subject task name item todo issue story "
    "userstory feature idea action actionitem workitem ticket titel titre titulo aufgabe "
    "resume zusammenfassung resumen shortdesc tache tarea "
    "tarefa backlogitem productbacklogitem pbi storytitle storyname userstorytitle userstoryname userstories "
    "featurename historiadeusuario historiadousuario historiasdeusuario historia recitutilisateur fonctionnalite "
    "funcionalidad funcionalidade requisito anforderung betreff sujet asunto assunto nombre nome nom productbacklog",
    "body": "description body carddescription taskdescription desc details notes note content text "
    "beschreibung descripcion descricao",
    "id": "issuekey key identifier number issuenumber # id taskid issueid cardid ticketid no nr ref "
    "bugid iddeticket idduticket vorgangsid iddelaincidencia iddeincidencia iid",
    "url": "htmlurl url issueurl",
    "status": "status state bugstatus etat statut estado situacao zustand estatus "
    "statuscategory categoriedetat statuskategorie categoriadeestado statereason",
    "done": "done completed complete closed resolved finished completedat closedat completeddate datecompleted "
    "resolutiondate resolu erledigt gelost resuelta resuelto closedon",
    "cancelled": "canceled cancelled canceledat cancelledat",
    "archived": "archived archivedat",
    "resolution": "resolution losung resolucion",
    "priority": "priority prio priorite prioritat prioridad prioridade prioritization prioritisation",
    "tags": "labels label tags tag etiquettes stichworter etiquetas etiquette etiqueta etikett etiketten "
    "stichwort schlagwort schlagworte schlagworter motscles libelles rotulos",
    "depends_on": "dependencies dependson dependency blockedby isblockedby blockedbydependencies needs requires "
    "prerequisites predecessors waitsfor",
    "blocks": "blocks blocking blockingdependencies",
    "parent": "parentkey cleparent ubergeordneterschlussel claveprincipal parentid parenttaskid parent parentissue "
    "parenttask partof epiclink customfieldepiclink ubergeordnet principal",
    "comments": "comments comment commentaire commentaires kommentar kommentare comentario comentarios",
    "created": "created createdat createdon createddate datecreated creationdate creationtime opened "
    "creation erstellt creada creado",
    "date": "updated updatedat updateddate due duedate dueon deadline date started startdate lastviewed lastmodified "
    "miseajour datedecheance aktualisiert falligkeitsdatum actualizada fechadevencimiento",
}
_ROLES = {name: role for role, names in _COLUMNS.items() for name in names.split()}
_RANKS = {name: rank for rank, name in enumerate(_ROLES)}
_JIRA_KEY = re.compile("issuekey|workitemkey|cled[eu]ticket|vorgangsschlussel|clavede(la)?incidencia")
# Jira names a link's column by its direction and its type, such as "Inward issue link (Blocks)".
_BLOCKING_LINK = re.compile(r"(?=.*(link|lien|verknupfung|enlace)).*(blocks|blockers?|blockiert|bloque[ra]?|bloquear)")
_DIRECTIONS = {"depends_on": "inward|entrant|eingehend|entrada", "blocks": "outward|sortant|ausgehend|salida|saliente"}
# Further columns that say what the work is. They belong in the body, unlike a tracker's bookkeeping.
_CRITERIA = re.compile(
    "acceptance|criteria|definitionofdone|teststrategy|toreproduce|reprosteps|(expected|actual)(result|behavio)"
    "|akzeptanzkriterien|criteresdacceptation|criteriosdeaceptacion|criteriosdeaceit|howtodemo"
)
_PROSE = {"design", "steps", "requirements", "context", "environment", "environnement", "umgebung", "entorno"}
_NEVER_A_TITLE = re.compile("assignees?|assignedto|owner|reporter|author|(issue)?type|category|estimate|effort|size|")
_MAPPABLE = "title body id status done resolution priority tags depends_on blocks parent comments created".split()  # noqa: SIM905
# A person or a project has a name too.
VAGUE_TITLES = ("name", "nom", "nome", "nombre")
_MOST_SHOWN = 60
NO_ITEM_HAS_A_TITLE = "No item has a title. If another column holds them, name it with --map title=COLUMN."
DATE_ROLES = ("created", "date", "done", "cancelled", "archived")


@lru_cache(maxsize=4096)
def normalized(name: str) -> str:
    """A name in lower case, without accents, spaces or punctuation. A lone symbol, such as # or ✓, is kept."""
    return re.sub(r"[\W_]+", "", normalize("NFKD", name).casefold()) or name.strip()


def is_jira_key(name: str) -> bool:
    return bool(_JIRA_KEY.fullmatch(normalized(name)))


def is_prose(name: str) -> bool:
    return normalized(name) in _PROSE or is_criteria(name)


def is_criteria(name: str) -> bool:
    return bool(_CRITERIA.search(normalized(name)))


def rank(name: str) -> int:
    return -1 if is_jira_key(name) else _RANKS.get(normalized(name), -1)


@lru_cache(maxsize=4096)
def usual_role(name: str) -> str | None:
    if is_jira_key(name):
        return "id"
    word = normalized(name)
    if len(word) < 100 and _BLOCKING_LINK.fullmatch(word):
        return next((role for role, direction in _DIRECTIONS.items() if re.search(direction, word)), "link")
    return _ROLES.get(word)


class Columns:
    """The roles in one file. A person may name columns with pairs such as "title=Résumé", which replace usual ones."""

    def __init__(self, pairs: Sequence[str] = ()) -> None:
        self._written: dict[str, str] = {}
        self.mapped: dict[str, str] = {}
        for pair in pairs:
            field, _, name = (part.strip() for part in pair.partition("="))
            if (role := field.lower()) not in _MAPPABLE or not name:
                fault = "names an unknown field" if name else "is not FIELD=COLUMN"
                raise InvalidInput(f"The mapping '{pair}' {fault}. The fields are {', '.join(_MAPPABLE)}.")
            if self.mapped.setdefault(normalized(name), role) != role:
                raise InvalidInput(f"The column '{name}' is mapped to two fields.")
            self._written[normalized(name)] = name
        if list(self.mapped.values()).count("title") > 1:
            raise InvalidInput("Only one column can be mapped to the title.")
        self._roles: dict[tuple[str, ...], tuple[str | None, ...]] = {}

    def within(self, names: Sequence[str]) -> "Columns":
        """The roles in one of a file's several tables, which need not have every column that is named."""
        here = set(map(normalized, names))
        return Columns([f"{role}={self._written[name]}" for name, role in self.mapped.items() if name in here])

    def check_named(self, names: Sequence[str]) -> None:
        if missing := sorted(self.mapped.keys() - set(map(normalized, names))):
            raise InvalidInput(f"There is no column '{self._written[missing[0]]}'. {columns_found(names)}")

    def role(self, name: str) -> str | None:
        if normalized(name) in self.mapped:
            return self.mapped[normalized(name)]
        role = usual_role(name)
        return None if role != "body" and role in self.mapped.values() else role

    def roles(self, names: tuple[str, ...]) -> tuple[str | None, ...]:
        """The best-ranked title and body are used. Other titles get no role, and other bodies become "section"s."""
        if names not in self._roles:
            roles = [self.role(name) or ("section" if is_prose(name) else None) for name in names]
            for role, instead in (("title", None), ("body", "section")):
                indexes = [index for index, has in enumerate(roles) if has == role]
                indexes.sort(key=lambda index: (normalized(names[index]) not in self.mapped, rank(names[index])))
                for index in indexes[1:]:
                    roles[index] = instead
            self._roles[names] = tuple(roles)
        return self._roles[names]

    def settle(self, names: Iterable[str], notes: list[str], may_be_list: bool = False) -> None:
        """Refuse a file with these columns unless it is clear which one holds the titles."""
        names = tuple(dict.fromkeys(names))
        self.check_named(names)
        roles = self.roles(names)
        if "title" in roles:
            return
        unknown = [name for name, role in zip(names, roles, strict=True) if role is None]
        if "body" not in roles or not all(_NEVER_A_TITLE.fullmatch(normalized(name)) for name in unknown):
            raise no_titles(names, may_be_list)
        name = names[roles.index("body")]
        notes.append(f"No column is named for titles, so they are taken from {name}.")
        self.mapped[normalized(name)] = "title"
        self._roles.clear()


def quoted(names: Sequence[str], most: int = _MOST_SHOWN) -> str:
    shown = [f"'{' '.join(name[:100].split())}'" for name in dict.fromkeys(names) if name]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if shown[most:] else "")


def columns_found(names: Sequence[str]) -> str:
    return f"The columns found are {quoted(names)}." if any(names) else "No column was found."


def no_titles(names: Sequence[str], may_be_list: bool = False) -> InvalidInput:
    return InvalidInput(
        f"No column is known to hold titles. {columns_found(names)} Call that column Title, or name it with "
        f"--map title=COLUMN.{' For one card a line, use --format list.' if may_be_list else ''}"
    )


Meaning = TypeVar("Meaning")


def _words(meanings: dict[Meaning, str]) -> dict[str, Meaning]:
    return {word: meaning for meaning, words in meanings.items() for word in words.split()}


YES = {"yes", "y", "true", "x", "1", "checked", "done", "✓", "✔", "✅"}
PRIORITIES = _words(
    {
        2: "p0 highest urgent critical blocker laplushaute lapluselevee bloquant bloquante critique hochste sehrhoch "
        "kritisch muyalta masalta lamasalta critica bloqueante urgente",
        1: "p1 high major haute elevee majeur majeure hoch wichtig alta mayor",
        0: "p2 medium normal nopriority none moyen moyenne mittel media mediana medio",
        -1: "p3 low minor basse faible mineur mineure niedrig gering unwesentlich baja menor baixa",
        -2: "p4 p5 lowest trivial laplusbasse laplusfaible niedrigste sehrniedrig muybaja masbaja lamasbaja",
    }
)
STATUSES = _words(
    {
        Status.DONE: "done closed complete completed resolved finished fixed shipped released merged ✓ ✔ ✅ "
        "termine terminee fini fait ferme fermee resolu resolue erledigt fertig geschlossen gelost abgeschlossen "
        "finalizada finalizado hecho listo cerrada cerrado resuelta resuelto terminado terminada completado "
        "completada concluido concluida feito",
        Status.ARCHIVED: "canceled cancelled wontdo wontfix duplicate rejected declined archived obsolete notplanned "
        "tombstone annule annulee rejete doublon abgebrochen abgelehnt storniert duplikat cancelada cancelado "
        "rechazada rechazado duplicada duplicado",
        Status.TRIAGE: "open opened reopened new todo backlog triage pending ready notstarted started inprogress doing "
        "running blocked review inreview deferred onhold scheduled planned waiting selectedfordevelopment "
        "unconfirmed assigned draft afaire encours ouvert ouverte rouvert offen zuerledigen aufgaben inarbeit "
        "inbearbeitung erneutgeoffnet porhacer tareasporhacer encurso enprogreso abierta abierto reabierta pendiente "
        "pendente afazer emandamento",
    }
)
_RESOLUTIONS = {word: status for word, status in STATUSES.items() if status != Status.TRIAGE} | _words(
    {
        Status.DONE: "implemented corrige behoben corregido solucionado",
        Status.ARCHIVED: "invalid worksforme incomplete inactive expired moved cannotreproduce notabug notaproblem "
        "neserapasfait neserapascorrige impossibleareproduire wirdnichtgemacht wirdnichterledigt wirdnichtbehoben "
        "nichtreproduzierbar nosehara nosesolucionara nosepuedereproducir",
    }
)
_REMARK = re.compile(r"\s[(\u2014\u2013]|\s\d{4}-")
_CANCELLING_LABEL = re.compile("(?:status|resolution|closed)?(?:wontfix|wontdo|duplicate|invalid|notplanned)")
# A bare "minor" or "high" may be a kind of release or a risk, so such words count only beside "priority".
_PRIORITY_LABEL = re.compile(
    r"(?:priority|prio)?(p\d)[a-z]*|(urgent|critical|blocker)|(?:priority|prio|p)([a-z]+)|([a-z]+)(?:priority|prio)"
)
_ISSUE_URL = re.compile(r"https?://\S+/(issues|pull)/\d+")
# Jira writes a comment as date;author;text.
_JIRA_COMMENT = re.compile(r"([^;\n]{6,40});([^;\n]{1,200});(.+)", re.DOTALL)
AUTHOR_COLUMNS = {"author", "user", "reporter", "creator", "createdby", "openedby", "requester", "requestedby"}
AUTHOR_COLUMNS |= {"submitter", "submittedby", "auteur", "rapporteur", "autor", "ersteller", "informador", "creador"}
_DECIDING_ROLES = ("id", "url", "status", "done", "cancelled", "archived", "resolution", "parent", "priority")


class Records:
    """Reads the records of one file. Each kind of value that it cannot interpret is reported only once."""

    def __init__(self, notes: list[str], columns: Columns, day_first: bool | None = None, linear: bool = False) -> None:
        self.notes, self.columns = notes, columns
        self._day_first, self._linear = day_first, linear
        self._noted: set[str] = set()

    def item(self, where: str, names: tuple[str, ...], texts: Sequence[str], labels: Sequence[str] = ()) -> Item:
        """A record with no title gives an item with an empty one."""
        item = Item(where, "")
        found: dict[str, list[tuple[str, str]]] = {}
        for name, role, written in zip(names, self.columns.roles(names), texts, strict=False):
            if text := written.replace("\r\n", "\n").strip():
                if role in _DECIDING_ROLES:
                    found.setdefault(role, []).append((name, text))
                if role == "status" and usual_role(name) == "done":
                    found.setdefault("done", []).append((name, text))
                self._take(item, name, role, text)
                if not item.author and normalized(name) in AUTHOR_COLUMNS:
                    item.author = text[: limits.MAX_NAME_CHARACTERS]
        add_tags(item, labels)
        best = {role: [text for _, text in sorted(pairs, key=lambda p: rank(p[0]))] for role, pairs in found.items()}
        urls = [url for url in best.get("url", ()) if _ISSUE_URL.fullmatch(url)]
        item.keys = [*best.get("id", ()), *urls, *(url.rpartition("/")[2] for url in urls)]
        item.unique_key = next(iter([*urls, *(text for name, text in found.get("id", ()) if is_jira_key(name))]), None)
        item.parent = next(iter(best.get("parent", ())), None)
        item.status = self._status(item, best)
        if item.description and not item.keys and "descricao" in map(normalized, names):
            # Format 7 did not know this column, and so knew the item by its title alone.
            item.former_identities = [["", item.title, "", ""]]
        self._heed_labels(item, best.get("priority", []))
        return item

    def _take(self, item: Item, name: str, role: str | None, text: str) -> None:
        if role == "title":
            item.title = text
        elif role == "body":
            item.description = text
        elif role == "section":
            item.sections.append((name, text))
        elif role == "tags":
            add_tags(item, re.split(r"[,;\n]", text))
        elif role in ("depends_on", "blocks"):
            (item.needs if role == "depends_on" else item.blocks).append(text)
        elif role == "comments" and not text.isdigit():
            item.source_comments.append(self._comment(text))
        elif role == "priority" and normalized(text) in PRIORITIES:
            item.priority = PRIORITIES[normalized(text)]
            item.details.append((name, text))
        elif role in DATE_ROLES and (moment := read_date(text, self._day_first)):
            if role == "created":
                item.created_at = timestamp(moment)
            elif role != "date" and not (role == "archived" and item.closed_at):
                item.closed_at = timestamp(moment)
            item.details.append((name, format_date(moment)))
        elif role != "parent":
            item.details.append((name, text))
            if role == "priority":
                self._note(role, item, f"the priority '{text}' could rank either way", "Write high, low or P0 to P4")
            elif role == "link":
                self._note(
                    name, item, f"the link under {name} could point either way", "Map it to depends_on or blocks"
                )
            elif role in DATE_ROLES and len(text) > 4 and re.search(r"\d", text):
                self._note("date", item, f"'{text}' under {name} is not clearly one date", "Write it as 2026-03-25")

    def _status(self, item: Item, best: dict[str, list[str]]) -> Status:
        written = best.get("status", [])
        said = list(filter(None, map(status_of, written)))
        # A date may be left from before an item was reopened, so it does not overrule a status. Linear is different:
        # its teams name their own statuses, and it clears these dates when they no longer hold.
        dates_count = self._linear or not written

        def marked(role: str) -> bool:
            return any(
                normalized(text) in YES or (dates_count and read_date(text, True)) for text in best.get(role, ())
            )

        if said[:1] == [Status.TRIAGE]:
            said = []
        else:
            said += [_RESOLUTIONS[word] for word in map(normalized, best.get("resolution", ())) if word in _RESOLUTIONS]
            if Status.DONE not in said:
                said += [Status.ARCHIVED] if marked("cancelled") else [Status.DONE] if marked("done") else []
            if written and not said and not marked("archived"):
                what = f"the status '{written[0]}' is taken as open"
                self._note(f"status {normalized(written[0])}", item, what, "Write done if closed")
        if closed := [status for status in (Status.ARCHIVED, Status.DONE) if status in said]:
            return closed[0]
        if marked("archived"):
            self._once("archived", item, "it was archived unfinished, so it counts as cancelled.")
            return Status.ARCHIVED
        return Status.TRIAGE

    def _heed_labels(self, item: Item, priorities: list[str]) -> None:
        if not item.closed and (tag := next(filter(is_cancelling_label, item.tags), None)):
            item.status = Status.ARCHIVED
            self._once(f"label {normalized(tag)}", item, f"it has the label '{tag}', so it counts as cancelled.")
        item.has_priority = bool(PRIORITIES.keys() & set(map(normalized, priorities)) - {"nopriority", "none"})
        if not item.has_priority and (labelled := labelled_priority(item.tags)) is not None:
            item.priority = labelled

    def _comment(self, text: str) -> Comment:
        if (match := _JIRA_COMMENT.fullmatch(text)) and (moment := read_date(match[1], self._day_first)):
            return Comment(match[2].strip() or "import", match[3], timestamp(moment))
        return Comment("import", text)

    def _note(self, kind: str, item: Item, what: str, remedy: str) -> None:
        self._once(kind, item, f"{what}, and is kept as text. {remedy}.")

    def _once(self, kind: str, item: Item, text: str) -> None:
        if kind not in self._noted:
            self._noted.add(kind)
            self.notes.append(f"{item.place} and any like it: {text}")


def status_of(text: str) -> Status | None:
    """A status may have a remark after it, as in "Done (in 2.1)". Closed with a remark such as "partly" is unknown."""
    word, *remark = _REMARK.split(text[:200], maxsplit=1)
    status = STATUSES.get(normalized(word))
    is_certain = not remark or status == Status.TRIAGE or re.search(r"\d(?!\d* ?(%|/|of ))", remark[0])
    return STATUSES.get(normalized(text)) or (status if is_certain else None)


def is_cancelling_label(tag: str) -> bool:
    return bool(_CANCELLING_LABEL.fullmatch(normalized(tag)))


def labelled_priority(tags: Sequence[str]) -> int | None:
    """The highest priority that a label such as P0 gives."""
    matches = filter(None, (_PRIORITY_LABEL.fullmatch(normalized(tag)) for tag in tags))
    return max((PRIORITIES[word] for match in matches for word in match.groups() if word in PRIORITIES), default=None)


def add_tags(item: Item, labels: Sequence[str]) -> None:
    for label in filter(None, map(str.strip, labels)):
        if len(label) <= limits.MAX_NAME_CHARACTERS and label.isprintable():
            item.tags.append(label)
        else:
            item.details.append(("Label", label))


_LONGEST_DATE = 100
_TIME = r"(?:(?:,? +(?:at )?|T)\d\d?:\d\d[\d:.,]*[a-z.\s]*(?:[+-]\d\d:?\d\d)?)?"
# 01/02/2026 or 01.02.26: either of the first two numbers may be the day.
_DAY_AND_MONTH = re.compile(rf"(\d\d?)([./-])(\d\d?)\2(?:\d{{4}}|\d\d){_TIME}", re.IGNORECASE)
_UNAMBIGUOUS = re.compile(
    r"(?:\d{4}[./-]\d\d?[./-]\d\d?"  # 2026-03-25
    r"|(?:19|20)\d{6}"  # 20260325
    r"|\D*\d\d?\D+\d{4}"  # 25 March 2026
    r"|\D*\d\d?(?!\s*(?:[-/]|and)\s*\d)\D+\d\d"  # 25-Mar-26, but not March 10-12
    rf"){_TIME}",
    re.IGNORECASE,
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?", re.ASCII)
# JavaScript writes "Wed Mar 04 2026 14:30:00 GMT+0100 (Central European Time)". The weekday and the zone's names add
# nothing, and dateutil would take GMT+0100 for an hour behind GMT.
_REDUNDANT_NAMES = re.compile(
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? |(?:GMT|UTC)(?=[+-])|(?<=[\dZCT]) \([\w ]+\)$", re.IGNORECASE
)
# dateutil knows only English months. These are the French, German and Spanish ones, as Jira abbreviates them or whole.
_MONTHS = {
    "Jan": "janv janvier januar ene enero",
    "Feb": "févr février februar febrero",
    "Mar": "mars mär mrz märz marzo",
    "Apr": "avr avril abr abril",
    "May": "mai mayo",
    "Jun": "juin juni junio",
    "Jul": "juil juillet juli julio",
    "Aug": "août ago agosto",
    "Sep": "sept septembre septiembre",
    "Oct": "octobre okt oktober octubre",
    "Nov": "novembre noviembre",
    "Dec": "déc décembre dez dezember dic diciembre",
}
_IN_ENGLISH = {name: month for month, names in _MONTHS.items() for name in [month.lower(), *names.split()]}
_WORD = re.compile(r"([^\W\d_]{3,})\.?")
# dateutil fills a missing year, month or day from its default. These two differ in all three.
_DEFAULT, _OTHER_DEFAULT = datetime(4, 1, 1), datetime(8, 3, 15)


def is_day_first(values: Iterable[str]) -> bool | None:
    """Whether a file puts the day first, as 25/03/2026 shows. None if its dates show neither order, or both."""
    matches = (_DAY_AND_MONTH.fullmatch(_REDUNDANT_NAMES.sub("", value)) for value in values)
    pairs = {(int(match[1]), int(match[3])) for match in matches if match}
    day_first, month_first = (any(pair[index] > 12 for pair in pairs) for index in (0, 1))
    return None if day_first == month_first else day_first


def read_date(text: str, day_first: bool | None = None) -> datetime | None:
    """None unless the text is clearly one date. 01/02/2026 is read only if `day_first` gives the order.

    Left to itself, dateutil guesses. It completes "March 2026" with today's day, and reads "March 10-12" as a day in
    2012. So it is given only text that has the outline of one whole date.
    """
    if len(text) > _LONGEST_DATE:
        return None
    text = _REDUNDANT_NAMES.sub("", text)
    text = _WORD.sub(lambda word: _IN_ENGLISH.get(word[1].lower(), word[0]), normalize("NFC", text))
    match = _DAY_AND_MONTH.fullmatch(text)
    if match is None:
        return _parse(text, False) if _UNAMBIGUOUS.fullmatch(text) else None
    first, second = int(match[1]), int(match[3])
    # Countries that write dates with dots put the day first.
    if match[2] == ".":
        day_first = True
    if day_first is None and first != second and max(first, second) <= 12:
        return None
    moment = _parse(text, bool(day_first))
    # dateutil would take the 45 of 45/01/02 for the year.
    return moment if moment and {moment.day, moment.month} == {first, second} else None


def format_date(moment: datetime) -> str:
    return moment.isoformat(" ").removesuffix(" 00:00:00")


def timestamp(moment: datetime | None) -> int | None:
    """Seconds since 1970. None for a placeholder, such as the year 1 that trackers written in Go use for "never"."""
    return int(moment.timestamp()) if moment and 1970 < moment.year < 9999 else None


@lru_cache(maxsize=4096)
def _parse(text: str, day_first: bool) -> datetime | None:
    def parse_with(default: datetime) -> datetime:
        # dateutil knows the names of zones only in capitals.
        return parser.parse(text.upper(), default=default, dayfirst=day_first, tzinfos=_fixed_offset)

    try:
        if _ISO.fullmatch(text):
            # Most trackers write this form, and the standard library reads it many times faster.
            return datetime.fromisoformat(text).replace(microsecond=0)
        moment = parse_with(_DEFAULT)
        # With a weekday in the text, a missing day becomes the first such weekday of the month.
        may_be_filled_in = moment.year == _DEFAULT.year or moment.month == _DEFAULT.month or moment.day <= 7
        if may_be_filled_in and moment != parse_with(_OTHER_DEFAULT):
            return None
    except (ValueError, OverflowError):
        return None
    return moment.replace(microsecond=0)


def _fixed_offset(name: str | None, offset: int | None) -> timezone | None:
    if name and offset != 0:
        raise ValueError(f"{name} does not name one time zone everywhere")
    return None if offset is None else timezone(timedelta(seconds=offset))
