"""The commands that turn footage into timelines."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import s3t
from s3t.cli import common
from s3t.cli.common import columns_from, model_from, say, say_table, settings_from
from s3t.messages import S3TError, listing, printable

if TYPE_CHECKING:
    from s3t.tracking.segments import Timeline

PRINTED_SEGMENTS = 30


def track(
    videos: Annotated[list[Path], Argument(metavar="VIDEO...", help="Each is a video, a folder or a list file.")],
    out: Annotated[Path, Option(metavar="DIR", help="Write the timelines here. Later commands add to this folder.")],
    model: Annotated[str | None, Option(metavar="M", help="Read frames with this Hugging Face id or folder.")] = None,
    state: Annotated[str | None, Option(metavar="QUESTION", help="Track the answer to this question.")] = None,
    options: Annotated[str | None, Option(metavar="A,B,C", help="List the question's possible answers.")] = None,
    states: Annotated[Path | None, Option(metavar="FILE", help="Track all the states in this YAML file.")] = None,
    every: Annotated[str | None, Option(metavar="SECONDS", help="Sample a frame at this interval.")] = None,
    start: Annotated[str, Option(metavar="T", help="Start at this time, in seconds or as [H:]MM:SS.")] = "0",
    end: Annotated[str | None, Option(metavar="T", help="Stop at this time.")] = None,
    crop: Annotated[str | None, Option(metavar="X,Y,W,H", help="Look only at this region of the frame.")] = None,
    ignore: Annotated[list[str] | None, Option(metavar="X,Y,W,H", help="Ignore this region of the frame.")] = None,
    join: Annotated[bool, Option("--join", help="Treat each camera's files as one recording.")] = False,
    example: Annotated[list[str] | None, Option(metavar="TIME=VALUE", help="Label the frame at this time.")] = None,
    smoothing: Annotated[float, Option(help="Raise this to drop longer events. 0 turns smoothing off.")] = 1,
    read_all: Annotated[bool, Option("--read-all", help="Have the model read every sampled frame.")] = False,
    adapter: common.AdapterName = None,
    endpoint: Annotated[str | None, Option(metavar="URL", help="Send frames to --model on this server.")] = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="Wait this long for each reply from --endpoint.")] = 120,
    fps: common.Fps = None,
    column: common.Column = None,
    assignments: common.Set = None,
    trust_remote_code: common.Trust = False,
) -> None:
    """Find the timeline of a state in videos, without training.

    A state is a question about one frame, such as "Is the door open?". Counts and yes/no questions need no --options.
    Without --model, you label a few frames yourself, with --example or `s3t review`.

    Frames are sampled every 0.1 seconds, or less often in long videos. Regions are in pixels from the top left. You
    can repeat --ignore and --example. If a video is unusable, the command finishes the others and exits with 2.
    """
    values = settings_from(assignments, trust_remote_code=trust_remote_code)
    if endpoint and values:
        raise S3TError(f"'{next(iter(values))}' is a setting of a local model. With --endpoint, the server sets those.")
    base = model if endpoint else model_from(model, adapter, values)
    if (state is None) == (states is None):
        from s3t.tracking.inputs import choose_states

        choose_states(state, None, (), states)  # which asks for one of the two
    common.check_paths(states)
    if not any(video.exists() for video in videos):  # else the missing ones are listed once the others are done
        common.check_paths(*videos)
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
    say(f"Events shorter than {shortest:g} s (twice --every) may be missed.", f"Check each timeline in {found.report}")
    if found.failed:
        causes = [f"{name}: {cause}" for name, cause in found.failed.items()]
        raise S3TError(printable(f"These videos can't be used. The others are done.{listing(causes, len(causes))}"))


def review(
    folder: Annotated[Path, Argument(metavar="DIR", help="This is the folder that `s3t track` wrote.")],
    port: Annotated[int, Option(metavar="N", help="Serve on this port, not on any free one.", show_default=False)] = 0,
) -> None:
    """Correct timelines by labelling a few frames in your browser."""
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
