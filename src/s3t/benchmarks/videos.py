"""Opening the videos that questions are about."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from s3t.benchmarks.base import Benchmark
from s3t.messages import S3TError, if_offered, listing, log
from s3t.progress import with_progress
from s3t.questions.question import Question
from s3t.video import Clip, UnusableClip, open_clip

Videos = list[tuple[Clip, list[Question]]]


def open_videos(
    questions: Sequence[Question], *, skip_missing: bool = False, benchmark: Benchmark | None = None
) -> Videos:
    """Open each clip, and group its questions with it. Every unusable one is named before any is answered."""
    by_clip: dict[tuple[Path, object], list[Question]] = defaultdict(list)
    for question in questions:
        by_clip[question.path, question.span].append(question)
    open_once = cache(open_clip)  # for all the windows of a recording
    videos = []
    problems = []
    for group in with_progress(by_clip.values(), "Checking videos", len(by_clip)):
        first = group[0]
        try:
            clip = open_once(first.path, first.fps, first.video)
            videos.append((clip.between(*first.span) if first.span else clip, group))
        except UnusableClip as error:
            cause = error.cause if first.path.exists() else f"missing from {first.path}"
            problems.append(f"{first.video}: {cause}")
    if not problems:
        return videos

    details = listing(problems, 500)
    if benchmark:
        absent = [each for each in questions if not benchmark.is_on_hub(each) and not each.path.exists()]
        if absent:
            details += f"\n{benchmark.describe_absent(absent, questions)}"
    if skip_missing and videos:
        log.warning("Leaving out the questions on %d videos:%s", len(problems), details)
        return videos
    if videos:
        flags = ("--skip-missing", "--skip-bad")
        fix = if_offered(*(f"Add them, or pass {flag} to leave their questions out." for flag in flags), "Add them.")
    else:
        fix = if_offered("Check their paths, or name their folder with --videos.", "Check their paths.")
    raise S3TError(f"{len(problems)} of {len(by_clip)} videos can't be used. {fix}{details}")
