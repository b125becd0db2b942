"""A study's pieces as Slurm jobs, through submitit. A job is known by its name, so the queue is the only record."""

import getpass
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from s3t import log
from s3t.errors import Interrupted, S3TError, first_line
from s3t.signals import deferred_signals
from s3t.storage.files import Json, digest
from s3t.studies.pieces import JOBS, Piece
from s3t.studies.scheduling import Slot, announce
from s3t.studies.worker import SlurmTask

USUAL_MINUTES, MAX_TIMEOUTS, MAX_POLL_SECONDS = 240, 20, 15
OTHER_NAMES = {"timeout_min": "time"}
OURS = ("job_name", "dependency", "output", "error", "signal", "nodes", "ntasks", "ntasks_per_node", "array")


class Slurm:
    """`options` are sbatch's long options, submitit's `setup` and `signal_delay_s`, and `cluster=local`."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        if find_spec("submitit") is None:
            raise S3TError("--slurm needs submitit. Install the `slurm` extra, or `pip install submitit`.")
        named = {key.lstrip("-").replace("-", "_").removeprefix("slurm_"): str(value) for key, value in options.items()}
        self.options = {OTHER_NAMES.get(key, key): value for key, value in named.items()}
        self.is_local = self.options.get("cluster") == "local"
        if self.options.get("cluster") in ("local", "slurm"):
            del self.options["cluster"]
        if "mem_gb" in self.options:
            self.options["mem"] = self.options.pop("mem_gb") + "G"
        if taken := [key for key in self.options if key in OURS]:
            raise S3TError(f"s3t sets the Slurm option '{taken[0]}' itself. Leave it out.")
        self.minutes = _minutes(self.options.pop("time", str(USUAL_MINUTES)))
        delay = self.options.pop("signal_delay_s", str(min(120, 20 * self.minutes)))
        if not delay.isdecimal():
            raise S3TError(f"signal_delay_s must be a whole number of seconds, not '{delay}'.")
        self.signal_delay = int(delay)

    def check(self) -> None:
        """That there is a Slurm to submit to."""
        if not self.is_local and not shutil.which("sbatch"):
            raise S3TError("There is no `sbatch` here. Run this on a login node, or use --workers on this machine.")

    @property
    def has_gpus(self) -> bool:
        """Whether the partition has any. Away from the cluster, it is taken to."""
        if self.is_local or not shutil.which("sinfo"):
            return not self.is_local
        partition = [f"--partition={self.options['partition']}"] if "partition" in self.options else []
        return "gpu" in _ask("sinfo", "--noheader", "--format=%G", *partition)

    def local_slot(self, study: Path) -> Slot:
        """submitit's local executor, for trying the jobs out where there is no Slurm."""
        from submitit import LocalExecutor

        executor = LocalExecutor(study / JOBS / "slurm", max_num_timeout=MAX_TIMEOUTS)
        executor.update_parameters(timeout_min=self.minutes, signal_delay_s=self.signal_delay, stderr_to_stdout=True)
        return lambda piece: executor.submit(SlurmTask(piece.file("json")))

    def submit(self, pieces: Sequence[Piece], *, wants_gpu: bool) -> None:
        """Those that aren't in the queue. One that is there is kept, unless it waits for a job that has gone."""
        queue, wants_gpu = _queue(), wants_gpu and self.has_gpus
        jobs: dict[str, str] = {}
        new: set[str] = set()
        for piece in pieces:
            job, is_outdated = queue.get(_job_name(piece)), not new.isdisjoint(piece.needs)
            if job and not is_outdated:
                jobs[piece.name] = job
            elif is_outdated or piece.kind == "table" or not piece.is_done:  # it may have ended a moment ago
                if job:
                    _ask("scancel", job)
                piece.prepare()
                after = [jobs[name] for name in piece.needs if name in jobs]
                jobs[piece.name] = self._submit(
                    piece, after, wants_gpu=wants_gpu and piece.kind in ("run", "evaluation")
                )
                new.add(piece.name)
        log.info("Submitted %d jobs. %d were in the queue already.", len(new), len(jobs) - len(new))

    def _submit(self, piece: Piece, after: list[str], *, wants_gpu: bool) -> str:
        from submitit import SlurmExecutor

        options: Json = {"requeue": True, "kill_on_invalid_dep": "yes", **self.options}
        if wants_gpu and not any(key.startswith(("gpus", "gres")) for key in options):
            options["gres"] = "gpu:1"
        if after:  # the table is written even if something fails
            options["dependency"] = ":".join(["afterany" if piece.kind == "table" else "afterok", *after])
        setup = [options.pop("setup", "")]
        if "cpus_per_task" in options:  # in Slurm 22.05 and 23.02, srun doesn't inherit it from sbatch
            setup.append(f"export SRUN_CPUS_PER_TASK={shlex.quote(options['cpus_per_task'])}")
        executor = SlurmExecutor(Path(piece.study, JOBS, "slurm"), max_num_timeout=MAX_TIMEOUTS)
        executor.update_parameters(
            job_name=_job_name(piece),
            time=self.minutes,
            signal_delay_s=self.signal_delay,
            stderr_to_stdout=True,
            wckey=None,
            setup=setup,
            additional_parameters={key: value == "true" or value for key, value in options.items()},
        )
        try:
            return str(executor.submit(SlurmTask(piece.file("json"))).job_id)
        except Exception as error:
            raise S3TError(f"Slurm refused the job for {piece.name}: {first_line(error)}. Check --slurm.") from None

    def wait(self, pieces: Sequence[Piece], table: Piece) -> None:
        """Until none is in the queue. Ctrl-C cancels them; if this process dies in any other way, they go on."""
        left, pause = [*pieces, table], 0.5
        with deferred_signals() as signals:
            while left and not signals:
                next_look = time.monotonic() + (pause := min(MAX_POLL_SECONDS, 1.1 * pause))
                while time.monotonic() < next_look and not signals:
                    time.sleep(0.1)
                with suppress(S3TError):  # a busy controller doesn't always answer
                    queue = _queue()
                    for piece in [piece for piece in left if _job_name(piece) not in queue]:
                        left.remove(piece)
                        if piece is not table:
                            announce(piece, sum(each not in left for each in pieces), len(pieces))
        if signal.SIGINT in signals:
            queue = _queue()
            if jobs := [queue[name] for name in map(_job_name, reversed(left)) if name in queue]:
                _ask("scancel", *jobs)
            raise Interrupted(f"Cancelled {len(jobs)} jobs, which save first. The same command resumes.", signal.SIGINT)
        if signals:
            raise Interrupted("The jobs go on. The same command follows them again.", signals[0])


def _job_name(piece: Piece) -> str:
    return f"s3t-{piece.kind}-{digest(piece.folder.resolve())[:12]}"


def _queue() -> dict[str, str]:
    """The ids of this user's jobs that haven't ended, by their names."""
    lines = _ask("squeue", "--noheader", "--all", f"--user={getpass.getuser()}", "--format=%i %j").splitlines()
    return {name: job for job, _, name in (line.strip().partition(" ") for line in lines)}


def _ask(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise S3TError(f"`{command[0]}` failed: {done.stderr.strip()}. Try again once Slurm answers.")
    return done.stdout


def _minutes(text: str) -> int:
    """From any of sbatch's forms of a time limit."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?", text)) or not text.strip("0:-"):
        raise S3TError(f"Can't read the time limit '{text}'. Write minutes, or as in 4:00:00 or 2-00:00:00.")
    days, *parts = (int(part or 0) for part in match.groups())
    hours, minutes, seconds = parts if match[1] or match[4] else (0, *parts[:2])
    return (days * 24 + hours) * 60 + minutes + -(-seconds // 60)
