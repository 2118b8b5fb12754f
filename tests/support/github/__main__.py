"""GitHub on loopback as a process of its own, for trying Triago by hand. What it stores ends with it.

    python -m tests.support.github serve FOLDER [CHECKOUT]    # then, in another shell: . FOLDER/env
    python -m tests.support.github do FOLDER TARGET NAME [VALUE | KEY=VALUE]...

`do` calls a method of state.py or server.py, or prints an attribute. TARGET is `github`, `repo`, or the number of an
issue or a pull request, and may go on, as `2.threads.0` does. A value that starts with [ or {, or is a number, true,
false or null, is read as JSON.

    do FOLDER repo file_issue "It crashes" by=ann
    do FOLDER 1 label triago
    do FOLDER 2 set_check failure "log=1 test failed"
    do FOLDER 2 review CHANGES_REQUESTED 'comments=[["app.py", 3, "Rename this"]]'
    do FOLDER 2 merge squash
    do FOLDER github requests
"""

import json
import re
import shlex
import shutil
import signal
import sys
import threading
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path

from tests.support.github import programs, schemas
from tests.support.github.server import GitHub


class Controlled(GitHub):
    def answer(self, method, target, headers, content):
        if target != "/_control":
            return super().answer(method, target, headers, content)
        try:
            with self.lock:
                return 200, {}, json.dumps(self._do(*json.loads(content)), default=_plain, indent=2).encode()
        except Exception as error:
            return 400, {}, repr(error).encode()

    def _do(self, target, name, values, named):
        self.repo.notice_pushes()
        first, *steps = target.split(".")
        thing = self.repo[first] if first.isdecimal() else {"github": self, "repo": self.repo}[first]
        for step in [*steps, name]:
            thing = thing[int(step)] if step.isdecimal() else getattr(thing, step)
        return thing(*values, **named) if callable(thing) else thing


def _plain(thing):
    fields = getattr(thing, "__dict__", {}).items()
    return {name: value for name, value in fields if isinstance(value, str | int) and name[0] != "_"} or str(thing)


def serve(folder, checkout=None):
    if folder.exists() and any(folder.iterdir()):
        sys.exit(f"{folder} is not empty")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Controlled(folder, validate=schemas.are_installed()) as github, suppress(KeyboardInterrupt):
        variables = programs.install(folder, github.port, real=bool(shutil.which("gh")))
        if checkout:
            github.repo.connect(Path(checkout).resolve())
        (folder / "port").write_text(str(github.port))
        (folder / "env").write_text(
            f'export GH_HOST={variables["GH_HOST"]} PATH={shlex.quote(str(folder / "bin"))}:"$PATH"\n'
        )
        print(f"Serving {github.repo.url}. To use it: . {folder / 'env'}", flush=True)
        threading.Event().wait()


def do(folder, target, name, *words):
    def value(text):
        return json.loads(text) if re.fullmatch(r"[\[{].*|\d+|true|false|null", text, re.DOTALL) else text

    pairs = {word: re.fullmatch(r"([a-z_]+)=(.*)", word, re.DOTALL) for word in words}
    values = [value(word) for word in words if not pairs[word]]
    named = {pair[1]: value(pair[2]) for pair in pairs.values() if pair}
    connection = HTTPConnection("127.0.0.1", int((folder / "port").read_text()))
    connection.request("POST", "/_control", json.dumps([target, name, values, named]))
    response = connection.getresponse()
    print(response.read().decode())
    sys.exit(response.status != 200)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["serve", where, *rest] if len(rest) < 2:
            serve(Path(where).resolve(), *rest)
        case ["do", where, *rest] if len(rest) > 1:
            do(Path(where), *rest)
        case _:
            sys.exit(__doc__)
