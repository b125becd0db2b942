"""What an adapter or an export records about where it came from and what it needs, and the model card that says so."""

import re
from pathlib import Path
from typing import Annotated

import yaml
from pydantic import Field

from s3t.messages import markdown_text
from s3t.storage.files import Json
from s3t.storage.folders import kind_of
from s3t.storage.formats import Count, Positive, Stored
from s3t.storage.hashes import digest
from s3t.video.footage import TrainedFootage

CARD = "README.md"
EXPORT_ORIGIN = "s3t_export.json"
SEAL = "<!-- Written by s3t. Once edited, it is left alone. {} -->\n"
NO_VERDICT = "This card claims no gain: measure one with `s3t tune`, or with `s3t eval` and `s3t compare`."
ADAPTER_USAGE = """```sh
s3t predict --adapter path/to/this/folder --questions questions.csv --out replies.jsonl
```

It is a plain LoRA, so `peft.PeftModel.from_pretrained(base, "path/to/this/folder")` loads it too."""


class SoupOrigin(Stored):
    strength: float
    of: list[str]


class VerdictSummary(Stored):
    """The part of a verdict that goes with its adapter."""

    sentence: str
    notes: list[str]
    frames: Positive


class AdapterOrigin(Stored):
    """`s3t_adapter.json`. A method may store fields of its own in it too."""

    version = 1
    weights: str = ""
    revision: str | None = None
    clips: list[str] = []
    windows: dict[str, list[Annotated[list[Count], Field(min_length=2, max_length=2)]]] = {}
    streams: dict[str, str] = {}
    recipe: str = ""
    method: str = ""
    step: Count = 0
    supervised: bool = False
    soup: SoupOrigin | None = None
    frames: Positive = 1
    usual_frames: Positive = 1
    specialist: str = ""
    """If the adapter answers only some questions, the name of the method whose `Specialist` routes them."""
    subjects: list[str] = []
    """What a specialist's questions are about."""
    card: dict[str, str] = {}
    """The method's own rows for the model card."""
    max_pixels: Positive | None = None
    frame_route: str = ""
    system_prompt: str | None = None
    data: str = ""
    verdict: VerdictSummary | None = None


def read_origin(path: Path) -> Json:
    """Read an adapter's or an export's origin, and bring one of an earlier release up to date."""
    origin = AdapterOrigin.read(path)
    if origin.get("traced_states") and "specialist" not in origin:  # as release df75647 marked its specialists
        return AdapterOrigin.check(origin | {"specialist": "timeline", "subjects": origin["traced_states"]}, path)
    return origin


def specialty(origin: Json) -> str | None:
    """The questions that a specialist is limited to, in words. None for an adapter that answers every question."""
    if not origin.get("specialist"):
        return None
    return f"questions about {' and '.join(origin.get('subjects') or ['its own subject'])}"


def adapter_card(base_model: str, origin: Json) -> str:
    """Write an adapter's card. It ends with a hash of its text, so that `was_edited` can tell."""
    text = card(base_model, origin, "An s3t adapter for {}", "peft", {}, ADAPTER_USAGE)
    return text + SEAL.format(digest(text)[:8])


def was_edited(file: Path) -> bool:
    """Whether this card holds someone's own words."""
    if not file.is_file():
        return False
    *lines, seal = file.read_text("utf-8", "replace").splitlines(keepends=True) or [""]
    return seal != SEAL.format(digest("".join(lines))[:8])


def card(base_model: str, origin: Json, title: str, library: str, more_facts: Json, usage: str) -> str:
    """Write a model card in the Hub's form. A base that lies in a folder is named without its path."""
    is_on_hub = re.fullmatch(r"\w[\w.-]*/[\w.-]+", base_model) and not Path(base_model).exists()
    base = base_model if is_on_hub else Path(base_model).name
    header = {"base_model": base} if is_on_hub else {}
    header |= {"library_name": library, "pipeline_tag": "video-text-to-text"}
    revision = origin.get("revision")
    facts = {"Base model": f"{base}, revision {revision}" if revision else base}
    facts |= _facts(origin) | more_facts
    rows = "".join(f"| {markdown_text(name)} | {markdown_text(str(fact))} |\n" for name, fact in facts.items() if fact)
    verdict = origin.get("verdict")
    claim = " ".join(map(markdown_text, [verdict["sentence"], *verdict["notes"]])) if verdict else NO_VERDICT
    return f"""---
{yaml.safe_dump(header)}tags: [s3t]
---
# {title.format(markdown_text(Path(base).name))}

{claim}

| | |
|---|---|
{rows}
{usage}

The base model's licence applies.
"""


def _facts(origin: Json) -> Json:
    """The rows of the card's table. One whose value is empty is left out."""
    max_pixels = origin.get("max_pixels")
    only = specialty(origin)
    return {
        "Method": origin.get("method"),
        "Recipe": _recipe(origin),
        "Data": _data(origin),
        "Trained with labels": {True: "Yes: it is supervised", False: "No", None: "Unknown"}[origin.get("supervised")],
        "What it is for": f"Only {only}. Ask the base model all others, as s3t does by itself" if only else None,
        "Frames to use": _frames(origin),
        "Frame size": f"At most {max_pixels:,} pixels, as in training" if max_pixels else None,
        **origin.get("card", {}),
    }


def _recipe(origin: Json) -> str:
    recipe: str = origin.get("recipe", "")
    if "step" in origin:
        recipe += f", {origin['step']} steps"
    soup = origin.get("soup")
    if not soup:
        return recipe
    mixture = f"A soup of {len(soup['of'])} at strength {soup['strength']}"
    return f"{mixture}: {recipe}" if recipe else mixture


def _data(origin: Json) -> str | None:
    if "clips" not in origin:
        return None
    videos = f"{len(origin['clips'])} videos"
    return f"{videos} from {origin['data']}" if "data" in origin else videos


def _frames(origin: Json) -> str:
    if "frames" in origin:
        return f"Show the model {origin['frames']} frames, evenly spaced: it finds them by position"
    if "usual_frames" in origin:
        return f"Show the model {origin['usual_frames']} frames at a time. s3t reads a longer video in such windows"
    if origin.get("verdict"):
        return f"Show the model {origin['verdict']['frames']} frames, evenly spaced, as in its test"
    trained = f" It was trained on {origin['student_frames']}." if "student_frames" in origin else ""
    return f"Any number, evenly spaced. The paper evaluates at 64 frames.{trained}"


def read_export_origin(folder: Path) -> Json:
    """The origin of the adapter in a model's folder. It is empty for a model that s3t didn't export."""
    if (folder / EXPORT_ORIGIN).is_file():
        return read_origin(folder / EXPORT_ORIGIN)
    if (folder / CARD).is_file() and kind_of(folder) == "export":  # earlier exports have their frames in the card alone
        card = (folder / CARD).read_text("utf-8", "replace")
        if match := re.search(r"\| Frames to use \| Show the model (\d+) frames", card):
            return {"frames": int(match[1])}
    return {}


def inherited_origin(own: Json, earlier: Json) -> Json:
    """An adapter has seen the clips and labels of the one that it starts from, and of the one merged into its base."""
    if not earlier:
        return own
    origin = own | TrainedFootage.in_origins(own, earlier).as_origin()
    if earlier.get("supervised"):
        origin["supervised"] = True
    elif "supervised" not in earlier and not own.get("supervised"):
        origin.pop("supervised", None)  # the earlier one doesn't say, so nobody knows
    return origin
