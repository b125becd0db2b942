"""The command and the docs, as a newcomer meets them."""

import re
import shutil
import subprocess
import sys

import pytest
from conftest import QUICK, QUICK_FLAGS, metrics
from manual import doc
from test_settings import KEYS

import s3t
from s3t.backbones.hardware import cpu_has_bf16
from s3t.engine.cpu import native
from s3t.method.registry import is_supervised
from s3t.studies.plan import SHIPPED


def test_help_imports_nothing_heavy():
    printed = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "s3t", "--help"], capture_output=True, text=True, check=True
    )
    assert "demo" in printed.stdout
    assert not re.search(r"\| +(torch|numpy|transformers|pydantic|av|matplotlib)$", printed.stderr, re.MULTILINE)


def test_recipes_are_listed_without_torch_and_say_truly_whether_they_read_labels():
    command = [sys.executable, "-X", "importtime", "-m", "s3t", "recipes"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "timeline" in printed.stdout and not re.search(r"\| +(torch|transformers)$", printed.stderr, re.MULTILINE)
    assert [recipe.name for recipe in s3t.list_recipes() if recipe.supervised != is_supervised(recipe.settings)] == []


def test_a_report_and_the_caches_size_need_no_torch(run, tmp_path):
    for words in (["report", run, "--out", tmp_path / "report.html"], ["cache"]):
        command = [sys.executable, "-X", "importtime", "-m", "s3t", *words]
        printed = subprocess.run(command, capture_output=True, text=True, check=True)
        assert not re.search(r"\| +(torch|transformers)$", printed.stderr, re.MULTILINE)


def test_every_public_name_loads():
    assert callable(s3t.progress.show) and callable(s3t.video.open_clip)
    assert all(callable(getattr(s3t, name)) for name in s3t._HOMES.keys() - {"progress", "video", "VERSION"})


def test_no_command_writes_into_a_folder_that_is_not_its_own(cli, model, generated, run, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    for command in (
        ["generate"],
        ["demo", "--out"],
        ["train", "--model", model, "--clips", generated, *QUICK_FLAGS, "--out"],
        ["eval", "--benchmark", "stategen", "--data", generated, "--model", model, "--out"],
        ["soup", run, "--out"],
        ["export", run, "--out"],
        ["events", "--model", model, "--clips", generated, "--out"],
        ["study", "headline", "--model", model, "--scale", "smoke", "--out"],
    ):
        assert "is not empty" in cli(*command, tmp_path, status=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


def test_newer_formats_are_refused(run, tmp_path):
    s3t.soup([run], tmp_path / "soup")
    (tmp_path / "soup/s3t_adapter.json").write_text('{"format_version": 2}')
    with pytest.raises(s3t.S3TError, match="Upgrade s3t"):
        s3t.export(tmp_path / "soup", tmp_path / "out")


def test_the_docs_name_every_setting_recipe_and_study(cli):
    leaves = [key for key in KEYS if not any(other.startswith(f"{key}.") for other in KEYS)]
    assert [key for key in leaves if f"`{key}`" not in doc("reference.md")] == []
    assert [name for name in SHIPPED if f"`{name}`" not in doc("paper.md")] == []
    assert [recipe.name for recipe in s3t.list_recipes() if f"`{recipe.name}`" not in doc("paper.md")] == []
    assert re.search(r"true-state .*Table 2.*SUPERVISED", cli("recipes").out)


def test_the_custom_teacher_in_the_docs_trains(model, generated, tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", doc("extending.md"), re.DOTALL)[:1]
    for old, new in {s3t.settings.DEMO_MODEL: model, "data/train": generated, "runs/late": tmp_path}.items():
        example = example.replace(f'"{old}"', repr(str(new)))
    exec(example.replace("steps=100", f"steps=2, settings={QUICK}"), {})
    assert [line["teacher_frames"] for line in metrics(tmp_path)] == [8, 8]
    assert "own:late_heavy" in (tmp_path / "config.yaml").read_text()


@pytest.mark.skipif(not (cpu_has_bf16() and sys.platform == "linux" and shutil.which("cc")), reason="can't run them")
def test_the_cpu_kernels_compile():
    """Their own tests are skipped if they don't."""
    assert native.library() is not None
