"""How well the teacher of the recipe `timeline` counts the objects in StateGen's default scenes."""

import argparse
from pathlib import Path

import s3t
from s3t.cli.common import say_table
from s3t.settings import DEMO_MODEL
from s3t.stategen.scene import read_log


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.crowded", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("bench-timeline/crowded"))
    parser.add_argument("--model", default=DEMO_MODEL)
    parser.add_argument("--clips", type=int, default=6)
    options = parser.parse_args()

    data = s3t.generate(options.out / "scenes", range(options.clips))
    found = s3t.track(
        data / "clips", options.out / "timelines", model=options.model, state="How many objects are there?"
    )
    rows = []
    for timeline in found.timelines:
        scene = read_log(data / "logs" / f"{Path(timeline.video).stem}.json")
        fps = scene.settings.fps
        frames_right = 0
        for segment in timeline.segments:
            frames = range(round(segment.start * fps), round(segment.end * fps))
            frames_right += sum(segment.value == str(len(scene.state(frame))) for frame in frames)
        true_changes = sum(event.kind in ("add", "remove") for event in scene.events)
        rows.append([timeline.video, 100 * frames_right / scene.settings.frames, len(timeline.changes), true_changes])
    say_table(["Clip", "Frames with the right count (%)", "Changes found", "True changes"], rows)


if __name__ == "__main__":
    main()
