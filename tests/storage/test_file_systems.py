"""Containers, Windows and NFS, as mocks."""

import errno
import os
import threading
from pathlib import Path

import psutil
import pytest

import nelsa
from files import assert_same_run
from nelsa.runtime.process_group import ProcessGroup
from nelsa.storage import lock, staging
from stops import listing, small, stop


def hidden(pid):
    raise psutil.NoSuchProcess(pid)


def test_a_beating_lock_holds_though_its_pid_is_not_found(monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.2)
    first, second = lock.Lock(Path("run.h5")), lock.Lock(Path("run.h5"))
    first.acquire()
    monkeypatch.setattr(lock.psutil, "Process", hidden)
    with pytest.raises(lock.Busy):
        second.acquire()
    first.require()
    first.release()


def test_a_slow_lock_of_another_container_gets_the_long_wait(monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.05)
    with monkeypatch.context() as container:
        container.setattr(lock, "_pid_scope", lambda: "another namespace")
        other = lock.Lock(Path("run.h5"))
    own = lock.Lock(Path("run.h5"))
    other.acquire()
    silent = other.path.read_bytes()
    other.release()
    other.path.write_bytes(silent)
    monkeypatch.setattr(lock.psutil, "Process", hidden)
    late_beat = threading.Timer(10 * lock.BEAT_SECONDS, other.path.write_bytes, [silent + b"1"])
    late_beat.start()
    with pytest.raises(lock.Busy):
        own.acquire()
    late_beat.join()


@pytest.fixture
def windows(monkeypatch):
    """No POSIX-only calls, and no open file is renamed, replaced or deleted."""

    def unless_open(call):
        def guarded(*paths, **options):
            held = {each.path for each in psutil.Process().open_files()}
            if any(os.path.realpath(path) in held for path in paths):
                raise PermissionError(errno.EACCES, "The file is being used by another process")
            return call(*paths, **options)

        return guarded

    for name in ("pwrite", "pread", "pwritev", "preadv", "fdatasync", "posix_fallocate", "lockf", "getuid"):
        monkeypatch.delattr(os, name, raising=False)
    for name in ("replace", "rename", "unlink", "remove"):
        monkeypatch.setattr(os, name, unless_open(getattr(os, name)))


def test_every_kind_of_write_keeps_to_the_rules_of_windows(request):
    recipe = small("wolff", 4000)
    nelsa.run(recipe, "whole.h5").sample(10)
    request.getfixturevalue("windows")
    nelsa.run(small("wolff", 10), "run.h5")
    stop(nelsa.run, recipe, "run.h5", overwrite=True)
    run = nelsa.run(recipe, "run.h5", overwrite=True, checkpoint=0).sample(10)
    assert_same_run("whole.h5", "run.h5")
    for _ in range(2):
        nelsa.export(run.sample(10, out="more.h5", overwrite=True), "more.npz", overwrite=True)
    assert listing() == ["more.h5", "more.npz", "run.h5", "whole.h5"]


@pytest.mark.usefixtures("windows")
def test_a_writer_on_windows_waits_for_a_reader():
    run = nelsa.run(small("wolff", 10), "run.h5")
    reader = threading.Timer(0.5, run.path.open("rb").close)
    reader.start()
    assert run.sample(10).n == 20
    reader.join()


@pytest.mark.parametrize("refresh", ["by listing", "in time", "never"])
def test_another_rank_finds_the_run_though_nfs_remembers_its_absence(monkeypatch, refresh):
    """The second rank is played after the first, with the answers that the first one gave."""
    answers, recipe, stat, scandir = [], small("wolff", 100), os.stat, os.scandir
    monkeypatch.setattr(ProcessGroup, "on_leader", lambda _, work: answers.append(work()) or answers[-1])
    nelsa.run(recipe, "run.h5")
    stale = [3 if refresh == "in time" else 10**9]

    def remembering(path, **options):
        if str(path).endswith("run.h5") and stale[0] > 0:
            stale[0] -= 1
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        return stat(path, **options)

    def listed(path):
        stale[0] *= refresh != "by listing"
        return scandir(path)

    monkeypatch.setattr(ProcessGroup, "on_leader", lambda *_: answers.pop(0))
    monkeypatch.setattr(ProcessGroup, "is_leader", False)
    monkeypatch.setattr(os, "stat", remembering)
    monkeypatch.setattr(os, "scandir", listed)
    if refresh == "never":
        monkeypatch.setattr(staging, "SECONDS_TO_APPEAR", 0)
        with pytest.raises(nelsa.RunError, match="that all machines share"):
            nelsa.run(recipe, "run.h5")
    else:
        assert nelsa.run(recipe, "run.h5").n == 100
