"""Cairn's worker. It reads its modules from descriptor 3."""

# ruff: noqa: E402
import sys

# A file in the working folder must not stand for a module that the user never named.
sys.path[:] = filter(None, sys.path)

import json
import os
import signal
import types

# A scheduler signals every process of a job, and the step that is under way needs its samples.
for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP):
    signal.signal(number, lambda *_: None)
signal.pthread_sigmask(signal.SIG_SETMASK, [])
os.closerange(6, os.sysconf("SC_OPEN_MAX"))
with open(3, "rb", closefd=False) as link:
    modules = json.loads(link.readline())
try:
    for name, source in modules.items():
        module = sys.modules[name] = types.ModuleType(name)
        exec(compile(source, f"<{name}>", "exec"), vars(module))
except ModuleNotFoundError as error:
    os.write(3, json.dumps({"missing": error.name}).encode() + b"\n")
else:
    os.write(3, b"{}\n")
    module.main(3, 4)
