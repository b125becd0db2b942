"""Loading a model from its settings, and the hashes that tell whether two models are the same."""

import logging
import os
import sys
import uuid
from collections.abc import Iterable
from copy import deepcopy
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import av
import PIL
import torch
from safetensors import safe_open
from transformers import AutoModelForImageTextToText, BitsAndBytesConfig
from transformers.utils.import_utils import is_flash_attn_2_available, is_flash_attn_3_available

from s3t.backbones.failures import named_failure
from s3t.backbones.families import load_family
from s3t.backbones.family import Family
from s3t.backbones.hardware import choose_device, choose_dtype, dtype_name
from s3t.backbones.pixels import PatchGrid
from s3t.messages import S3TError, listing
from s3t.settings import ModelSettings
from s3t.storage.cache import Cache
from s3t.storage.files import Json
from s3t.storage.folders import marker, pin
from s3t.storage.hashes import digest, file_digest
from s3t.storage.hub import SETTINGS_FILES, WEIGHT_FILES, check_reachable, commit_of, has_weights, model_folder
from s3t.video.clip import READER_VERSION

IDENTIFYING = ("quantize", "max_pixels", "frame_route", "system_prompt")
FLASH_ATTENTION = {"flash_attention_2": is_flash_attn_2_available, "flash_attention_3": is_flash_attn_3_available}


def open_family(settings: ModelSettings) -> Family:
    """Load a model's config and processor. No weights are downloaded."""
    family = load_family(model_folder(settings.model, settings.revision, weights=False), settings)
    if settings.system_prompt:
        with named_failure(f"The chat template of '{settings.model}' takes no system_prompt"):
            is_rendered = family.as_text(settings.system_prompt).strip() in family.render("")
        if not is_rendered:
            raise S3TError(f"The chat template of '{settings.model}' has no place for a system_prompt. Unset it.")
    return family


def fetch(settings: ModelSettings) -> Family:
    """Download the weights too, once the small files show that the model can be used."""
    device = choose_device(settings)
    family = open_family(settings)
    choose_dtype(settings, device, family.float16_fault)
    model_folder(settings.model, commit_of(family.folder) or settings.revision)
    with named_failure(f"Can't read the weights of '{settings.model}'"):
        family.fetch_other_weights()
    return family


def check_loadable(family: Family) -> None:
    """Refuse what loading would, as far as that shows without a download. A folder with no weights at all passes."""
    settings = family.settings
    _local_implementations(settings)
    if settings.quantize:
        _check_bitsandbytes()
    if commit_of(family.folder) and not has_weights(family.folder):
        files = check_reachable(settings.model, "model", settings.revision)
        if not any(name.endswith(".safetensors") for name in files):
            raise S3TError(f"'{settings.model}' has no .safetensors weights, and s3t unpickles nothing. Convert them.")
    elif any(family.folder.glob("*.safetensors")) or any(family.folder.glob("pytorch_model*.bin")):
        for file in model_folder(str(family.folder)).glob("[!.]*.safetensors"):
            with named_failure(f"Can't read the weights of '{settings.model}'"), safe_open(file, "pt"):
                pass  # opening checks the header against the file's size


def identify(family: Family) -> Json:
    """The facts about a model that must stay the same for results to belong together."""
    settings = family.settings
    other_weights = "".join(weights_digest(folder) for folder in family.other_weights())
    dtype = choose_dtype(settings, choose_device(settings), family.float16_fault)
    return {
        "weights": weights_digest(family.folder),
        "files": settings_digest(family.folder) + other_weights,
        "dtype": dtype_name(dtype),
        **settings.model_dump(include=set(IDENTIFYING)),
    }


def pin_model(folder: Path, identity: Json) -> Json:
    """Hold an output folder to one model, and return all of the folder's pinned settings."""
    if "model" not in marker(folder).get("settings", {}):
        return pin(folder, {"model": identity})
    return pin(folder, {"model": identity}, defaults={"model": pinned_defaults()})


def pinned_defaults() -> Json:
    """What a folder counts as having pinned, where it predates one of the model's settings."""
    return {key: ModelSettings.defaults()[key] for key in ("dtype", *IDENTIFYING)}


def load_model(family: Family, dtype: torch.dtype, device: torch.device) -> Any:
    """Load the weights into transformers' model, or into the family's own class."""
    settings = family.settings
    options: Json = {"device_map": settings.device_map or {"": device}, **_local_implementations(settings)}
    if settings.quantize or hasattr(family.config, "quantization_config"):
        _import_bitsandbytes()
    if family.model_class is family.own_model:
        options["config"] = deepcopy(family.config)
    if settings.quantize:
        options["quantization_config"] = _four_bits(family, dtype)
    with named_failure(f"Can't load '{settings.model}'"):
        loaded: Any = family.model_class.from_pretrained(
            family.folder,
            dtype=dtype,
            use_safetensors=True,
            trust_remote_code=settings.trust_remote_code,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that our own message can name them
            **options,
        )
    model, report = loaded
    _complete_or_refuse(model, family, report)
    return model


