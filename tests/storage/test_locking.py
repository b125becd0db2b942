"""Folders on a mount where `flock` doesn't work."""

import errno
import subprocess
import sys

import pytest

import s3t
from s3t.storage import locking
from s3t.storage.folders import lock_folder

HOLDER = """
import errno, fcntl, pathlib, sys
from s3t.storage import folders, locking
def flock(*_):
    raise OSError(errno.ENOLCK, "No locks available")
fcntl.flock = flock
locking.LEASE_SECONDS, locking.HEARTBEAT_SECONDS = 3.0, 0.1
with folders.lock_folder(pathlib.Path(sys.argv[1]), "run"):
    print("holding", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(params=[errno.ENOLCK, pytest.param(errno.EOPNOTSUPP, marks=pytest.mark.slow)])
def no_flock(request, monkeypatch):
    def flock(*_):
        raise OSError(request.param, "No locks here")

    monkeypatch.setattr("fcntl.flock", flock)
    monkeypatch.setattr(locking, "LEASE_SECONDS", 3.0)
    monkeypatch.setattr(locking, "HEARTBEAT_SECONDS", 0.1)


def test_two_writers_are_kept_apart_and_a_killed_one_lets_go(no_flock, train, tmp_path):
    command = [sys.executable, "-c", HOLDER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"holding\n"
        with pytest.raises(s3t.S3TError, match="Another job is writing"), lock_folder(tmp_path, "run"):
            pass
        holder.kill()
    assert (train(tmp_path, 1) / "adapter").is_dir()
    assert not list(tmp_path.glob("*.lease"))
