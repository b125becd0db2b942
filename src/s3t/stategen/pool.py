"""`s3t generate`: a folder of clips, logs and questions."""

import os
import re
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import yaml

from s3t.messages import S3TError, choose
from s3t.progress import with_progress
from s3t.schema import merge
from s3t.stategen.clear import CLEAR_TASKS, SUBJECTS, ClearScene, ClearSettings, sample_clear_scene
from s3t.stategen.questions import clip_name, questions_for
from s3t.stategen.rendering import write_clip
from s3t.stategen.scene import Scene, SceneSettings, log_path, sample_scene
from s3t.stategen.tasks import TASKS
from s3t.storage.files import Json, StrPath, write_json, write_text
from s3t.storage.folders import lock_folder, pin

PRESETS: dict[str, Json] = {
    "default": {},
    "easy": {"min_entities": 2, "max_entities": 6},
    "sizes": {"look": "sizes"},
    "texture": {"look": "texture"},
    "lamp": {"look": "lamp"},
    "balls": {"look": "balls"},
}
MAX_CLIPS = 1_000_000
FIRST_TEST_SEED = 100_000
STATES = "states.yaml"


def generate(
    out: StrPath,
    seeds: str | Iterable[int] = "0-299",
    *,
    preset: str = "default",
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
) -> Path:
    """Write the clips that `out` still lacks, then the questions on all of its clips."""
    values = merge(choose("preset", preset, PRESETS), settings or {})
    is_clear = values.get("look") in tuple(SUBJECTS)
    scene_settings = ClearSettings.checked(values) if is_clear else SceneSettings.checked(values)
    wanted = parse_seeds(seeds) if isinstance(seeds, str) else sorted(set(seeds))
    if not wanted or wanted[0] < 0:
        raise S3TError("Give at least one seed, and none below 0.")
    with lock_folder(Path(out), "StateGen") as folder:
        pin(folder, scene_settings.model_dump(), defaults=scene_settings.defaults())

        def write(seed: int) -> None:
            scene = _sample(seed, scene_settings)
            clip = folder / "clips" / f"{clip_name(seed)}.mp4"
            log = log_path(clip)
            if not clip.exists():
                write_clip(scene, clip)
            if not log.exists():
                write_json(log, scene.model_dump())

        # OpenCV and x264 release the GIL, so threads use every core.
        executor = ThreadPoolExecutor(workers or os.cpu_count())
        try:
            for _ in with_progress(executor.map(write, wanted), "Generating clips", len(wanted)):
                pass
        finally:
            executor.shutdown(cancel_futures=True)
        present = sorted(int(path.stem) for path in (folder / "clips").glob("*.mp4") if path.stem.isdecimal())
        scenes = (_sample(seed, scene_settings) for seed in present)
        write_json(folder / "questions.json", questions_for(scenes, CLEAR_TASKS if is_clear else TASKS))
        if is_clear and not (folder / STATES).exists():
            write_text(folder / STATES, yaml.safe_dump([SUBJECTS[scene_settings.look].state], sort_keys=False))
    return folder


def _sample(seed: int, settings: SceneSettings | ClearSettings) -> Scene | ClearScene:
    return sample_scene(seed, settings) if isinstance(settings, SceneSettings) else sample_clear_scene(seed, settings)


def parse_seeds(text: str) -> list[int]:
    """The seeds in a text such as `0-299` or `1,5,10-12`, in rising order."""
    seeds: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,18})\s*(?:[-–]\s*(\d{1,18})\s*)?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not 0 < len(span) <= MAX_CLIPS - len(seeds):
            raise S3TError(
                f"Can't use the seeds '{text}'. Write up to {MAX_CLIPS:,} of them, as in 0-299 or 1,5,10-12."
            )
        seeds.update(span)
    return sorted(seeds)
