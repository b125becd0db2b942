"""The commands that turn footage into timelines."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import s3t
from s3t.cli import common, early
from s3t.cli.common import columns_from, model_from, say, say_table, settings_from
from s3t.messages import S3TError, listing, printable

if TYPE_CHECKING:
    from s3t.tracking.segments import Timeline

PRINTED_SEGMENTS = 30


def track(
    videos: Annotated[list[Path], Argument(metavar="VIDEO...", help="Videos, folders or list files.")],
    out: Annotated[Path, Option(metavar="DIR", help="Later runs add to it, and reuse its work.")],
    model: Annotated[str | None, Option(metavar="M", help="A hub id or a folder. Without one, you teach.")] = None,
    state: Annotated[str | None, Option(metavar="QUESTION", help='About one frame: "Is the door open?"')] = None,
    options: Annotated[str | None, Option(metavar="A,B,C", help="Its answers, unless it is a count or yes/no.")] = None,
    states: Annotated[Path | None, Option(metavar="FILE", help="Several states, in YAML.")] = None,
    every: Annotated[str | None, Option(metavar="SECONDS", help="Between samples: 0.1, or more if long.")] = None,
    start: Annotated[str, Option(metavar="T", help="Seconds, or [H:]MM:SS.")] = "0",
    end: Annotated[str | None, Option(metavar="T")] = None,
    crop: Annotated[str | None, Option(metavar="X,Y,W,H", help="Look only here. In pixels from the top left.")] = None,
    ignore: Annotated[list[str] | None, Option(metavar="X,Y,W,H", help="Leave this out. May be repeated.")] = None,
    join: Annotated[bool, Option("--join", help="Take each camera's files for one recording.")] = False,
    example: Annotated[
        list[str] | None, Option(metavar="TIME=VALUE", help="A frame whose value you know. May be repeated.")
    ] = None,
    smoothing: Annotated[float, Option(help="More takes more evidence for a change. 0 is none.")] = 1,
    read_all: Annotated[bool, Option("--read-all", help="Have the model read every sample.")] = False,
    adapter: common.AdapterOption = None,
    endpoint: Annotated[str | None, Option(metavar="URL", help="Send frames to --model on this server.")] = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="For each request to --endpoint.")] = 120,
    fps: common.Fps = None,
    column: common.Column = None,
    assignments: common.Set = None,
    trust_remote_code: common.Trust = False,
) -> None:
    """Find a state's timeline in raw footage.

    Exits with 2 if a video is unusable, after finishing the others.
    """
    values = settings_from(assignments, trust_remote_code=trust_remote_code)
    if endpoint and values:
        raise S3TError(f"'{next(iter(values))}' is a setting of a local model. With --endpoint, the server sets those.")
    base = model if endpoint else model_from(model, adapter, values)
    early.check_what_to_track(state, states)
    early.check_videos_to_track(videos)
    found = s3t.track(
        videos,
        out,
        model=base,
        state=state,
        options=options,
        examples=example or (),
        states=states,
        adapter=adapter,
        every=every,
        start=start,
        end=end,
        crop=crop,
        smoothing=smoothing,
        read_all=read_all,
        fps=fps,
        join=join,
        ignore=ignore or (),
        endpoint=endpoint,
        timeout=timeout,
        columns=columns_from(column),
    )
    for timeline in found.timelines:
        _say_timeline(timeline, out)
    shortest = 2 * max(timeline.every for timeline in found.timelines)
    say(f"Events shorter than {shortest:g} s (twice --every) may be missed.", f"Check each one in {found.report}")
    if found.failed:
        causes = [f"{name}: {cause}" for name, cause in found.failed.items()]
        raise S3TError(printable(f"These videos can't be used. The others are done.{listing(causes, len(causes))}"))


def review(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder that `s3t track` wrote.")],
    port: Annotated[int, Option(metavar="N", help="By default, any free one.", show_default=False)] = 0,
) -> None:
    """Settle or correct timelines, by answering for a few frames on a local page."""
    s3t.review(folder, port=port)


def _say_timeline(timeline: "Timeline", out: Path) -> None:
    from s3t.tables.cells import clock_time
    from s3t.video.clocks import time_of_day

    sentence = timeline.sentence
    if not timeline.settled:
        sentence += f" To settle it, run: s3t review {shlex.quote(str(out))}"
    say(f"{timeline.video}: {timeline.state}", sentence, *timeline.notes, "")
    segments = []
    for segment in timeline.segments[:PRINTED_SEGMENTS]:
        if segment.reason == "unsettled":
            value = f"unknown (guess: {segment.guess})"
        else:
            value = f"unknown ({segment.reason})" if segment.reason else segment.value
        segments.append([clock_time(segment.start), clock_time(segment.end), value, segment.confidence or None])
        if timeline.began:
            segments[-1].append(time_of_day(timeline.began, segment.start))
    say_table(["From", "To", "Value", "Confidence", *(["Time of day"] if timeline.began else [])], segments)
    if len(timeline.segments) > PRINTED_SEGMENTS:
        say(f"... and {len(timeline.segments) - PRINTED_SEGMENTS} more in segments.csv")
    if timeline.values:
        values = [
            [value, seen.visits, clock_time(seen.seconds), clock_time(seen.first), clock_time(seen.last)]
            for value, seen in timeline.values.items()
        ]
        say("")
        say_table(["Value", "Visits", "Time in it", "First seen", "Last seen"], values)
    say("")