def _complete_or_refuse(model: Any, family: Family, report: Json) -> None:
    """transformers leaves a weight random if the checkpoint lacks it or has it in another shape."""
    name = family.settings.model
    remedy = "Fetch it again."
    if family.model_class is family.own_model and hasattr(family.config, "auto_map"):
        remedy = "Fetch it again, or run its own code with --trust-remote-code."
    misfits = sorted(str(key) for key, *_shapes in report["mismatched_keys"])
    if misfits:
        raise S3TError(f"'{name}' has weights whose shapes don't match its config.json. {remedy}{listing(misfits, 5)}")
    missing = report["missing_keys"]
    if missing:
        missing = family.complete(model, missing)
    if missing:
        raise S3TError(f"'{name}' lacks weights, which would be random. {remedy}{listing(sorted(missing), 5)}")


def skeleton(family: Family) -> Any:
    """Build the model on the meta device, where it has shapes and no weights."""
    return random_model(family, torch.float32, torch.device("meta"))


def random_model(family: Family, dtype: torch.dtype, device: torch.device) -> Any:
    """Build the model from its config alone."""
    config = deepcopy(family.config)
    config._attn_implementation = config._experts_implementation = None  # see `_local_implementations`
    with named_failure(f"Can't build '{family.settings.model}'"), device:
        if family.model_class is family.own_model:
            return family.own_model._from_config(config, dtype=dtype)
        is_trusted = family.settings.trust_remote_code
        return AutoModelForImageTextToText.from_config(config, dtype=dtype, trust_remote_code=is_trusted)


def _check_bitsandbytes() -> None:
    if find_spec("bitsandbytes") is None:
        raise S3TError("quantize=4bit needs bitsandbytes. Install the `qlora` extra, or `pip install bitsandbytes`.")


def _four_bits(family: Family, dtype: torch.dtype) -> BitsAndBytesConfig:
    """Only the language blocks' projections are quantized, as in QLoRA."""
    _check_bitsandbytes()
    model = skeleton(family)
    quantized = family.lora_layers(model, vision=False)
    linear = (name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear))
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
        llm_int8_skip_modules=[name for name in linear if name not in quantized],
    )


def _local_implementations(settings: ModelSettings) -> Json:
    """Arguments for `from_pretrained` that choose installed code, whatever the checkpoint's config names.

    A kernel from the Hub is code that the user didn't ask for, and a compute node often has no network to fetch it.
    """
    # Some layers, such as FP8's, fetch a kernel when they first run. Setting this to 1 asks for those.
    os.environ.setdefault("USE_HUB_KERNELS", "0")
    is_available = FLASH_ATTENTION.get(settings.attention)
    if is_available and not is_available():  # transformers would fetch one in its place
        raise S3TError(
            f"attention={settings.attention} needs a CUDA card and that version of the flash-attn package."
            " Install it, or leave the setting out."
        )
    attention = None if settings.attention == "auto" else settings.attention
    return {"use_kernels": False, "attn_implementation": attention, "experts_implementation": None}


def _import_bitsandbytes() -> None:
    """Import bitsandbytes without the kernel that it would fetch on a CPU with AVX-512 BF16. We never run that."""
    if "bitsandbytes" in sys.modules or not (find_spec("bitsandbytes") and find_spec("kernels")):
        return
    cpu_log = logging.getLogger("bitsandbytes.backends.cpu.ops")
    with patch("kernels.get_kernel", side_effect=LookupError), patch.object(cpu_log, "disabled", True):
        import_module("bitsandbytes")


LARGE_FILE = 10**8  # bytes


def weights_digest(folder: Path) -> str:
    """A hash of a model's safetensors files."""
    return _files_digest(folder, WEIGHT_FILES)


def settings_digest(folder: Path) -> str:
    """A hash of a model's config, tokenizer, processor and code."""
    return _files_digest(folder, SETTINGS_FILES)


def code_of(family: Family) -> str:
    """A hash of the code that turns a video into the model's inputs: the family's source, and the decoders."""
    classes: list[type] = [each for each in type(family).__mro__ if issubclass(each, Family)]
    classes.append(PatchGrid)
    if family.own_model:
        classes.append(family.own_model)
    names = [each.__qualname__ for each in classes]
    sources = [_source_digest(each) for each in classes]
    return digest(names, family.settings.trust_remote_code, sources, av.__version__, PIL.__version__, READER_VERSION)


def _source_digest(cls: type) -> str:
    """A class that was typed into an interpreter has no file. It gets a random hash, so nothing cached is reused."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    if file and Path(file).is_file():
        return file_digest(Path(file))
    return uuid.uuid4().hex


def _files_digest(folder: Path, patterns: Iterable[str]) -> str:
    files = sorted(path for pattern in patterns for path in folder.glob(pattern) if not path.name.startswith("."))
    return digest([(path.name, _remembered_digest(path)) for path in files])


def _remembered_digest(path: Path) -> str:
    """A large file's hash is kept in the cache until the file changes."""
    stat = path.stat()
    if stat.st_size < LARGE_FILE:
        return file_digest(path)
    stamp = digest("file", path.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    stored = Cache().remember(stamp, lambda: {"hash": torch.tensor(list(bytes.fromhex(file_digest(path))))})
    return bytes(stored["hash"].tolist()).hex()
