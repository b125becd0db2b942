import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import s3t
from bench import coverage
from s3t.evaluation.bootstrap import holm, paired_difference
from s3t.questions.vstat import mean_relative_accuracy

VIDEOS, EACH = 120, 4
N = VIDEOS * EACH
TRUTH = np.random.default_rng(0).choice(list("ABCD"), N, p=[0.55, 0.15, 0.15, 0.15])


@pytest.fixture
def scored(tmp_path):
    """Scores replies to questions whose most common answer is A."""

    def score(name, replies, truth=TRUTH, **options):
        rows = [
            {"video_path": f"{index // EACH}.mp4", "question": "Which?", "answer": str(answer)}
            | {
                "choices": list("wxyz") * isinstance(answer, str),
                "state_element_type": ("count", "location")[index % 2],
            }
            for index, answer in enumerate(truth)
        ]
        (tmp_path / "qa.json").write_text(json.dumps({"task": rows}))
        (tmp_path / "replies.jsonl").write_text(
            "\n".join(json.dumps({"index": i, "response": str(r)}) for i, r in enumerate(replies))
        )
        return s3t.evaluate(
            "vstat", tmp_path / "qa.json", tmp_path / name, responses=tmp_path / "replies.jsonl", **options
        )

    return score


def answers(skill, seed):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(N) < skill, TRUTH, rng.choice(list("ABCD"), N))


def simulate(rng, videos):
    """Each video has its own effect, so its questions agree. The true difference is 20 points."""
    sizes = rng.integers(1, 12, videos)
    clusters = np.repeat(np.arange(videos), sizes)
    effect = rng.beta(1.2, 0.8, videos)[clusters]
    return (rng.random(len(clusters)) < effect) * 2.0 - 1, clusters


@pytest.mark.parametrize("videos", [15, 100])
def test_intervals_cover_95_percent_with_correlated_questions(videos):
    rng = np.random.default_rng(videos)
    results = [paired_difference(*simulate(rng, videos), resamples=500) for _ in range(1500)]
    assert 0.93 <= np.mean([result.ci_low <= 20 <= result.ci_high for result in results]) <= 0.97


@pytest.mark.parametrize("videos", [3, 6, 10, 40])
@pytest.mark.parametrize("case", coverage.CASES)
def test_intervals_cover_from_three_videos_up_and_with_ties(case, videos):
    assert coverage.coverage(case, videos, trials=250) >= 91  # 95, less three standard errors of the simulation


def test_sweeps_and_ties_never_look_certain(scored):
    sweep, ties = paired_difference([1] * 3, range(3)), paired_difference([0] * 50, np.arange(10).repeat(5))
    assert (sweep.ci_low < 0, sweep.ci_high, ties.ci_low < -25, ties.ci_high > 25) == (True, 100, True, True)
    few = TRUTH[: 3 * EACH]
    assert s3t.compare(scored("a", "?" * len(few), few), scored("b", few, few)).sentence.startswith("Too few videos")


@given(st.lists(st.tuples(st.sampled_from([-1, -0.3, 0, 0, 0.5, 1]), st.integers(0, 14)), min_size=1, max_size=60))
def test_a_verdict_never_contradicts_its_interval(rows):
    result = paired_difference(*zip(*rows, strict=True), resamples=200)
    assert -100 <= result.ci_low <= result.delta <= result.ci_high <= 100 and result.ci_low < result.ci_high
    if result.clusters >= 6:
        assert (result.verdict == "undetectable") == (result.ci_low <= 0 <= result.ci_high)


def test_resampling_items_would_cover_too_little():
    rng = np.random.default_rng(0)
    samples = (simulate(rng, 40)[0] for _ in range(200))
    results = [paired_difference(sample, range(len(sample)), resamples=300) for sample in samples]
    assert np.mean([result.ci_low <= 20 <= result.ci_high for result in results]) < 0.85


