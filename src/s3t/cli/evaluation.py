"""Commands that answer questions, score the answers and compare the scores."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import s3t
from s3t.cli import common
from s3t.cli.common import columns_from, model_from, required_model_from, say, say_json, say_table, settings_from

if TYPE_CHECKING:
    from s3t.evaluation.bootstrap import Difference
    from s3t.evaluation.comparison import Comparison

MoreSeeds = Annotated[list[Path] | None, Option(metavar="EVAL", help="Add a seed to this side. You can repeat this.")]


def evaluate(
    benchmark: Annotated[str, Option(help="Choose vstat, mvbench, tempcompass, mmvu, vetbench, stategen or custom.")],
    out: common.Out,
    data: Annotated[Path | None, Option(help="Read the benchmark from this folder or question file.")] = None,
    model: common.ModelOrBase = None,
    adapter: common.AdapterName = None,
    frames: common.Frames = None,
    responses: Annotated[Path | None, Option(metavar="FILE", help="Score these replies, and load no model.")] = None,
    control: Annotated[str | None, Option(help="Degrade the video: blind, last-frame, ends or shuffled.")] = None,
    max_new_tokens: Annotated[int | None, Option(help="Override the benchmark's limit on a reply's tokens.")] = None,
    tasks: Annotated[str, Option(metavar="A,B", help="Score only these tasks.")] = "",
    subset_tasks: Annotated[str, Option(metavar="A,B", help="Name VSTAT's cumulative-state YouTube tasks.")] = "",
    limit: Annotated[int | None, Option(help="Score only this many videos, spread evenly through the file.")] = None,
    skip_missing: common.SkipMissing = False,
    column: common.Column = None,
    videos: common.Videos = None,
    assignments: common.Set = None,
    trust_remote_code: common.Trust = False,
) -> None:
    """Score a model on a benchmark or on your own questions.

    A published benchmark is downloaded unless you pass --data. For your own question file, choose the benchmark
    custom. The file for --responses is a table with the columns index and response.
    """
    from s3t.benchmarks import find_benchmark
    from s3t.evaluation.arguments import check_answer_source

    base = model_from(model, adapter, settings_from(assignments, trust_remote_code=trust_remote_code))
    columns = columns_from(column)
    check_answer_source(has_model=bool(model or adapter), has_responses=responses is not None, control=control)
    find_benchmark(benchmark)
    common.check_paths(data, responses)
    evaluation = s3t.evaluate(
        benchmark,
        data,
        out,
        model=base,
        adapter=adapter,
        responses=responses,
        frames=frames,
        control=control,
        max_new_tokens=max_new_tokens,
        tasks=tasks.replace(",", " ").split(),
        subset_tasks=subset_tasks.replace(",", " ").split(),
        limit=limit,
        skip_missing=skip_missing,
        columns=columns,
        videos=videos,
    )
    _print_summary(evaluation.summary)
    say(f"Records: {out}")


def _print_summary(summary: dict[str, Any]) -> None:
    from s3t.evaluation.records import coverage

    groups = {f"{name}: {value}": each for name, values in summary["groups"].items() for value, each in values.items()}
    groups["All"] = summary
    titles = {"n": "n", "score": "Score", "no_video_baseline": "No-video baseline", "unparsed": "Unparsed"}
    if summary.get("counts_read"):
        titles |= {"mean_absolute_error": "Count MAE", "bias": "Count bias"}
    rows = ([name, *(each[key] for key in titles)] for name, each in groups.items())
    say_table(["Questions", *titles.values()], rows)
    if summary.get("cut_off"):
        say(f"The limit of {summary['max_new_tokens']} tokens cut off {summary['cut_off']} of the replies.")
    if summary.get("completed"):
        say(f'The model completed "Answer:" for {summary["completed"]} of the cut-off or unparsed replies.')
    if summary["skipped"]:
        say(f"Only {summary['n']} of {summary['n'] + summary['skipped']} questions were scored.")
    elif part := coverage(summary):
        say(f"This is not the whole benchmark ({part}).")
    if count := summary.get("read_differently"):
        say(f"These scores use the benchmark's own parser. With s3t's, {count} of the replies would score differently.")
    if summary.get("supervised"):
        say("This adapter is supervised: it was trained on labels.")


def predict(
    questions: Annotated[Path, Option(metavar="FILE", help="Answer the questions in this file.")],
    out: Annotated[Path, Option(metavar="REPLIES.jsonl", help=common.RESUMABLE_HELP)],
    model: common.ModelOrBase = None,
    adapter: common.AdapterName = None,
    frames: common.Frames = None,
    max_new_tokens: Annotated[int | None, Option(help="Limit each reply to this many tokens, not to 512.")] = None,
    skip_missing: common.SkipMissing = False,
    column: common.Column = None,
    videos: common.Videos = None,
    assignments: common.Set = None,
    trust_remote_code: common.Trust = False,
) -> None:
    """Write a model's replies to a file of questions about videos."""
    base = required_model_from(model, adapter, settings_from(assignments, trust_remote_code=trust_remote_code))
    columns = columns_from(column)
    common.check_paths(questions)
    replies = s3t.predict(
        questions,
        out,
        model=base,
        adapter=adapter,
        frames=frames,
        max_new_tokens=max_new_tokens,
        skip_missing=skip_missing,
        columns=columns,
        videos=videos,
    )
    say(f"{len(replies)} replies: {out}")


