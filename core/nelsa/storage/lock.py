"""A lock that allows one writer for each run, even on file systems without locks.

The writer makes NAME.lock, and increments a heartbeat count in it twice a second. If the count stands still,
the writer was killed and the lock is taken over: soon if its process is known to be gone, or else later.
"""

import json
import os
import secrets
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from nelsa.runtime import interrupts
from nelsa.runtime.errors import InputError, RunError
from nelsa.storage.draft import write_at

BEAT_SECONDS = 0.5
SILENT_BEATS, SILENT_BEATS_IF_GONE = 40, 3


class Busy(InputError):
    """Another process is writing the run."""


class Lock:
    def __init__(self, run: Path) -> None:
        self.run, self.path = run, run.with_name(f"{run.name}.lock")
        process = {"host": socket.gethostname(), "pid": os.getpid(), "born": psutil.Process().create_time()}
        owner = process | {"scope": _pid_scope(), "token": secrets.token_hex(8)}
        self._owner = json.dumps(owner).encode() + b"\n"
        self._released = threading.Event()

    def acquire(self) -> None:
        while True:
            try:
                self._file = self.path.open("xb", buffering=0)
                break
            except FileExistsError:
                self._clear_if_abandoned()
        try:
            self._beat(0)
        except OSError:
            self._file.close()
            self.path.unlink()
            raise
        self._heartbeat = threading.Thread(target=self._keep_beating, daemon=True)
        self._heartbeat.start()

    def release(self) -> None:
        self._released.set()
        self._heartbeat.join()
        self._file.close()
        if self._content().startswith(self._owner):
            self.path.unlink()

    def require(self) -> None:
        if not self._content().startswith(self._owner):
            raise RunError(f"Another process has taken over {self.run}, so this one stops. Wait for it.")

    def _beat(self, count: int) -> None:
        write_at(self._file.fileno(), bytearray(self._owner + b"%12d" % count), 0)

    def _keep_beating(self) -> None:
        count = 0
        while not self._released.wait(BEAT_SECONDS):
            # If the disk fails, the thread that writes the run reports it.
            with suppress(OSError):
                self._beat(count := count + 1)
                os.fsync(self._file.fileno())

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
        deadline = time.monotonic() + (SILENT_BEATS if alive is None else SILENT_BEATS_IF_GONE) * BEAT_SECONDS
        while not alive and time.monotonic() < deadline:
            interrupts.check()
            time.sleep(BEAT_SECONDS / 10)
            content = self._content()
            if not self.path.exists():
                return
            alive = content != seen
        if alive:
            raise Busy(
                f"{self.run} is being written by another process{where}. Wait for it, or choose another name."
            )
        if self._content() == seen:
            self.path.unlink(missing_ok=True)


def _pid_scope() -> str:
    """Identifies this process's pid namespace. Containers can share a hostname without sharing pids."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return ""


def _alive(owner: dict) -> bool | None:
    """Whether the lock's owner is running, or None if that is unknown, as on another machine or container."""
    if (owner["host"], owner.get("scope")) != (socket.gethostname(), _pid_scope()):
        return None
    try:
        process = psutil.Process(owner["pid"])
        return abs(process.create_time() - owner["born"]) < 5 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return None
