"""What the benchmarks share: running the command, choosing cases, and printing Markdown tables."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import nelsa

# The benchmarks that work in this process do so as the command does.
nelsa.keep_freed_memory()

ROOT = Path(__file__).parents[1]
# A process's peak memory counts its parent's too, so a small one has to start the command.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status, usage = subprocess.call(sys.argv[1:]), resource.getrusage(resource.RUSAGE_CHILDREN)
print("", status, time.perf_counter() - start, usage.ru_maxrss, file=sys.stderr)
"""


class Timed(NamedTuple):
    output: bytes
    seconds: float
    gigabytes: float

    @property
    def report(self):
        return json.loads(self.output)


def timed(*arguments):
    """The command's output, wall time and peak memory."""
    command = [sys.executable, "-m", "nelsa_cli", *map(str, arguments)]
    done = subprocess.run([sys.executable, "-c", LAUNCHER, *command], capture_output=True)
    status, spent, peak = map(float, done.stderr.split()[-3:])
    if status not in (0, 3):
        sys.exit(f"nelsa {' '.join(command[3:])} failed:\n{done.stderr.decode()}")
    return Timed(done.stdout, spent, peak * (1 if sys.platform == "darwin" else 1024) / 1e9)


def timed_run(words, *options):
    """`words` is a bundled recipe, followed by its overrides."""
    recipe, *overrides = words.split()
    with tempfile.TemporaryDirectory() as folder:
        settings = (f"--set={each}" for each in overrides)
        return timed("run", recipe, "--json", "--out", Path(folder, "run.h5"), *settings, *options)


def checkout(root):
    """Within this context, commands run the nelsa of that checkout."""
    path = os.pathsep.join(str(Path(root, folder)) for folder in ("core", "plugins", "cli"))
    return mock.patch.dict(os.environ, PYTHONPATH=path)


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def wanted(title):
    """The program's arguments pick the cases whose titles contain them."""
    return not sys.argv[1:] or any(word in title for word in sys.argv[1:])


def header(*names):
    print(f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def rounded(number):
    """To three digits."""
    return f"{float(f'{number:.3g}'):,.12g}"
