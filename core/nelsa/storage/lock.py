"""One writer for each run, on file systems without locks too.

The writer makes NAME.lock, and counts up in it every few seconds. A lock whose process is gone, or whose
count stands still, was left by a kill and is taken over.
"""

import json
import os
import secrets
import socket
import threading
import time
from pathlib import Path

import psutil

from nelsa.errors import InputError, RunError

BEAT_SECONDS = 2.0
SILENT_BEATS = 10


class Busy(InputError):
    """Another process is writing the run."""


class Lock:
    def __init__(self, run: Path) -> None:
        self.run, self.path = run, run.with_name(f"{run.name}.lock")
        process = {"host": socket.gethostname(), "pid": os.getpid(), "born": psutil.Process().create_time()}
        self._owner = json.dumps(process | {"token": secrets.token_hex(8)}).encode() + b"\n"
        self._released = threading.Event()

    def acquire(self) -> None:
        while True:
            try:
                self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
                break
            except FileExistsError:
                self._clear_if_abandoned()
        try:
            self._beat(0)
        except OSError:
            os.close(self._descriptor)
            self.path.unlink()
            raise
        self._heart = threading.Thread(target=self._keep_beating, daemon=True)
        self._heart.start()

    def release(self) -> None:
        self._released.set()
        self._heart.join()
        os.close(self._descriptor)
        if self._content().startswith(self._owner):
            self.path.unlink()

    def require(self) -> None:
        if not self._content().startswith(self._owner):
            raise RunError(
                f"Another process has taken over {self.run}, so this one stops. Let that one finish."
            )

    def _beat(self, count: int) -> None:
        os.pwrite(self._descriptor, self._owner + b"%12d" % count, 0)

    def _keep_beating(self) -> None:
        count = 0
        while not self._released.wait(BEAT_SECONDS):
            self._beat(count := count + 1)
            os.fsync(self._descriptor)

    def _content(self) -> bytes:
        try:
            return self.path.read_bytes()
        except FileNotFoundError:
            return b""

    def _clear_if_abandoned(self) -> None:
        seen = self._content()
        try:
            owner = json.loads(seen.partition(b"\n")[0])
            where, alive = f" (process {owner['pid']} on {owner['host']})", _alive(owner)
        except ValueError, KeyError, TypeError:
            where, alive = "", None
        deadline = time.monotonic() + SILENT_BEATS * BEAT_SECONDS
        while alive is None and time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 10)
            if not self.path.exists():
                return
            alive = self._content() != seen or None
        if alive:
            raise Busy(
                f"{self.run} is being written by another process{where}. Wait for it, or choose another name."
            )
        if self._content() == seen:
            self.path.unlink(missing_ok=True)


def _alive(owner: dict) -> bool | None:
    """None if the process is on another machine."""
    if owner["host"] != socket.gethostname():
        return None
    try:
        process = psutil.Process(owner["pid"])
        return abs(process.create_time() - owner["born"]) < 5 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
