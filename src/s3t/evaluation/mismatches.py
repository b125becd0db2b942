"""Notes on all that differs between compared evaluations, and could explain a difference by itself."""

from collections.abc import Iterator, Sequence

from s3t.evaluation.arguments import PRESENTATION_SETTINGS
from s3t.evaluation.records import Evaluation, coverage

COMPARED_SETTINGS = ("frames", "control", "max_new_tokens", "dtype", "quantize", *PRESENTATION_SETTINGS)


def mismatch_notes(evaluations: Sequence[Evaluation], shared_questions: int, *, is_one_group: bool) -> list[str]:
    return [
        *_model_notes(evaluations),
        *_video_notes(evaluations),
        *dict.fromkeys(note for each in evaluations for note in each.summary.get("departures", [])),
        *_coverage_notes(evaluations, shared_questions, is_one_group),
        *_setting_notes(evaluations),
    ]


def _model_notes(evaluations: Sequence[Evaluation]) -> Iterator[str]:
    if len({each.base for each in evaluations}) > 1:
        names = dict.fromkeys(str(each.summary["model"]) for each in evaluations)
        detail = ", with other weights under that name" if len(names) == 1 else ""
        yield f"The evaluations differ in model: {' and '.join(names)}{detail}."
    elif len({each.summary.get("files") for each in evaluations}) > 1:
        yield "The evaluations differ in the model's config, tokenizer or processor files."


def _video_notes(evaluations: Sequence[Evaluation]) -> Iterator[str]:
    first, *others = evaluations
    changed = {
        name
        for other in others
        for name, video_hash in other.video_hashes.items()
        if name in first.video_hashes and first.video_hashes[name] != video_hash
    }
    if changed:
        yield f"The evaluations saw different videos under {len(changed)} names, such as {min(changed)}."

    first_sizes = {record["index"]: record.get("pixels") for record in first.records}
    for other in others:
        for record in other.records:
            first_size = first_sizes.get(record["index"])
            size = record.get("pixels")
            if first_size and size and first_size != size:
                example = f"{first_size[0]}×{first_size[1]} and {size[0]}×{size[1]}"
                yield f"The evaluations saw frames of different sizes, such as {example}."
                return


def _coverage_notes(evaluations: Sequence[Evaluation], shared_questions: int, is_one_group: bool) -> Iterator[str]:
    asked = max(each.summary["n"] + each.summary["skipped"] for each in evaluations)
    if not is_one_group and shared_questions < asked:
        yield f"Only {shared_questions} of {asked} questions were answered on both sides."
        return
    for evaluation in evaluations:
        if part := coverage(evaluation.summary):
            yield f"This is not the whole benchmark ({part})."
            return


def _setting_notes(evaluations: Sequence[Evaluation]) -> Iterator[str]:
    summaries = [evaluation.summary for evaluation in evaluations]
    for key in COMPARED_SETTINGS:
        values = dict.fromkeys(str(summary.get(key)) for summary in summaries)
        if len(values) > 1:
            yield f"The evaluations differ in {key}: {' and '.join(values)}."
    versions = sorted({summary.get("extraction", 1) for summary in summaries})
    if len(versions) > 1:
        yield (
            f"The replies were read by different versions of the extraction ({' and '.join(map(str, versions))}), which"
            " can make a difference by itself. Score the older again with `s3t eval --responses ITS/records.jsonl`."
        )
    if any(summary.get("clips_trained_on") for summary in summaries):
        yield "An adapter was trained on some of these clips, so the scores are not held out."
    if any(summary.get("supervised") for summary in summaries):
        yield "An adapter here is supervised: it was trained on labels."
