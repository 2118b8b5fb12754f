"""Serves the page's files, with few round trips before the first cards and none for a file that a browser has."""

import re
import zlib
from functools import cache, lru_cache
from pathlib import Path

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse

from orchestrator.web.access import VERSIONED

_STATIC = Path(__file__).resolve().with_name("static")
_IMPORT = re.compile(r'^(?:import|export) (?:[^";]*from )?"(\.[^"]+)";', re.MULTILINE)
_LATER_IMPORT = re.compile(r'import\("(\.[^"]+)"\)')
_STYLE_IMPORT = re.compile(r'@import "([^"]+)";')
# Not from `mimetypes`, which follows the machine's own tables. A browser refuses a module of another type.
_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".woff2": "font/woff2",
}


def add_page(app: FastAPI) -> None:
    """The files are small, so they are read in the event loop. Handing each to a thread costs more than reading it."""

    async def page(_: Request) -> Response:
        return HTMLResponse(_index(_version()))

    async def docs(_: Request) -> Response:
        return HTMLResponse(_read("docs.html"))

    async def styles(_: Request) -> Response:
        """One request in place of one for each sheet."""
        whole = _STYLE_IMPORT.sub(lambda found: _read(f"styles/{found[1]}"), _read("styles/index.css"))
        return Response(whole, media_type="text/css")

    async def file(request: Request) -> Response:
        name = request.path_params["name"]
        if name not in _names():
            raise HTTPException(404)
        return Response((_STATIC / name).read_bytes(), media_type=_TYPES.get(Path(name).suffix, "text/plain"))

    routes = {
        "/": page,
        "/docs": docs,
        VERSIONED + "{version}/styles/index.css": styles,
        VERSIONED + "{version}/{name:path}": file,
        "/static/{name:path}": file,
    }
    for path, answer in routes.items():
        app.add_route(path, answer, include_in_schema=False)


@cache
def _names() -> list[str]:
    return sorted(path.relative_to(_STATIC).as_posix() for path in _STATIC.rglob("*.*"))


def _read(name: str | Path) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")


def _version() -> str:
    """Changes when any file does. It is part of each file's address, so a browser may keep the file for good."""
    _names.cache_clear()
    stats = [(_STATIC / name).stat() for name in _names()]
    return f"{zlib.crc32(repr([(stat.st_ctime_ns, stat.st_size) for stat in stats]).encode()):08x}"


@lru_cache(maxsize=1)
def _index(version: str) -> str:
    """Names every module of the first view. Otherwise a browser needs one round trip for each level of imports."""
    main = _STATIC / "app/main.js"
    urgent = _with_imports([main])
    modules = _with_imports([*urgent, *(main.parent / name for name in _LATER_IMPORT.findall(_read(main)))])
    links = [
        # A low priority lets the requests for data pass them.
        f'<link rel="modulepreload" href="/static/{one.relative_to(_STATIC).as_posix()}" '
        f'fetchpriority="{"high" if one in urgent else "low"}" />'
        for one in modules
    ]
    index = _read("index.html").replace("</head>", "\n".join([*links, "</head>"]))
    return index.replace('"/static/', f'"{VERSIONED}{version}/')


def _with_imports(first: list[Path]) -> list[Path]:
    modules = list(first)
    for module in modules:
        imported = [(module.parent / name).resolve() for name in _IMPORT.findall(_read(module))]
        modules += [one for one in dict.fromkeys(imported) if one not in modules]
    return modules
