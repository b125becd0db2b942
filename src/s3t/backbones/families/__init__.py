"""One small file for each model family. Every file here is found by itself: `family.py` says how to write one."""

import pkgutil
from importlib import import_module
from pathlib import Path

from transformers import CONFIG_MAPPING, AutoConfig

from s3t.backbones.failures import named_failure
from s3t.backbones.families.other import Other
from s3t.backbones.family import Family
from s3t.messages import S3TError
from s3t.settings import ModelSettings
from s3t.storage.formats import Stored

# Original checkpoints that have a twin in transformers' own format, by model type or architecture
USE_LLAVA_HF = "This is LLaVA-OneVision's original checkpoint. Use llava-hf/llava-onevision-qwen2-*-ov-hf."
REFUSED = {
    "internvl_chat": "This is InternVL's remote-code checkpoint. Use the one whose id ends in -HF.",
    "llava_qwen": USE_LLAVA_HF,
    "LlavaQwenForCausalLM": USE_LLAVA_HF,
}


class ModelConfig(Stored):
    """A model's `config.json`, as far as choosing its family needs."""

    remedy = "Download the model again."
    model_type: str | None = None
    architectures: list[str] | None = None


def _find_families() -> dict[str, type[Family]]:
    families: dict[str, type[Family]] = {}
    for file in pkgutil.iter_modules(__path__):
        module = import_module(f"{__name__}.{file.name}")
        for family in vars(module).values():
            if not (isinstance(family, type) and issubclass(family, Family)):
                continue
            for model_type in vars(family).get("model_types", ()):  # its own, and not its parent's
                first = families.setdefault(model_type, family)
                if first is not family:
                    raise S3TError(f"{first.__name__} and {family.__name__} both have '{model_type}' in model_types.")
    return families


FAMILIES = _find_families()
"""Each family by the `model_type` of its checkpoints. A script can add its own, or replace one."""


def load_family(folder: Path, settings: ModelSettings) -> Family:
    """Load a checkpoint's config and processor, without its weights."""
    stored = ModelConfig.read(folder / "config.json")
    model_type = stored.get("model_type") or ""
    for kind in [*(stored.get("architectures") or []), model_type]:
        if kind in REFUSED:
            raise S3TError(REFUSED[kind])
    family_class = FAMILIES.get(model_type, Other)

    # transformers' own class wins over a checkpoint's code. Molmo2's code, for one, needs transformers 4.
    has_code = model_type not in CONFIG_MAPPING and "auto_map" in stored
    if has_code and not family_class.own_model and not settings.trust_remote_code:
        raise S3TError(
            f"'{settings.model}' runs code that comes with its checkpoint. If you trust it, pass --trust-remote-code."
        )
    runs_code = has_code and settings.trust_remote_code
    settings = settings.model_copy(update={"trust_remote_code": runs_code})
    if settings.frame_route != "video" and model_type != "llava_onevision2":
        raise S3TError("frame_route is a setting of LLaVA-OneVision-2 alone. Leave it out for this model.")

    name = f"'{settings.model}' ({model_type})"
    with named_failure(f"Can't load the config of {name}"):
        if family_class.own_model and not runs_code:
            config = family_class.own_model.config_class.from_pretrained(folder)
        else:
            config = AutoConfig.from_pretrained(folder, trust_remote_code=runs_code)
    with named_failure(f"Can't load the tokenizer and processor of {name}, as a model that takes video"):
        family = family_class(folder, config, settings)
        family.render("")  # a chat template that fails should fail here
    return family
