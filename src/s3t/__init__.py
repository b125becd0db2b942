"""Temporal self-distillation for video LLMs. Names load on first use, so importing the package is instant."""

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from s3t.messages import S3TError as S3TError
from s3t.version import VERSION

if TYPE_CHECKING:  # for type checkers and editors. At run time, `__getattr__` makes these imports on first use.
    from s3t import progress as progress
    from s3t import video as video
    from s3t.adapters.soups import soup as soup
    from s3t.analysis.asking import ask as ask
    from s3t.analysis.diagnosis import diagnose as diagnose
    from s3t.analysis.events import find_events as find_events
    from s3t.analysis.selection import select_soup as select_soup
    from s3t.backbones.base import Request as Request
    from s3t.backbones.base import Role as Role
    from s3t.backbones.exporting import export as export
    from s3t.engine.loading import load as load
    from s3t.evaluation.comparison import compare as compare
    from s3t.evaluation.predicting import predict as predict
    from s3t.evaluation.run import evaluate as evaluate
    from s3t.method.base import Method as Method
    from s3t.method.base import Outcome as Outcome
    from s3t.method.base import Plan as Plan
    from s3t.method.base import Specialist as Specialist
    from s3t.method.base import Turn as Turn
    from s3t.method.divergences import jsd as jsd
    from s3t.method.recipes import list_recipes as list_recipes
    from s3t.method.registry import register_method as register_method
    from s3t.method.settings import MethodSettings as MethodSettings
    from s3t.reports.page import report as report
    from s3t.settings import ModelSettings as ModelSettings
    from s3t.stategen.pool import generate as generate
    from s3t.studies.inputs import fetch as fetch
    from s3t.studies.run import dry_run_study as dry_run_study
    from s3t.studies.run import study as study
    from s3t.tracking.review import review as review
    from s3t.tracking.run import track as track
    from s3t.training.doctor import doctor as doctor
    from s3t.training.estimate import dry_run as dry_run
    from s3t.training.run import train as train
    from s3t.tuning.demonstration import demo as demo
    from s3t.tuning.run import dry_run_tune as dry_run_tune
    from s3t.tuning.run import tune as tune
    from s3t.video.checking import check as check

__version__ = VERSION

# Each name's module is read from the imports above, so that the public names are listed only once.
_HOMES = {
    node.names[0].name: node.module
    for node in ast.walk(ast.parse(Path(__file__).read_bytes()))
    if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("s3t.")
}


def __getattr__(name: str) -> object:
    if name in ("video", "progress"):
        return import_module(f"s3t.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 's3t' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
