"""What can be scored on the test questions without looking at their videos. An adapter must do better than that."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from s3t.evaluation.bootstrap import MIN_CLUSTERS
from s3t.evaluation.records import best_constant, cluster_of, constant_credit, grouped, with_baseline
from s3t.storage.files import Json

Scores = Sequence[float]
"""From 0 to 1, for each test question in order."""


def guesses(adapter: Sequence[Json], blind: Sequence[Json], elsewhere: Sequence[Json]) -> dict[str, Scores]:
    """The scores of each way to guess, by its description.

    `adapter` and `blind` are the adapter's records with and without the videos. `elsewhere` has the `prompt`, `answer`
    and `numeric` of the questions outside the test.
    """
    records = with_baseline(adapter)
    return {
        "always giving the commonest answer": [record["baseline"] for record in records],
        "giving each question its commonest answer": _by_wording(records, elsewhere),
        "the adapter's answers without any video": [record["score"] for record in blind],
        "the adapter's answers about other videos": _from_other_videos(records),
    }


def _by_wording(records: Sequence[Json], elsewhere: Sequence[Json]) -> Scores:
    """The credit of each wording's commonest answer outside the test.

    Fitted on the test itself, a question that is asked once would always be right.
    """
    by_prompt = grouped(elsewhere, lambda question: question["prompt"])
    commonest = {prompt: best_constant(questions) for prompt, questions in by_prompt.items()}
    return [_credit(commonest.get(record["prompt"]) or record["constant"], record) for record in records]


def _from_other_videos(records: Sequence[Json]) -> Scores:
    """The mean credit of what the adapter said to the same question about the other test videos."""
    by_prompt: defaultdict[str, Counter[str]] = defaultdict(Counter)
    by_prompt_and_video: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for record in records:
        prediction = record["prediction"] or ""
        by_prompt[record["prompt"]][prediction] += 1
        by_prompt_and_video[record["prompt"], cluster_of(record)][prediction] += 1

    scores = []
    for record in records:
        on_other_videos = by_prompt[record["prompt"]] - by_prompt_and_video[record["prompt"], cluster_of(record)]
        if on_other_videos:
            credit = sum(count * _credit(guess, record) for guess, count in on_other_videos.items())
            scores.append(credit / on_other_videos.total())
        else:
            scores.append(record["baseline"])
    return scores


def _credit(guess: str, record: Json) -> float:
    return constant_credit(guess, record["answer"], record["numeric"])


def best_mix(records: Sequence[Json], rivals: Sequence[Scores]) -> Scores:
    """For each kind of question, the scores of whichever rival does best on that kind.

    An adapter that keeps the base's answers where those are good, and guesses elsewhere, beats both of them, and
    doesn't beat this. A kind is a wording that enough videos share, or else the rest of a task. Choosing on
    the test itself flatters the mix, which errs on the side of keeping the base.
    """
    video_counts = {
        prompt: len({cluster_of(record) for record in own})
        for prompt, own in grouped(records, lambda record: record["prompt"]).items()
    }
    kinds: dict[tuple[str, str | None], list[int]] = {}
    for index, record in enumerate(records):
        wording = record["prompt"] if video_counts[record["prompt"]] >= MIN_CLUSTERS else None
        kinds.setdefault((record["task"], wording), []).append(index)
    mixed = [0.0] * len(records)
    for indices in kinds.values():
        best = max(rivals, key=lambda scores: sum(scores[index] for index in indices))
        for index in indices:
            mixed[index] = best[index]
    return mixed
