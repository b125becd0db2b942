"""One small file for each model family."""

from pathlib import Path

from transformers import CONFIG_MAPPING, AutoConfig

from s3t.backbones.failures import named_failure
from s3t.backbones.families.cambrian import Cambrian
from s3t.backbones.families.gemma4 import Gemma4, Gemma4Unified
from s3t.backbones.families.glm import Glm4V
from s3t.backbones.families.internvl import InternVL
from s3t.backbones.families.llava_onevision import LlavaOneVision
from s3t.backbones.families.llava_onevision2 import LlavaOneVision2
from s3t.backbones.families.molmo2 import Molmo2
from s3t.backbones.families.other import Other
from s3t.backbones.families.qwen import Qwen3VL, Qwen25VL, Qwen35
from s3t.backbones.families.smolvlm import SmolVLM
from s3t.backbones.family import Family
from s3t.errors import S3TError
from s3t.settings import ModelSettings
from s3t.storage.formats import ModelConfig

FAMILIES: dict[str, type[Family]] = {
    "llava_onevision2": LlavaOneVision2,
    "llava_onevision": LlavaOneVision,
    "qwen2_5_vl": Qwen25VL,
    "qwen3_vl": Qwen3VL,
    "qwen3_vl_moe": Qwen3VL,
    "qwen3_5": Qwen35,
    "qwen3_5_moe": Qwen35,
    "gemma4": Gemma4,
    "gemma4_unified": Gemma4Unified,
    "glm4v": Glm4V,
    "glm4v_moe": Glm4V,
    "glm46v": Glm4V,
    "glmga": Glm4V,
    "cambrian_qwen": Cambrian,
    "internvl": InternVL,
    "molmo2": Molmo2,
    "smolvlm": SmolVLM,
}
REFUSED = {
    "internvl_chat": "This is InternVL's remote-code checkpoint. Use the one whose id ends in -HF.",
    "llava_qwen": "This is LLaVA-OneVision's original checkpoint. Use llava-hf/llava-onevision-qwen2-*-ov-hf.",
}


def load_family(folder: Path, settings: ModelSettings) -> Family:
    """The config and processor, without the weights."""
    stored = ModelConfig.read(folder / "config.json")
    kind = stored.get("model_type") or ""
    if refusal := REFUSED.get("llava_qwen" if "LlavaQwenForCausalLM" in (stored.get("architectures") or []) else kind):
        raise S3TError(refusal)
    chosen = FAMILIES.get(kind, Other)
    has_code = kind not in CONFIG_MAPPING and "auto_map" in stored  # Molmo2's needs transformers 4, so native wins
    if has_code and not chosen.own_model and not settings.trust_remote_code:
        raise S3TError(
            f"'{settings.model}' runs code that comes with its checkpoint. If you trust it, pass --trust-remote-code."
        )
    settings = settings.model_copy(update={"trust_remote_code": settings.trust_remote_code and has_code})
    if settings.frame_route != "video" and kind != "llava_onevision2":
        raise S3TError("frame_route is a setting of LLaVA-OneVision-2 alone. Leave it out for this model.")
    model = f"'{settings.model}' ({kind})"
    with named_failure(f"Can't load the config of {model}"):
        if chosen.own_model and not settings.trust_remote_code:
            config = chosen.own_model.config_class.from_pretrained(folder)
        else:
            config = AutoConfig.from_pretrained(folder, trust_remote_code=settings.trust_remote_code)
    with named_failure(f"Can't load the tokenizer and processor of {model}, as a model that takes video"):
        family = chosen(folder, config, settings)
        family.render("")
    return family
