"""Stands in for claude, codex or hermes. It notes how it was run, and prints the next of its replies."""

import json
import os
import subprocess
import sys
from pathlib import Path

folder, args = Path(sys.argv[1]), sys.argv[2:]
script = json.loads((folder / "script.json").read_text())
if args[0] in ("mcp", "login"):
    print('[{"name": "files"}]' if args[0] == "mcp" else script["login"])
    sys.exit()
reply = script["replies"][min(len(list(folder.glob("run-*"))), len(script["replies"]) - 1)]
child = subprocess.Popen(["sleep", "120"]) if reply == "hang" else None
run = {"args": args, "stdin": sys.stdin.read(), "env": dict(os.environ), "cwd": str(Path.cwd())}
run |= {"files": [path.name for path in Path().iterdir()], "pids": [os.getpid(), child and child.pid]}
(note := folder / f"note-{os.getpid()}").write_text(json.dumps(run))
note.rename(folder / f"run-{note.stat().st_mtime_ns}-{os.getpid()}")
if child:
    child.wait()
if isinstance(reply, str):
    sys.exit(reply)
print("\n".join(map(json.dumps, reply)))