def test_the_smallest_detectable_effect_is_found_four_times_in_five():
    rng = np.random.default_rng(0)
    effect = paired_difference(np.tile([1.0, -1.0], 50), range(100)).detectable / 100
    found = [
        paired_difference(rng.normal(effect, 1, 100), range(100), resamples=300).verdict == "gain" for _ in range(400)
    ]
    assert np.mean(found) == pytest.approx(0.8, abs=0.06)


def test_few_videos_give_no_verdict():
    assert [paired_difference([1] * count, range(count)).verdict for count in (1, 5, 6)] == ["undetectable"] * 2 + [
        "gain"
    ]
    assert (alone := paired_difference([1, 1], ["a", "a"])).ci_low == -100 == -alone.ci_high


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def test_compare_says_gain_loss_or_undetectable(cli, scored):
    weak, strong = scored("weak", answers(0.1, 1)), scored("strong", answers(0.6, 2))
    result = json.loads(cli("compare", weak.folder, strong.folder, "--json").out)
    assert (result["n"], result["clusters"], result["verdict"], result["prior"]["drift"]) == (N, VIDEOS, "gain", False)
    assert 0 < result["ci_low"] < result["delta"] == pytest.approx(strong.summary["score"] - weak.summary["score"])
    assert result["no_video_baseline"] == pytest.approx(100 * np.mean(TRUTH == "A"))
    assert (result["prior"]["matches"]["n"], [axis["n"] for axis in result["axes"]]) == (
        sum(TRUTH == "A"),
        [N // 2] * 2,
    )
    assert "A loss" in cli("compare", strong.folder, weak.folder).out
    assert "No detectable difference" in cli("compare", weak.folder, weak.folder).out
    assert s3t.compare(weak, strong, by_item=True).clusters == N
    assert s3t.compare(weak, strong, where=("element", "count")).n == N // 2


def test_a_model_that_only_drifts_is_flagged(scored):
    base = answers(0.1, 1)
    for seed in range(5):
        drifted = np.where(np.random.default_rng(seed + 9).random(N) < 0.6, "A", base)
        result = s3t.compare(scored("base", base), scored(f"drifted-{seed}", drifted))
        assert (result.verdict, result.prior.drift, "drifted" in " ".join(result.notes)) == ("gain", True, True)
        assert result.prior.share_b > result.prior.share_a


def test_learning_to_see_is_not_drift_though_the_base_shunned_the_common_answer(scored):
    rng = np.random.default_rng(0)
    truth = np.where(rng.random(N) < 0.6, "A", "B")
    seeing = np.where(rng.random(N) < 0.8, truth, rng.choice(["A", "B"], N))
    result = s3t.compare(scored("base", ["B"] * N, truth), scored("seeing", seeing, truth))
    assert result.prior.share_b > result.prior.share_a
    assert (result.prior.beyond.delta < 0, result.verdict, result.prior.drift) == (True, "gain", False)


def test_drift_is_flagged_under_partial_credit_too(scored):
    rng = np.random.default_rng(0)
    truth = rng.binomial(20, 0.5, N).tolist()
    result = s3t.compare(scored("base", rng.integers(1, 25, N), truth), scored("drifted", [10] * N, truth))
    assert (result.prior.differs.verdict, result.prior.drift) == ("gain", True)
    best = max(np.mean([mean_relative_accuracy(guess, answer) for answer in truth]) for guess in range(30))
    assert result.no_video_baseline == pytest.approx(100 * best)


def test_seeds_that_disagree_widen_the_interval(scored):
    base, seeds = scored("base", answers(0.3, 0)), [scored(f"seed-{s}", answers(s / 10, s)) for s in (2, 5, 8)]
    result = s3t.compare(base, seeds)
    assert result.score_b == pytest.approx(np.mean([seed.summary["score"] for seed in seeds]))
    assert (s3t.compare(base, seeds[1]).verdict, result.verdict) == ("gain", "undetectable")


def test_only_the_same_questions_are_compared(scored):
    base = scored("base", TRUTH)
    assert s3t.compare(base, scored("half", TRUTH[:100], skip_missing=True)).n == 100
    with pytest.raises(s3t.S3TError, match="different questions"):
        s3t.compare(base, scored("other", TRUTH, TRUTH[::-1]))
