"""A package registry on loopback that counts downloads, and projects for uv and npm that depend on its one package."""

import io
import json
import tarfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.site import Site

_WHEEL = "/sample-1.0-py3-none-any.whl"
_TARBALL = "/sample-1.0.0.tgz"


@dataclass(frozen=True)
class Tool:
    name: str
    # In these, URL stands for the registry.
    files: dict[str, str]
    lock: str
    setup: str
    # Fails unless the package is installed.
    uses: str


UV = Tool(
    "uv",
    {
        "pyproject.toml": '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.8"\n'
        'dependencies = ["sample"]\n[[tool.uv.index]]\nurl = "URL/simple"\ndefault = true\n'
    },
    "rm -f uv.lock; uv lock --no-cache",
    "uv sync --frozen",
    ".venv/bin/python -c 'import sample'",
)
NPM = Tool(
    "npm",
    {
        "package.json": '{"name": "app", "dependencies": {"sample": "1.0.0"}}',
        ".npmrc": "registry=URL\naudit=false\nupdate-notifier=false\n",
    },
    "rm -f package-lock.json; npm install --package-lock-only --cache ../locking",
    "npm ci",
    "test -f node_modules/sample/package.json",
)


def _wheel() -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as wheel:
        wheel.writestr("sample.py", "")
        wheel.writestr("sample-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n")
        wheel.writestr("sample-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("sample-1.0.dist-info/RECORD", "")
    return buffer.getvalue()


def _tarball() -> bytes:
    manifest, entry = b'{"name": "sample", "version": "1.0.0"}', tarfile.TarInfo("package/package.json")
    entry.size = len(manifest)
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tarball:
        tarball.addfile(entry, io.BytesIO(manifest))
    return buffer.getvalue()


@contextmanager
def depended_on(site: Site, tool: Tool) -> Iterator[list[str]]:
    """Commits the dependency and its lock file to the site's project. Gives the downloads from then on."""
    downloads: list[str] = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self) -> None:
            if self.path not in answers:
                self.send_error(404)
                return
            kind, body = answers[self.path]
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            # As the public registries say of their files.
            self.send_header("Cache-Control", "max-age=31536000, immutable, public")
            self.end_headers()

        def do_GET(self) -> None:
            self.do_HEAD()
            if self.path in (_WHEEL, _TARBALL):
                downloads.append(self.path)
            self.wfile.write(answers.get(self.path, ("", b""))[1])

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        release = {"name": "sample", "version": "1.0.0", "dist": {"tarball": url + _TARBALL}}
        answers = {
            "/simple/sample/": ("text/html", f'<a href="{_WHEEL}">{_WHEEL[1:]}</a>'.encode()),
            "/sample": ("application/json", json.dumps({"name": "sample", "versions": {"1.0.0": release}}).encode()),
            _WHEEL: ("application/octet-stream", _wheel()),
            _TARBALL: ("application/octet-stream", _tarball()),
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            for name, text in tool.files.items():
                (site.folder / name).write_text(text.replace("URL", url))
            site.shell("sh", "-ec", f"{tool.lock}; git add -Af; git commit -qm 'Depend on a package'")
            downloads.clear()
            yield downloads
        finally:
            server.shutdown()
