"""Commands that look at what a model sees and says."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import s3t
from s3t.cli import common
from s3t.cli.common import required_model_from, say, say_json, say_table, settings_from
from s3t.messages import log

if TYPE_CHECKING:
    from s3t.settings import ModelSettings
    from s3t.video import PoolSettings


def ask(
    video: Annotated[Path, Argument(metavar="VIDEO", help="This is a video file or a folder of frames.")],
    question: Annotated[str, Argument(metavar="QUESTION", help="Put the question in quotes.")],
    model: common.ModelOrBase = None,
    adapter: common.AdapterName = None,
    frames: common.Frames = None,
    prefixes: Annotated[int | None, Option(help="Ask on this many growing prefixes, and plot the answers.")] = None,
    out: Annotated[Path, Option(metavar="PNG", help="Save the plot of --prefixes here.")] = Path("prefixes.png"),
    max_new_tokens: Annotated[int, Option(help="Limit the reply to this many tokens.")] = 512,
    fps: common.Fps = None,
    assignments: common.Set = None,
    trust_remote_code: common.Trust = False,
) -> None:
    """Ask a model one question about a video."""
    base = required_model_from(model, adapter, settings_from(assignments, trust_remote_code=trust_remote_code))
    common.check_paths(video)
    replies = s3t.ask(
        video,
        question,
        model=base,
        adapter=adapter,
        frames=frames,
        prefixes=prefixes,
        plot=out if prefixes else None,
        max_new_tokens=max_new_tokens,
        fps=fps,
    )
    if not prefixes:
        if replies[0].replied_by == "base":
            log.info("The question isn't about the adapter's states, so the base model answers.")
        say(replies[0].adapter if adapter else replies[0].base)
        return
    if adapter:
        say_table(["Seconds", "Base", "Adapter"], ([reply.seconds, reply.base, reply.answer] for reply in replies))
    else:
        say_table(["Seconds", "Base"], ([reply.seconds, reply.answer] for reply in replies))
    say(f"Plot: {out}")


def _split_settings(model: str, values: dict[str, Any]) -> tuple["ModelSettings", "PoolSettings", dict[str, Any]]:
    """Split the settings into the model's, the pool's and the rest, which are the method's."""
    from s3t.settings import ModelSettings
    from s3t.video import PoolSettings

    rest = dict(values)
    of_model = {key: rest.pop(key) for key in ModelSettings.model_fields if key in rest}
    of_pool = {key: rest.pop(key) for key in PoolSettings.model_fields if key in rest}
    return ModelSettings.build(of_model, {"model": model}), PoolSettings.build(of_pool), rest


def diagnose(
    model: common.ModelName,
    clips: common.Clips,
    limit: Annotated[int, Option(help="Measure this many clips.")] = 20,
    benchmark: Annotated[str, Option(help="Measure the teacher's headroom on this benchmark.")] = "stategen",
    data: Annotated[Path | None, Option(help="Read its questions here, and not from the StateGen clips.")] = None,
    subject: common.Subject = None,
    column: common.Column = None,
    as_json: common.AsJson = False,
    assignments: common.Set = None,
    trust_remote_code: common.Trust = False,
) -> None:
    """Compare a base model's answers on sparse and dense frames.

    These are the diagnostics of the paper's Appendices B and L. The paper found that none of them predicts a gain.
    """
    from s3t.benchmarks import find_benchmark

    settings = settings_from(assignments, column, subject=subject, trust_remote_code=trust_remote_code)
    base, pool, method = _split_settings(model, settings)
    find_benchmark(benchmark)
    common.check_paths(clips, data)
    found = s3t.diagnose(base, clips, limit=limit, benchmark=benchmark, data=data, settings=method, pool=pool)
    if as_json:
        say_json(asdict(found))
        return
    header = [f"Percent, on {found.clips} clips", *(f"{view} ({count})" for view, count in found.frames.items())]
    say_table(header, ([name, *views.values()] for name, views in found.percent.items()))
    say("", f"Teacher-student divergence: {found.divergence:.4f} bits")
    say(f"Answer-change rate on the probe: {found.probe_answers_changed:.0f}%")
    if headroom := found.headroom:
        say(f"Answer-change rate on the benchmark: {found.benchmark_answers_changed:.0f}%")
        say(f"Headroom: {headroom}, {headroom.verdict}")
        say(f"No-video baseline: {found.no_video_baseline:.2f}")
    else:
        say("Accuracy and headroom need answers: pass StateGen clips, or --benchmark and --data.")
    say(*(f"First {view} reply: {found.replies[0][view]}" for view in found.frames), "", found.caveat)


def events(
    model: common.ModelName,
    clips: common.Clips,
    out: common.Out,
    limit: Annotated[int | None, Option(min=1, help="Use only this many clips, from the first on.")] = None,
    subject: common.Subject = None,
    column: common.Column = None,
    assignments: common.Set = None,
    trust_remote_code: common.Trust = False,
) -> None:
    """Plot the state changes that the paper's event detector finds."""
    settings = settings_from(assignments, column, subject=subject, trust_remote_code=trust_remote_code)
    base, pool, method = _split_settings(model, settings)
    common.check_paths(clips)
    found = s3t.find_events(base, clips, out, limit=limit, settings=method, pool=pool)
    changes = ([clip, " ".join(f"{time:.1f}" for time in times)] for clip, times in found["changes"].items())
    say_table(["Clip", "Changes, in seconds"], changes)
    if "detectors" in found:
        say("", f"{found['during_events']} of {found['candidates']} candidate times fall in a true event.")
        header = ["Detector", "AUROC", "Best F1", "Time-matched AUROC", "Shuffled labels", "±"]
        say_table(header, ([name, *rating.values()] for name, rating in found["detectors"].items()))
    say(f"Timelines: {out / 'timelines'}")
