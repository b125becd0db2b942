"""Running a study's jobs on Slurm, through submitit. A job is known by its name, so the queue is the only record."""

import getpass
import math
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from s3t.backbones.gpus import Card, card_named
from s3t.messages import Interrupted, S3TError, first_line, log
from s3t.signals import deferred_signals
from s3t.storage.files import Json
from s3t.storage.hashes import digest
from s3t.studies.jobs import JOBS, StudyJob
from s3t.studies.scheduling import POLL_SECONDS, Slot, announce_end
from s3t.studies.worker import SlurmTask

DEFAULT_MINUTES = 240
MAX_TIMEOUTS = 20  # how often submitit requeues a job that reaches its time limit
MAX_SECONDS_BETWEEN_SQUEUES = 15
LAYOUT_OPTIONS = ("nodes", "ntasks", "ntasks_per_node", "array")  # every job is one task
RESERVED_OPTIONS = ("job_name", "dependency", "output", "error", "signal", *LAYOUT_OPTIONS)


class Slurm:
    """A cluster. Its `options` are sbatch's long ones, submitit's `setup` and `signal_delay_s`, and `cluster=local`."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        if find_spec("submitit") is None:
            raise S3TError("--slurm needs submitit. Install the `slurm` extra, or `pip install submitit`.")
        self.options = {_option_name(key): str(value) for key, value in options.items()}
        self.is_local = self.options.get("cluster") == "local"
        if self.options.get("cluster") in ("local", "slurm"):  # these two are submitit's, and any other is sbatch's
            del self.options["cluster"]
        if "mem_gb" in self.options:
            self.options["mem"] = self.options.pop("mem_gb") + "G"
        for key in self.options:
            if key in RESERVED_OPTIONS:
                raise S3TError(f"s3t sets the Slurm option '{key}' itself. Leave it out.")

        self.minutes = _parse_minutes(self.options.pop("time", str(DEFAULT_MINUTES)))
        # Slurm warns a job this long before its limit, so that it can save: two minutes, or a third of a short job.
        default_delay = min(120, 60 * self.minutes // 3)
        delay = self.options.pop("signal_delay_s", str(default_delay))
        if not delay.isdecimal():
            raise S3TError(f"signal_delay_s must be a whole number of seconds, not '{delay}'.")
        self.signal_delay = int(delay)

    def check(self) -> None:
        """Raise if there is no Slurm to submit to."""
        if not self.is_local and not shutil.which("sbatch"):
            raise S3TError("There is no `sbatch` here. Run this on a login node, or use --workers on this machine.")

    @property
    def card(self) -> Card | None:
        """The card that the options name, or else that the partition has, or else an H100. None if it has no GPUs.

        Away from the cluster, a dry run assumes that it has GPUs.
        """
        if self.is_local:
            return None
        resources = "gpu"
        if shutil.which("sinfo"):
            partition = [f"--partition={self.options['partition']}"] if "partition" in self.options else []
            resources = _run_command("sinfo", "--noheader", "--format=%G", *partition)
        if "gpu" not in resources:
            return None
        return card_named(" ".join(self.options.values())) or card_named(resources) or card_named("H100")

    def local_slot(self, study: Path) -> Slot:
        """submitit's local executor, for trying the jobs out where there is no Slurm."""
        from submitit import LocalExecutor

        executor = LocalExecutor(study / JOBS / "slurm", max_num_timeout=MAX_TIMEOUTS)
        executor.update_parameters(timeout_min=self.minutes, signal_delay_s=self.signal_delay, stderr_to_stdout=True)
        return lambda job: executor.submit(SlurmTask(job.file("json")))

    def submit(self, jobs: Sequence[StudyJob], *, wants_gpu: bool) -> None:
        """Submit the jobs that aren't in the queue. One that is there stays, unless it waits for one that has gone."""
        queue = _queue()
        use_gpus = wants_gpu and self.card is not None
        slurm_ids: dict[str, str] = {}  # by the job's name
        submitted: set[str] = set()
        for job in jobs:
            queued_id = queue.get(_slurm_name(job))
            needs_a_new_job = not submitted.isdisjoint(job.needs)
            if not needs_a_new_job:
                if queued_id:
                    slurm_ids[job.name] = queued_id
                    continue
                if job.kind != "table" and job.is_done:  # it ended a moment ago
                    continue

            if queued_id:
                _run_command("scancel", queued_id)
            job.prepare()
            dependencies = [slurm_ids[name] for name in job.needs if name in slurm_ids]
            slurm_ids[job.name] = self._submit(job, dependencies, wants_gpu=use_gpus and job.uses_model)
            submitted.add(job.name)
        log.info("Submitted %d jobs. %d were in the queue already.", len(submitted), len(slurm_ids) - len(submitted))

    def _submit(self, job: StudyJob, dependencies: list[str], *, wants_gpu: bool) -> str:
        from submitit import SlurmExecutor

        options: Json = {"requeue": True, "kill_on_invalid_dep": "yes", **self.options}
        if wants_gpu and not any(key.startswith(("gpus", "gres")) for key in options):
            options["gres"] = "gpu:1"
        if dependencies:
            condition = "afterany" if job.kind == "table" else "afterok"  # the table is written even after a failure
            options["dependency"] = ":".join([condition, *dependencies])
        setup = [options.pop("setup", "")]
        if "cpus_per_task" in options:  # in Slurm 22.05 and 23.02, srun doesn't inherit it from sbatch
            setup.append(f"export SRUN_CPUS_PER_TASK={shlex.quote(options['cpus_per_task'])}")
        executor = SlurmExecutor(Path(job.study, JOBS, "slurm"), max_num_timeout=MAX_TIMEOUTS)
        executor.update_parameters(
            job_name=_slurm_name(job),
            time=self.minutes,
            signal_delay_s=self.signal_delay,
            stderr_to_stdout=True,
            wckey=None,
            setup=setup,
            # submitit writes True as a flag without a value.
            additional_parameters={key: True if value == "true" else value for key, value in options.items()},
        )
        try:
            return str(executor.submit(SlurmTask(job.file("json"))).job_id)
        except Exception as error:
            raise S3TError(f"Slurm refused the job for {job.name}: {first_line(error)}. Check --slurm.") from None

    def wait(self, jobs: Sequence[StudyJob], table_job: StudyJob) -> None:
        """Wait until none of the jobs is in the queue. Ctrl-C cancels them, and no other signal does."""
        left = [*jobs, table_job]
        ended = 0
        pause = 0.5
        with deferred_signals() as signals:
            while left and not signals:
                pause = min(MAX_SECONDS_BETWEEN_SQUEUES, 1.1 * pause)
                next_look = time.monotonic() + pause
                while time.monotonic() < next_look and not signals:
                    time.sleep(POLL_SECONDS)
                try:
                    queue = _queue()
                except S3TError:  # a busy controller doesn't always answer
                    continue
                for job in list(left):
                    if _slurm_name(job) in queue:
                        continue
                    left.remove(job)
                    if job is not table_job:
                        ended += 1
                        announce_end(job, ended, len(jobs))

        if signal.SIGINT in signals:
            queue = _queue()
            # Dependants go first, so that none starts when the job before it is cancelled.
            slurm_ids = [queue[name] for name in map(_slurm_name, reversed(left)) if name in queue]
            if slurm_ids:
                _run_command("scancel", *slurm_ids)
            message = f"Cancelled {len(slurm_ids)} jobs, which save first. The same command resumes."
            raise Interrupted(message, signal.SIGINT)
        if signals:
            raise Interrupted("The Slurm jobs keep running. The same command follows them again.", signals[0])


