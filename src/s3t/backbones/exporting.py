"""`s3t export`: a merged model that loads with stock transformers alone."""

import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from s3t.adapters.adapter import Adapter
from s3t.adapters.foreign import untie_output_layer
from s3t.adapters.loading import USUAL_FRAMES, base_of, default_frames, load_adapter, settings_mismatches
from s3t.adapters.origin import CARD, EXPORT_ORIGIN, card, inherited_origin, read_export_origin, specialty
from s3t.backbones.base import banned_tokens, end_tokens
from s3t.backbones.family import Family
from s3t.backbones.hardware import dtype_name, memory_advice
from s3t.backbones.loading import fetch, load_model, open_family, weights_digest
from s3t.messages import S3TError, log
from s3t.settings import Model
from s3t.storage.files import Json, StrPath, follow_umask, staged_folder, write_json, write_text
from s3t.storage.folders import check_output_folder, lock_folder
from s3t.storage.hub import SETTINGS_FILES
from s3t.storage.text import read_json

WARN_BELOW = 0.9  # of the update that survives rounding
DTYPES = {"F32": torch.float32, "BF16": torch.bfloat16, "F16": torch.float16}
NO_THINKING = "{% set enable_thinking = enable_thinking | default(false) %}"
QUANTIZED = (
    "The base '{}' is quantized, and an update can't be merged into that. Name the unquantized one with --model."
)
ROUTED = (
    "This adapter answers only {}, and leaves all others to its base. A merged model can't do that, and may answer the"
    " others worse. Serve the adapter beside its base instead, as a LoRA, and route each question as `s3t ask`,"
    " `predict` and `eval` do by themselves. To merge it all the same, for its own questions alone, pass --specialist."
)
USAGE = """```python
from transformers import AutoModelForImageTextToText, AutoProcessor

model = AutoModelForImageTextToText.from_pretrained("path/to/this/folder"{trust})
processor = AutoProcessor.from_pretrained("path/to/this/folder"{trust})
```"""


@dataclass(frozen=True)
class Exported:
    """Where a merged model is, and how much of the update it kept."""

    folder: Path
    dtype: str
    surviving: float
    """1 minus the size of the rounding error over the size of the update."""


@memory_advice()
def export(adapter: StrPath, out: StrPath, *, model: Model | None = None, specialist: bool = False) -> Exported:
    """Merge an adapter into its unquantized base, in fp32, and save the result as a model.

    The result has the base's stored dtype, unless the settings name one. An adapter that answers only some questions
    is merged only as a `specialist`, since the result has no base to leave the others to.
    """
    lora = load_adapter(adapter)
    if (only := specialty(lora.origin)) and not specialist:
        raise S3TError(ROUTED.format(only))
    settings = base_of(lora, model).model_copy(update={"device": "cpu", "device_map": None, "quantize": None})
    check_output_folder(Path(out), "export")
    if hasattr(open_family(settings).config, "quantization_config"):
        raise S3TError(QUANTIZED.format(settings.model))
    with lock_folder(Path(out), "export") as folder:
        family = fetch(settings)
        if family.folder.resolve() == folder.resolve():
            raise S3TError(f"{folder} is the base model itself. Export to another folder.")
        settings_mismatches(lora, settings, weights_digest(family.folder))
        lora.origin = inherited_origin(lora.origin, read_export_origin(family.folder))
        stored = _stored_dtype(family.folder)
        dtype = stored if settings.dtype == "auto" else getattr(torch, settings.dtype)
        merged = load_model(family, torch.promote_types(stored, dtype), torch.device("cpu"))
        lora.put_into(merged, family.tokenizer)
        surviving = _merge(merged, lora, dtype)
        result = Exported(folder, dtype_name(dtype), surviving)

        with staged_folder(folder.resolve(), last="config.json", outdated=["model*.safetensors*"]) as draft:
            merged.to(dtype).save_pretrained(draft)
            _write_settings(draft, merged, family, lora)
            write_json(draft / EXPORT_ORIGIN, lora.origin)
            write_text(draft / CARD, _model_card(lora, result, family))
            follow_umask(draft)
    if surviving < WARN_BELOW:
        log.warning(
            "Only %.0f%% of the update survives in %s. --dtype float32 keeps it.", surviving * 100, result.dtype
        )
    return result


