"""One writer at a time, on any file system.

Every holder takes a lease: a file that it keeps touching, and that another may take over once it lies still. `flock`
alone would not do, since it may fail on one node of a shared disk, or hold only within each. Where it works it is taken
too. It keeps a suspended holder's place, and tells at once that a holder on this machine has died.

A holder may lose its lease while it is suspended, so each write is preceded by `check_lease`.
"""

import errno
import os
import platform
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, LeaseCompromise, SoftFileLease

from s3t.messages import S3TError, log

NO_FLOCK = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS)  # as some NFS and Lustre mounts answer
LEASE_SECONDS = 30.0
HEARTBEAT_SECONDS = 1.0
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")  # the containers of a machine share it, unlike their host names
LOST = "Lost the lock on {}: another job took it over, or it was deleted. Stopping. The same command resumes."


class Claim(NamedTuple):
    """The right to write in the folder of a lease, for as long as the lease has this token."""

    lease: Path
    token: str

    def covers(self, path: Path) -> bool:
        folder = self.lease.parent
        return path.absolute().is_relative_to(folder) or path.resolve().is_relative_to(folder.resolve())


_claims: list[Claim] = []


@contextmanager
def locked(path: Path, wait_seconds: float) -> Iterator[None]:
    """Hold the lock `path`. It raises `filelock.Timeout` if a living process still has it after the wait."""
    lease = SoftFileLease(
        f"{path}.lease",
        lease_duration=LEASE_SECONDS,
        heartbeat_interval=HEARTBEAT_SECONDS,
        on_compromise=_die_if_taken_over,
        thread_local=False,
    )
    flock_note = Path(f"{path}.flock")  # it says on which machine the lease's holder has `flock` too
    machine = _read(BOOT_ID) or platform.node()
    with ExitStack() as stack:
        has_flock = _try_flock(stack, path, wait_seconds)
        if has_flock and (owner := lease.owner) and _read(flock_note) == f"{owner.token} {machine}":
            lease.force_break()  # its holder has died, or it would still have the `flock`
        _acquire_lease(lease, wait_seconds)
        stack.callback(lease.release)
        if has_flock:
            stack.callback(flock_note.unlink, missing_ok=True)
            flock_note.write_text(f"{lease.token} {machine}", encoding="utf-8")
        stack.enter_context(writing_under(Claim(Path(lease.lock_file).absolute(), str(lease.token))))
        yield


@contextmanager
def writing_under(claim: Claim) -> Iterator[None]:
    """Have `check_lease` look at this claim, which may be that of another process of the same job."""
    _claims.append(claim)
    try:
        yield
    finally:
        _claims.remove(claim)


def claim_on(folder: Path) -> Claim | None:
    """This process's claim on this very folder, if it has one."""
    return next((claim for claim in tuple(_claims) if claim.lease.parent.resolve() == folder.resolve()), None)


def check_lease(path: Path) -> None:
    """Refuse to change `path` if it is in a folder whose lease this process has lost."""
    for claim in tuple(_claims):
        is_lost = claim.covers(path) and claim.token not in _read(claim.lease)
        if is_lost and claim in _claims:  # another thread may have released it meanwhile
            raise S3TError(LOST.format(claim.lease.parent))


def _try_flock(stack: ExitStack, path: Path, wait_seconds: float) -> bool:
    try:
        stack.enter_context(FileLock(path, timeout=wait_seconds, fallback_to_soft=False, thread_local=False))
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
        return False
    return True


def _acquire_lease(lease: SoftFileLease, wait_seconds: float) -> None:
    """Even a caller that won't wait for a living holder waits for a dead one's lease to run out."""
    first_heartbeat = _last_heartbeat(lease)
    runs_out_at = time.monotonic() + LEASE_SECONDS

    def is_refused() -> bool:
        holder_lives = _last_heartbeat(lease) not in (None, first_heartbeat)
        if not holder_lives and time.monotonic() > runs_out_at and not lease.owner:
            lease.force_break()  # a crash may leave the file empty, and filelock never takes that over
        return holder_lives and not wait_seconds

    lease.acquire(timeout=max(wait_seconds, 1.5 * LEASE_SECONDS), cancel_check=is_refused)


def _last_heartbeat(lease: SoftFileLease) -> int | None:
    with suppress(FileNotFoundError):
        return Path(lease.lock_file).stat().st_mtime_ns
    return None


def _read(path: Path) -> str:
    with suppress(FileNotFoundError):
        return path.read_text("utf-8", errors="replace")
    return ""


def _die_if_taken_over(compromise: LeaseCompromise) -> None:
    """Stop at once and without saving, since libraries such as Triton and TensorBoard write without `check_lease`."""
    if compromise.reason == "owner-changed":
        log.error(LOST.format(Path(compromise.lock_file).parent))
        os._exit(1)