def _option_name(key: str) -> str:
    """One spelling for sbatch's `--cpus-per-task` and submitit's `slurm_cpus_per_task`."""
    name = key.lstrip("-").replace("-", "_").removeprefix("slurm_")
    return "time" if name == "timeout_min" else name


def _slurm_name(job: StudyJob) -> str:
    return f"s3t-{job.kind}-{digest(job.folder.resolve())[:12]}"


def _queue() -> dict[str, str]:
    """The ids of this user's Slurm jobs that haven't ended, by their names."""
    output = _run_command("squeue", "--noheader", "--all", f"--user={getpass.getuser()}", "--format=%i %j")
    queue = {}
    for line in output.splitlines():
        slurm_id, _, name = line.strip().partition(" ")
        queue[name] = slurm_id
    return queue


def _run_command(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise S3TError(f"`{command[0]}` failed: {done.stderr.strip()}. Try again once Slurm answers.")
    return done.stdout


def _parse_minutes(text: str) -> int:
    """Read any of sbatch's forms of a time limit: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?", text)
    is_zero = not text.strip("0:-")
    if not match or is_zero:
        raise S3TError(f"Can't read the time limit '{text}'. Write minutes, or as in 4:00:00 or 2-00:00:00.")
    days, *clock = (int(part or 0) for part in match.groups())
    starts_with_hours = match[1] or match[4]
    if not starts_with_hours:
        clock = [0, *clock[:2]]
    hours, minutes, seconds = clock
    return (days * 24 + hours) * 60 + minutes + math.ceil(seconds / 60)
