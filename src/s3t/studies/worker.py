"""The process that does one job. On SIGTERM it saves and ends, and so it does if its parent has gone."""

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
from s3t.messages import Interrupted
from s3t.studies.jobs import StudyJob

STOPPED = (-signal.SIGTERM, 128 + signal.SIGTERM)  # exit statuses: killed by the signal, or ended after saving


class Worker:
    """The parent's handle on a worker process."""

    def __init__(self, job: StudyJob, environment: Mapping[str, str] | None = None) -> None:
        with job.file("log").open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(job.file("json"))],
                stdin=subprocess.PIPE,  # which closes when this process ends, however it ends
                stdout=log,
                stderr=log,
                env={**os.environ, "HF_HUB_OFFLINE": "1", **(environment or {})},  # the study has fetched what it needs
                process_group=0,  # so that Ctrl-C reaches the parent alone, which passes it on once
            )

    def done(self) -> bool:
        return self.process.poll() is not None

    def wait(self) -> None:
        """Poll until the process ends. `Popen.wait` would hold a lock that a signal's handler may need too."""
        while not self.done():
            time.sleep(0.2)

    def cancel(self) -> None:
        """Ask the worker to save and end."""
        self.process.terminate()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class SlurmTask:
    """What submitit pickles and calls. The job runs in a worker, which can finish its step while this one waits."""

    def __init__(self, spec: Path) -> None:
        self.spec = spec
        self.worker: Worker | None = None

    def __call__(self) -> None:
        job = StudyJob.load(self.spec)
        self.worker = Worker(job)
        self.worker.wait()
        if self.worker.process.returncode in STOPPED and _slurm_job_is_running():
            signal.raise_signal(signal.SIGUSR2)  # in a pre-emption's grace time. submitit requeues the job on this.
        if self.worker.process.returncode:
            sys.exit(f"{job.name} did not finish. Its log is {job.file('log')}")

    def checkpoint(self) -> Any:
        """submitit calls this before the time limit, and then requeues the job."""
        from submitit.helpers import DelayedSubmission

        if self.worker:
            self.worker.cancel()
            self.worker.wait()
        return DelayedSubmission(SlurmTask(self.spec))


def _slurm_job_is_running() -> bool:
    """Whether this process is in a job that Slurm has neither cancelled nor requeued."""
    job_id = os.environ.get("SLURM_JOB_ID")
    if not job_id:
        return False
    return subprocess.getoutput(f"squeue --noheader --format=%T --jobs={int(job_id)}") == "RUNNING"


def _stop_when_orphaned() -> None:
    os.read(sys.stdin.fileno(), 1)  # the parent never writes, so this returns when its end of the pipe closes
    os.kill(os.getpid(), signal.SIGTERM)


def main(spec: str) -> int:
    """Do the job in this spec, and return the exit status. A failure's message is already in the log."""
    # Slurm's warning goes to every process, and is the parent's to act on.
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    threading.Thread(target=_stop_when_orphaned, daemon=True).start()
    progress.show_with_messages()
    try:
        StudyJob.load(Path(spec)).perform()
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 128 + signal.SIGTERM
    except Exception:
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