def _stored_dtype(folder: Path) -> torch.dtype:
    """The dtype of the largest tensor in the first file. Small ones, such as norms, may be kept in fp32."""
    try:
        with safe_open(min(folder.glob("[!.]*.safetensors")), "pt") as file:
            tensors = map(file.get_slice, file.keys())
            largest = max(tensors, key=lambda tensor: math.prod(tensor.get_shape()))
            name = largest.get_dtype()
    except (SafetensorError, ValueError) as error:
        raise S3TError(f"Can't read the weights in {folder} ({error}). Download them again.") from None
    if name not in DTYPES:
        raise S3TError(QUANTIZED.format(folder))
    return DTYPES[name]


@torch.no_grad()
def _merge(model: torch.nn.Module, adapter: Adapter, dtype: torch.dtype) -> float:
    """Add each LoRA delta to its weight, rounded to `dtype`. Returns the share of the update that survives."""
    adapter.check_fits(model)
    if "lm_head" in adapter.factors:
        untie_output_layer(model)
    squared_update = 0.0
    squared_error = 0.0
    for name, factors in adapter.factors.items():
        weight = model.get_parameter(f"{name}.weight")
        delta = factors.delta()
        exact = weight.float() + delta
        weight.copy_(exact.to(dtype))
        squared_update += delta.square().sum().item()
        squared_error += (weight.float() - exact).square().sum().item()
    if not squared_update:
        return 1.0
    return max(0.0, 1 - math.sqrt(squared_error / squared_update))


def _write_settings(draft: Path, model: Any, family: Family, adapter: Adapter) -> None:
    """Copy the base's own files, so that other tools load the export as they do the base, and adjust them."""
    for pattern in SETTINGS_FILES:
        for source in family.folder.glob(pattern):
            if source.name != "model.safetensors.index.json" and not source.name.startswith("."):
                shutil.copyfile(source, draft / source.name)
    _update_config(draft / "config.json", model, adapter)
    write_json(draft / "generation_config.json", _greedy_decoding(model, family))

    if family.adjust_processor(default_frames(adapter.origin) or USUAL_FRAMES):
        family.processor.save_pretrained(draft)
        family.processor.video_processor.save_pretrained(draft)  # or the base's copy of its file would be stale
    if adapter.added_tokens:
        family.tokenizer.save_pretrained(draft)
    if family.can_think:
        write_text(draft / "chat_template.jinja", NO_THINKING + family.chat_template)


def _update_config(path: Path, model: Any, adapter: Adapter) -> None:
    """Record any change that merging made to the dtype, the tied output layer or the vocabulary."""
    config = read_json(path)
    for part in (config, config.get("text_config", {})):
        for key in ("dtype", "torch_dtype"):
            if key in part or part is config:
                part[key] = dtype_name(model.dtype)
        if "lm_head" in adapter.factors or adapter.full_weights:
            part["tie_word_embeddings"] = model.get_input_embeddings().weight is model.get_output_embeddings().weight
        if "vocab_size" in part and adapter.full_weights:
            part["vocab_size"] = model.config.get_text_config().vocab_size
    write_json(path, config)


def _greedy_decoding(model: Any, family: Family) -> Json:
    """The export's generation config. The base's may sample, or penalise repeats, and change the adapter's replies."""
    ends = end_tokens(model, family)
    padding = family.tokenizer.pad_token_id
    return {
        "do_sample": False,
        "eos_token_id": ends,
        "suppress_tokens": banned_tokens(model, family),
        "pad_token_id": ends[0] if padding is None else padding,
    }


def _model_card(adapter: Adapter, result: Exported, family: Family) -> str:
    needs_code = family.settings.trust_remote_code or family.own_model
    usage = USAGE.format(trust=", trust_remote_code=True" if needs_code else "")
    if family.own_model and not hasattr(family.config, "auto_map"):
        usage = "transformers has no class for this model. Load it with `s3t`, or with its makers' code."
    facts = {
        "Adapter hash": adapter.digest(),
        "Weights": f"{result.dtype}, in which {result.surviving:.1%} of the update survives",
    }
    title = "{} with an s3t adapter merged in"
    if only := specialty(adapter.origin):
        title += ", as a specialist"
        facts["What it is for"] = f"Only {only}. It may answer all others worse than its base does"
    return card(adapter.base_model, adapter.origin, title, "transformers", facts, usage)
