"""Writes what the third release added: a folder of `track`.

    python -m tests.released.write_v3 /tmp/s3t-release    # with the release installed; then copy its `v3` here

The model is the one in `v1`.
"""

import os
import shutil
import sys
from pathlib import Path

import s3t
from tests import scenes

STATES = ["Is the lamp on?", {"name": "=colour", "question": "What colour is it?", "options": ["red", "blue"]}]


def track(video):
    model = s3t.ModelSettings(model="../v1/model", dtype="float32", device="cpu")
    return s3t.track(video, "tracked", model=model, states=STATES, every=1)


def main(folder):
    shutil.copytree(Path(__file__).parent / "v1/model", folder / "v1/model")
    (folder / "v3").mkdir()
    os.chdir(folder / "v3")
    os.environ["S3T_CACHE_DIR"] = str(folder / "cache")
    track(scenes.write_video(Path("lamp.mp4"), scenes.lamp_frames(["red"] * 12 + ["blue"] * 12, seed=0)))
    Path("tracked/.s3t.lock").unlink(missing_ok=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
