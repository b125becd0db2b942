import contextlib

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import s3t
from s3t.method.registry import METHODS
from s3t.schema import parse_assignments
from s3t.training.settings import TrainSettings

KEYS = sorted(
    {key for each in (TrainSettings, *(each.Settings for each in METHODS.values())) for key in each.dotted_keys()}
)


def resolve(recipe="paper", *assignments):
    return TrainSettings.resolve(recipe, parse_assignments(assignments), model="m", clips="c")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_yaml_as_people_save_it(tmp_path, encoding):
    text = "extends: paper-vision\r\nsubject: cafés\r\noptimizer:\r\n  lr: 1e-5\r\nlora.rank: 8\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    settings = resolve(tmp_path / "mine.yaml", "lora.alpha=4", "probe=Say: no #1", "teacher_scales=[3, 4]")
    assert (settings.optimizer.lr, settings.subject, settings.probe, settings.teacher_scales) == (
        1e-5,
        "cafés",
        "Say: no #1",
        (3, 4),
    )
    defaults = {"dropout": 0.05, "targets": (), "start_from": None}
    assert settings.lora.model_dump() == {"rank": 8, "alpha": 4, "vision": True, **defaults}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--set", "studnet_frames=3"], "Did you mean 'student_frames'?"),
        (["--set", "lr=1e-4"], "Did you mean 'optimizer.lr'?"),
        (["--set", "lora.rnak=3"], "Did you mean 'lora.rank'?"),
        (["--set", "lora.dropout=1"], "'lora.dropout' can't be '1'"),
        (["--set", "optimizer.lr=nan"], "finite"),
        (["--set", "teacher_frames=8"], "below student_frames"),
        (["--set", "teacher_frames=99999"], "1024"),
        (["--set", "teacher_view=nestd"], "Did you mean 'nested'?"),
        (["--set", "teacher_view=none"], "cross-entropy"),
        (["--set", "anchor.beta=0"], "eta is 0"),
        (["--set", "eval_every=5"], "eval_data"),
        (["--set", "device=cuda:99"], "no 'cuda:99' device"),
        (["--set", "rank"], "KEY=VALUE"),
        (["--steps", "0"], "'steps'"),
        (["--recipe", "papr"], "Did you mean 'paper'?"),
        (["--recipe", "gone.yaml"], "missing"),
    ],
)
def test_mistakes_are_refused_before_any_download(cli, generated, tmp_path, monkeypatch, flags, words):
    monkeypatch.setattr("s3t.storage.hub.snapshot_download", lambda *_, **__: pytest.fail("downloaded"))
    assert words in cli("train", "--model", "a/b", "--clips", generated, "--out", tmp_path, *flags, status=2).err


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: " + "[" * 5000, "32 levels"),
        (
            "a: &a [1, 1]\n"
            + "".join(f"{chr(98 + i)}: &{chr(98 + i)} [{f'*{chr(97 + i)}, ' * 9}]\n" for i in range(20)),
            "20000 values",
        ),
        ("a: &a {b: *a}", "20000 values"),
        ("#" * 2**21, "limit for this kind of file is 1 MiB"),
        ("steps: 1\nsteps: 2", "given twice"),
        ("steps: !!python/name:os.getcwd", "not valid YAML"),
        ("- a", "key: value"),
        ("extends: mine.yaml", "extends itself"),
        ("format_version: 9", "Upgrade s3t"),
    ],
    ids=range(9),
)
def test_bad_files_get_a_quick_refusal(tmp_path, text, words):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(s3t.S3TError, match=words):
        resolve(tmp_path / "mine.yaml")


@given(st.sampled_from(KEYS) | st.text(max_size=9), st.text(max_size=9) | st.floats().map(str) | st.integers().map(str))
def test_any_assignment_is_refused_or_survives_a_round_trip(key, value):
    with contextlib.suppress(s3t.S3TError):
        settings = resolve("paper", f"{key}={value}")
        written = yaml.safe_dump(settings.model_dump(mode="json"))
        assert TrainSettings.checked(yaml.safe_load(written)) == settings
