"""One writer at a time, whether `flock` works on every node, on some, or only within each."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

import s3t
from s3t.storage import cache, locking
from s3t.storage.files import append_line, remove, staged, staged_folder, write_text
from s3t.storage.folders import LOCK, lock_folder

LEASE_SECONDS = 1.5
HOLDER = """
import errno, fcntl, pathlib, sys
from s3t.storage import files, folders, locking
folder, flock, locking.LEASE_SECONDS = pathlib.Path(sys.argv[1]), sys.argv[2], float(sys.argv[3])
locking.HEARTBEAT_SECONDS = 0.05
def fail(*_):
    raise OSError(errno.ENOLCK, "No locks available")
if flock == "fails":
    fcntl.flock = fail
if flock == "local to another node":
    fcntl.flock, locking.BOOT_ID, locking.platform.node = lambda *_: None, folder / "none", lambda: "another node"
with folders.lock_folder(folder, "run"):
    print("holding", flush=True)
    input()
    files.append_line(folder / "journal", {"by": "the holder"})
    print("written", flush=True)
    input()
"""


@pytest.fixture(autouse=True)
def short_leases(monkeypatch):
    monkeypatch.setattr(locking, "LEASE_SECONDS", LEASE_SECONDS)
    monkeypatch.setattr(locking, "HEARTBEAT_SECONDS", 0.05)


def break_flock(monkeypatch, code=errno.ENOLCK):
    def flock(*_):
        raise OSError(code, "No locks here")

    monkeypatch.setattr(fcntl, "flock", flock)


@contextmanager
def holding(folder, flock):
    command = [sys.executable, "-c", HOLDER, folder, flock, str(locking.LEASE_SECONDS)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as holder:
        try:
            assert holder.stdout.readline() == "holding\n"
            yield holder
        finally:
            holder.kill()


def assert_refused(folder):
    with pytest.raises(s3t.S3TError, match="Another job is writing"), lock_folder(folder, "run"):
        pass


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*") if LOCK not in path.name}


@pytest.mark.parametrize("flock", ["works", "fails", "local to another node"])
def test_a_second_writer_is_refused_with_or_without_flock(flock, tmp_path, monkeypatch):
    with holding(tmp_path, flock):
        assert_refused(tmp_path)
        for code in locking.NO_FLOCK:
            break_flock(monkeypatch, code)
            assert_refused(tmp_path)


@pytest.mark.parametrize("flock", ["works", "fails"])
def test_a_killed_holder_on_this_machine_is_not_waited_for(flock, tmp_path, monkeypatch):
    monkeypatch.setattr(locking, "LEASE_SECONDS", 3600.0)
    with holding(tmp_path, flock) as holder:
        holder.kill()
        # Until it is reaped, its process id can't show that it is dead, just as a container's can't. Only `flock` can.
        os.waitid(os.P_PID, holder.pid, os.WEXITED | (os.WNOWAIT if flock == "works" else 0))
        monkeypatch.setattr("time.sleep", lambda _: pytest.fail("It waited."))
        with lock_folder(tmp_path, "run"):
            pass
    assert {path.name for path in tmp_path.iterdir()} == {".s3t.json", LOCK}


def test_an_empty_lease_that_a_crash_left_runs_out(tmp_path, monkeypatch):
    monkeypatch.setattr(locking, "LEASE_SECONDS", 0.6)
    (tmp_path / f"{LOCK}.lease").touch()
    with lock_folder(tmp_path, "run"):
        write_text(tmp_path / "file", "text")


def test_a_suspended_holder_keeps_its_folder_where_flock_works(tmp_path):
    with holding(tmp_path, "works") as holder:
        holder.send_signal(signal.SIGSTOP)
        assert_refused(tmp_path)
        holder.send_signal(signal.SIGCONT)
        assert "written" in holder.communicate("\n\n")[0]


def test_a_suspended_holder_writes_nothing_after_another_has_taken_over(tmp_path):
    with holding(tmp_path, "local to another node") as holder:
        holder.send_signal(signal.SIGSTOP)
        with lock_folder(tmp_path, "run"):
            print("\n", file=holder.stdin, flush=True)
            holder.send_signal(signal.SIGCONT)
            assert "Lost the lock" in holder.communicate()[1]
            write_text(tmp_path / "file", "The new holder still has its lease.")
    assert holder.returncode == 1 and not (tmp_path / "journal").exists()


def test_every_kind_of_write_is_refused_once_the_lease_is_lost(tmp_path):
    folder = tmp_path / "run"
    (tmp_path / "link").symlink_to(folder)
    with lock_folder(folder, "run"):
        write_text(folder / "kept/file", "text")
        before = contents(folder)
        with pytest.raises(s3t.S3TError, match="Lost the lock"), staged(folder / "kept/file") as draft:
            draft.write_text("begun while it still had the lease")
            (folder / f"{LOCK}.lease").unlink()  # as after another job has come and gone
        for write in (
            lambda: write_text(folder / "new/file", "text"),
            lambda: write_text(tmp_path / "link/file", "text"),
            lambda: append_line(folder / "journal", {}),
            lambda: remove(folder / "kept"),
            staged_folder(folder / "kept", last="file").__enter__,
        ):
            with pytest.raises(s3t.S3TError, match="Lost the lock"):
                write()
        write_text(tmp_path / "elsewhere", "text")
    assert contents(folder) == before


def test_another_process_of_the_job_stops_writing_too(tmp_path):
    with lock_folder(tmp_path, "evaluation"):
        claim = locking.claim_on(tmp_path)
    with locking.writing_under(claim), pytest.raises(s3t.S3TError, match="Lost the lock"):
        append_line(tmp_path / "shard", {})


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_a_folder_that_is_replaced_whole_keeps_its_lock(has_hard_links, tmp_path, monkeypatch):
    def link(*_, **__):
        raise PermissionError

    if not has_hard_links:
        monkeypatch.setattr(os, "link", link)
    folder = tmp_path / "soup"
    for text in ("old", "new"):
        with lock_folder(folder, "soup"):
            lease = (folder / f"{LOCK}.lease").stat()
            with staged_folder(folder, last="config") as draft:
                write_text(draft / "part/file", text)
            assert os.path.samestat(lease, (folder / f"{LOCK}.lease").stat())
    assert {path.name for path in folder.iterdir()} == {".s3t.json", LOCK, "part"}
    assert (folder / "part/file").read_text() == "new"


def test_clearing_the_cache_does_not_stop_a_job_that_compiles(cold_cache):
    script = """
import time
from s3t.storage import cache, locking
locking.HEARTBEAT_SECONDS = 0.01
cache.own_compiler_dir()
cache.Cache().clear()
time.sleep(0.2)
cache.Cache().put("key", {})
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert cache.Cache().usage().entries == 1
