"""The process that does one piece. On SIGTERM it saves and ends, and so it does if its parent has gone."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from s3t import progress
from s3t.errors import Interrupted
from s3t.studies.pieces import Piece

STOPPED = (-signal.SIGTERM, 128 + signal.SIGTERM)


class Worker:
    """The parent's handle on one."""

    def __init__(self, piece: Piece, environment: Mapping[str, str] | None = None) -> None:
        with piece.file("log").open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(piece.file("json"))],
                stdin=subprocess.PIPE,  # which closes when this process ends, however it ends
                stdout=log,
                stderr=log,
                env={**os.environ, "HF_HUB_OFFLINE": "1", **(environment or {})},  # the study has fetched what it needs
                process_group=0,  # so that Ctrl-C reaches the parent alone, which passes it on once
            )

    def done(self) -> bool:
        """Whether the process has ended."""
        return self.process.poll() is not None

    def wait(self) -> None:
        """By polling, since a signal's handler may wait too, and `Popen.wait` holds a lock."""
        while not self.done():
            time.sleep(0.2)

    def cancel(self) -> None:
        """Ask it to save and end."""
        self.process.terminate()

    def kill(self) -> None:
        """Without saving."""
        self.process.kill()
        self.process.wait()


class SlurmTask:
    """What submitit calls in a job. The piece runs in a worker, which can finish its step while this one waits."""

    def __init__(self, spec: Path) -> None:
        self.spec = spec
        self.worker: Worker | None = None

    def __call__(self) -> None:
        self.worker = Worker(piece := Piece.load(self.spec))
        self.worker.wait()
        if self.worker.process.returncode in STOPPED and _job_is_running():
            signal.raise_signal(signal.SIGUSR2)  # in a pre-emption's grace time. submitit requeues the job on this.
        if self.worker.process.returncode:
            sys.exit(f"{piece.name} did not finish. Its log is {piece.file('log')}")

    def checkpoint(self) -> Any:
        """submitit calls this before the time limit, and then requeues the job."""
        from submitit.helpers import DelayedSubmission

        if self.worker:
            self.worker.cancel()
            self.worker.wait()
        return DelayedSubmission(SlurmTask(self.spec))


def _job_is_running() -> bool:
    """False once Slurm has cancelled or requeued it."""
    job = os.environ.get("SLURM_JOB_ID")
    return bool(job) and subprocess.getoutput(f"squeue --noheader --format=%T --jobs={int(job or 0)}") == "RUNNING"


def _stop_when_orphaned() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main(spec: str) -> int:
    """The exit status. A failure's message is already in the log."""
    # Slurm's warning goes to every process, and is the parent's to act on.
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    threading.Thread(target=_stop_when_orphaned, daemon=True).start()
    progress.show_with_messages()
    try:
        Piece.load(Path(spec)).perform()
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 128 + signal.SIGTERM
    except Exception:
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
