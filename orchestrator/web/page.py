"""Serves the page's files, with few round trips before the first cards and none for a file that a browser has."""

import re
import zlib
from functools import lru_cache
from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.responses import FileResponse, HTMLResponse
from fastapi.staticfiles import StaticFiles

from orchestrator.web.access import VERSIONED

_STATIC = Path(__file__).resolve().with_name("static")
_IMPORT = re.compile(r'^(?:import|export) (?:[^";]*from )?"(\.[^"]+)";', re.MULTILINE)
_LATER_IMPORT = re.compile(r'import\("(\.[^"]+)"\)')
_STYLE_IMPORT = re.compile(r'@import "([^"]+)";')


def add_page(app: FastAPI) -> None:
    @app.get("/", include_in_schema=False)
    def page() -> Response:
        return HTMLResponse(_index(_version()))

    @app.get("/docs", include_in_schema=False)
    def docs() -> Response:
        return FileResponse(_STATIC / "docs.html")

    @app.get(VERSIONED + "{version}/styles/index.css", include_in_schema=False)
    def styles() -> Response:
        """One request in place of one for each sheet."""
        whole = _STYLE_IMPORT.sub(lambda found: _read(f"styles/{found[1]}"), _read("styles/index.css"))
        return Response(whole, media_type="text/css")

    files = StaticFiles(directory=_STATIC)
    app.mount(VERSIONED + "{version}", files)
    app.mount("/static", files)


def _read(name: str | Path) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")


def _version() -> str:
    """Changes when any file does. It is part of each file's address, so a browser may keep the file for good."""
    stats = [path.stat() for path in sorted(_STATIC.rglob("*.*"))]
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
