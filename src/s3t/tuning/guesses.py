"""What can be scored on the test questions without looking at their videos. An adapter must do better than that."""

from collections import Counter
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
    """Fitted outside the test, since on the test itself a question that is asked once would always be right."""
    usual = {prompt: best_constant(own) for prompt, own in grouped(elsewhere, lambda each: each["prompt"]).items()}
    return [
        constant_credit(usual.get(record["prompt"]) or record["constant"], record["answer"], record["numeric"])
        for record in records
    ]


def _from_other_videos(records: Sequence[Json]) -> Scores:
    """The mean credit of what the adapter said to the same question about the other test videos."""
    said: dict[str, Counter[str]] = {}
    said_here: dict[tuple[str, str], Counter[str]] = {}
    for record in records:
        said.setdefault(record["prompt"], Counter())[record["prediction"] or ""] += 1
        said_here.setdefault((record["prompt"], cluster_of(record)), Counter())[record["prediction"] or ""] += 1
    scores = []
    for record in records:
        others = said[record["prompt"]] - said_here[record["prompt"], cluster_of(record)]
        credit = sum(
            count * constant_credit(guess, record["answer"], record["numeric"]) for guess, count in others.items()
        )
        scores.append(credit / others.total() if others else record["baseline"])
    return scores


def best_mix(records: Sequence[Json], rivals: Sequence[Scores]) -> Scores:
    """For each kind of question, the scores of whichever rival does best on that kind.

    An adapter that keeps the base's answers where those are good, and guesses elsewhere, beats both of them, and
    doesn't beat this. A kind is a wording that enough videos share, or else the rest of a task. Choosing on
    the test itself flatters the mix, which errs on the side of keeping the base.
    """
    videos = {
        prompt: len({cluster_of(record) for record in own})
        for prompt, own in grouped(records, lambda record: record["prompt"]).items()
    }
    kinds: dict[tuple[str, str | None], list[int]] = {}
    for place, record in enumerate(records):
        wording = record["prompt"] if videos[record["prompt"]] >= MIN_CLUSTERS else None
        kinds.setdefault((record["task"], wording), []).append(place)
    mixed = [0.0] * len(records)
    for places in kinds.values():
        best = max(rivals, key=lambda scores: sum(scores[place] for place in places))
        for place in places:
            mixed[place] = best[place]
    return mixed
