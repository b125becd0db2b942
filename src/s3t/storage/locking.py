"""One writer at a time, on any file system."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, LeaseCompromise, SoftFileLease

from s3t import log

NO_FLOCK = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS)  # as some NFS and Lustre mounts answer
LEASE_SECONDS = 30.0
HEARTBEAT_SECONDS = 1.0


@contextmanager
def locked(path: Path, wait_seconds: float) -> Iterator[None]:
    """Hold the lock `path`. It raises `filelock.Timeout` if a living process still has it after the wait."""
    lock: BaseFileLock = FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(timeout=wait_seconds)
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
        lock = _acquire_lease(path.with_name(f"{path.name}.lease"), wait_seconds)
    try:
        yield
    finally:
        lock.release()


def _acquire_lease(path: Path, wait_seconds: float) -> SoftFileLease:
    """Lock without `flock`: the holder keeps touching a file. If it is killed, on any node, the lease runs out."""
    lease = SoftFileLease(path, lease_duration=LEASE_SECONDS, heartbeat_interval=HEARTBEAT_SECONDS, on_compromise=_die)
    first_heartbeat = _last_heartbeat(path)

    def is_refused() -> bool:
        holder_lives = _last_heartbeat(path) not in (None, first_heartbeat)
        return holder_lives and not wait_seconds

    lease.acquire(timeout=max(wait_seconds, 1.5 * LEASE_SECONDS), cancel_check=is_refused)
    return lease


def _last_heartbeat(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.stat().st_mtime_ns
    return None


def _die(compromise: LeaseCompromise) -> None:
    """Stop at once and without saving, since another job may be writing. Every command resumes after a kill."""
    log.error("Lost the lock %s (%s). Stopping. The same command resumes.", compromise.lock_file, compromise.reason)
    os._exit(1)