def compare(
    a: Annotated[Path, Argument(metavar="EVAL_A", help="This is a folder that `s3t eval` wrote, usually the base's.")],
    b: Annotated[Path, Argument(metavar="EVAL_B", help="This is another such folder, usually the adapter's.")],
    as_json: common.AsJson = False,
    by_item: Annotated[bool, Option("--by-item", help="Bootstrap over questions, as the paper does.")] = False,
    also_a: MoreSeeds = None,
    also_b: MoreSeeds = None,
    where: Annotated[str | None, Option(metavar="GROUP=VALUE", help="Compare only this group.")] = None,
) -> None:
    """Test whether evaluation B scores higher than evaluation A.

    The 95% interval comes from a paired bootstrap over videos. An example of a group is cumulative=true.
    """
    group, _, value = (where or "").partition("=")
    side_a = [a, *(also_a or [])]
    side_b = [b, *(also_b or [])]
    common.check_paths(*side_a, *side_b)
    result = s3t.compare(side_a, side_b, by_item=by_item, where=(group, value) if where else None)
    if as_json:
        say_json(result.to_json())
    else:
        _print_comparison(result)


def _print_comparison(result: "Comparison") -> None:
    rows: list[list[object]] = []
    for axis in result.axes:
        scores = [axis.score_a, axis.score_b, axis.no_video_baseline]
        rows.append([f"{axis.group}: {axis.value}", *scores, *_cells(axis), axis.p_holm])
    by_prior = {"answer is the prior": result.prior.matches, "answer is not the prior": result.prior.differs}
    for name, difference in by_prior.items():
        if difference:
            rows.append([name, None, None, None, *_cells(difference), None])
    rows.append(["All", result.score_a, result.score_b, result.no_video_baseline, *_cells(result), None])
    say_table(["Questions", "A", "B", "No video", "n", "B - A", "95% interval", "Verdict", "Holm p"], rows)

    say("", result.sentence, *result.notes)
    say(f"Unparsed replies: {result.unparsed_a:g} in A, {result.unparsed_b:g} in B.")
    for side, counts in (("A", result.counts_a), ("B", result.counts_b)):
        if counts["counts_read"]:
            error = counts["mean_absolute_error"]
            say(f"Counts in {side}: mean absolute error {error:.2f}, bias {counts['bias']:+.2f}.")


def _cells(difference: "Difference") -> list[object]:
    interval = f"{difference.ci_low:+.2f} to {difference.ci_high:+.2f}"
    return [difference.n, difference.delta, interval, difference.verdict]


def report(
    sources: Annotated[list[Path], Argument(metavar="FOLDER...", help="Show the runs and evaluations found here.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="Write here, not to FOLDER/report.html.")] = None,
) -> None:
    """Write one HTML page about runs and evaluations."""
    common.check_paths(*sources)
    say(f"Report: {s3t.report(sources, out)}")
