import os
import platform

from benchmarks import commands

print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
commands.report()
