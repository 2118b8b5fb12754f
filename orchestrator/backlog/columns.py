"""Gives each column of a table, or field of a JSON object, its role: "Summary" and "Résumé" both hold the title.

The names in this module are written in their `normalized` form. They are English, French, German and Spanish.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from unicodedata import normalize

from orchestrator.domain.problem import InvalidInput

# If a file has two columns with the same role, the one whose name comes first here is used.
_COLUMNS = {
    "title": "title summary tasktitle issuetitle taskname cardname subject task name item todo issue story "
    "userstory feature idea action actionitem workitem ticket titel titre titulo aufgabe "
    "resume zusammenfassung resumen shortdesc tache tarea",
    "body": "description body carddescription taskdescription desc details notes note content text "
    "beschreibung descripcion",
    "id": "issuekey key identifier number issuenumber # id taskid issueid cardid ticketid no nr ref "
    "bugid iddeticket idduticket vorgangsid iddelaincidencia iddeincidencia",
    "url": "htmlurl url issueurl",
    "status": "status state bugstatus etat statut estado "
    "statuscategory categoriedetat statuskategorie categoriadeestado statereason",
    "done": "done completed complete closed resolved finished completedat closedat completeddate datecompleted "
    "resolutiondate resolu erledigt gelost resuelta resuelto",
    "cancelled": "canceled cancelled canceledat cancelledat",
    "archived": "archived archivedat",
    "resolution": "resolution losung resolucion",
    "priority": "priority prio priorite prioritat prioridad",
    "tags": "labels label tags tag etiquettes stichworter etiquetas",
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
_PROSE = re.compile(
    "acceptance|criteria|definitionofdone|teststrategy|toreproduce|reprosteps|(expected|actual)(result|behavio)"
    "|akzeptanzkriterien|criteresdacceptation|criteriosdeaceptacion"
    "|^(design|steps|requirements|context|environment|environnement|umgebung|entorno)$"
)
_NEVER_A_TITLE = re.compile("assignees?|assignedto|owner|reporter|author|(issue)?type|category|estimate|effort|size|")
_MAPPABLE = "title body id status done resolution priority tags depends_on blocks parent comments created".split()  # noqa: SIM905
_MOST_SHOWN = 60
DATE_ROLES = ("created", "date", "done", "cancelled", "archived")


@lru_cache(maxsize=4096)
def normalized(name: str) -> str:
    """A name in lower case, without accents, spaces or punctuation. A lone symbol, such as # or ✓, is kept."""
    return re.sub(r"[\W_]+", "", normalize("NFKD", name).casefold()) or name.strip()


def is_jira_key(name: str) -> bool:
    return bool(_JIRA_KEY.fullmatch(normalized(name)))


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

    def role(self, name: str) -> str | None:
        if normalized(name) in self.mapped:
            return self.mapped[normalized(name)]
        role = usual_role(name)
        return None if role != "body" and role in self.mapped.values() else role

    def roles(self, names: tuple[str, ...]) -> tuple[str | None, ...]:
        """The best-ranked title and body are used. Other titles get no role, and other bodies become "section"s."""
        if names not in self._roles:
            roles = [self.role(name) or ("section" if _PROSE.search(normalized(name)) else None) for name in names]
            for role, instead in (("title", None), ("body", "section")):
                indexes = [index for index, has in enumerate(roles) if has == role]
                indexes.sort(key=lambda index: (normalized(names[index]) not in self.mapped, rank(names[index])))
                for index in indexes[1:]:
                    roles[index] = instead
            self._roles[names] = tuple(roles)
        return self._roles[names]

    def settle(self, names: Iterable[str], notes: list[str]) -> None:
        """Refuse a file with these columns unless it is clear which one holds the titles."""
        names = tuple(dict.fromkeys(names))
        if missing := sorted(self.mapped.keys() - set(map(normalized, names))):
            raise InvalidInput(f"There is no column '{self._written[missing[0]]}'. {columns_found(names)}")
        roles = self.roles(names)
        if "title" in roles:
            return
        unknown = [name for name, role in zip(names, roles, strict=True) if role is None]
        if "body" not in roles or not all(_NEVER_A_TITLE.fullmatch(normalized(name)) for name in unknown):
            raise no_titles(names)
        name = names[roles.index("body")]
        notes.append(f"No column is named for titles, so they are taken from {name}.")
        self.mapped[normalized(name)] = "title"
        self._roles.clear()


def columns_found(names: Sequence[str]) -> str:
    shown = [f"'{name[:100]}'" for name in dict.fromkeys(names) if name]
    more = f" and {len(shown) - _MOST_SHOWN:,} more" if shown[_MOST_SHOWN:] else ""
    return f"The columns found are {', '.join(shown[:_MOST_SHOWN])}{more}." if shown else "No column was found."


def no_titles(names: Sequence[str]) -> InvalidInput:
    return InvalidInput(
        f"No column is known to hold titles. {columns_found(names)} Call that column Title, or name it with "
        "--map title=COLUMN. For one card a line, use --format list."
    )
