"""The command at a pseudo-terminal of its own, as a person would run it."""

import os
import pty
import re
import select
import subprocess
import sys
import termios
import threading
import time
from contextlib import contextmanager

from orchestrator.processes import kill_with_children
from tests.support.workers import until

TRIAGO = [sys.executable, "-P", "-m", "orchestrator"]
_TAKE_TERMINAL = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


class Screen:
    def __init__(self, descriptor, process):
        self._descriptor, self.process, self._written = descriptor, process, b""

    @property
    def text(self):
        return _CONTROL.sub("", self._written.decode(errors="replace"))

    def type(self, keys):
        os.write(self._descriptor, keys.encode())

    def quit_with_ctrl_c(self):
        until(lambda: (self.type("\x03"), time.sleep(0.3), self.process.poll() is not None)[-1])

    def read_to_end(self):
        while (is_ready := select.select([self._descriptor], [], [], 0.05)[0]) or self.process.poll() is None:
            self._written += (new := os.read(self._descriptor, 65536) if is_ready else b"")
            # A full-screen program asks where the cursor is, and waits for the answer.
            self.type("\x1b[1;1R" * new.count(b"\x1b[6n"))


@contextmanager
def terminal(*words):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (60, 160))
    command = [sys.executable, "-c", _TAKE_TERMINAL, *TRIAGO, *words]
    screen = Screen(ours, subprocess.Popen(command, stdin=theirs, env=os.environ | {"TERM": "xterm-256color"}))
    (reader := threading.Thread(target=screen.read_to_end)).start()
    try:
        yield screen
    finally:
        kill_with_children(screen.process)
        reader.join()
        os.close(ours)
        os.close(theirs)
