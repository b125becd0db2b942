"""Commands about finished adapters."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import s3t
from s3t.cli import early
from s3t.cli.common import ModelOrBase, Set, Trust, model_from, say, say_table, settings_from
from s3t.messages import S3TError


def soup(
    adapters: Annotated[list[str], Argument(metavar="ADAPTER...", help="PEFT folders, runs, or RUN@STEP.")],
    out: Annotated[Path, Option(metavar="DIR")],
    strength: Annotated[float | None, Option(help="By default 1.5, or 1.3 with vision adapters.")] = None,
    select_on: Annotated[Path | None, Option(metavar="GENERATED", help="Pick it on held-out StateGen clips.")] = None,
    naive: Annotated[bool, Option("--naive", help="The paper's control: average A and B separately.")] = False,
    model: ModelOrBase = None,
    assignments: Set = None,
    trust_remote_code: Trust = False,
) -> None:
    """Average adapters' updates into one adapter."""
    if select_on and strength is not None:
        raise S3TError("--select-on picks the strength, so it can't go with --strength. Drop one.")
    early.check_adapters(*adapters)
    if select_on:
        base = model_from(model, adapters[0], settings_from(assignments, trust_remote_code=trust_remote_code))
        facts = s3t.select_soup(adapters, out, select_on, model=base, naive=naive).origin["soup"]
        say_table(["Strength", "Mean count error"], facts["count_errors"].items())
    else:
        facts = s3t.soup(adapters, out, strength=strength, naive=naive).origin["soup"]
    say(f"Soup of {len(adapters)} at strength {facts['strength']}: {out}")


def export(
    adapter: Annotated[str, Argument(metavar="ADAPTER", help="A PEFT folder, a run, or RUN@STEP.")],
    out: Annotated[Path, Option(metavar="DIR")],
    model: ModelOrBase = None,
    dtype: Annotated[str | None, Option(help="float32, bfloat16 or float16. By default, the base's.")] = None,
    specialist: Annotated[bool, Option("--specialist", help="Merge a timeline adapter, for its states alone.")] = False,
    assignments: Set = None,
    trust_remote_code: Trust = False,
) -> None:
    """Merge an adapter into a model that loads alone."""
    base = model_from(model, adapter, settings_from(assignments, dtype=dtype, trust_remote_code=trust_remote_code))
    result = s3t.export(adapter, out, model=base, specialist=specialist)
    say(f"Merged model: {result.folder}", f"{result.surviving:.1%} of the update survives in {result.dtype}.")
