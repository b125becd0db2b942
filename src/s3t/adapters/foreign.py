"""Fitting other people's adapters to a model: their layers' names, and any whole weights beside their LoRA factors."""

import pickle
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from s3t.messages import S3TError, first_line, listing
from s3t.storage.text import read_json

# transformers 4.52 moved every part of a multimodal model under `model.`, and 5 dropped the towers' `vision_model`.
RENAMINGS = (
    (r"^language_model\.lm_head", "lm_head"),
    (r"^(language_model\.model|model)\.layers\.", "model.language_model.layers."),
    (r"^(language_model\.model|model)\.(embed_tokens|norm)\.", r"model.language_model.\2."),
    (r"^(visual|vision_tower|multi_modal_projector)\.", r"model.\1."),
    (r"\.vision_tower\.vision_model\.", ".vision_tower."),
)


def present_name(name: str, layers: Collection[str]) -> str:
    """What the model calls this layer today, or `name` itself if it has no such layer."""
    renamed = name
    for pattern, replacement in RENAMINGS:
        if renamed not in layers:
            renamed = re.sub(pattern, replacement, renamed)
    return renamed if renamed in layers else name


@torch.no_grad()
def has_weight(layer: nn.Module, weight: Tensor) -> bool:
    """Whether a layer has this weight, up to rounding. It is found by a call, since the layer's own may be packed."""
    assert isinstance(layer, nn.Linear)
    if weight.shape != (layer.out_features, layer.in_features):
        return False
    inputs = torch.randn(2, layer.in_features, generator=torch.Generator().manual_seed(0)).to(layer.weight.dtype)
    inputs[1] = 0  # which gives the bias alone
    is_offloaded = layer.weight.is_meta  # and then its hook moves the inputs
    output, bias = layer(inputs if is_offloaded else inputs.to(layer.weight.device)).float().cpu()
    expected = weight.float() @ inputs[0].float()
    return bool((output - bias - expected).norm() <= 0.02 * expected.norm())


WEIGHT_ENDINGS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")
SIDE_FILES = ("non_lora_state_dict.bin", "non_lora_trainables.bin", "mm_projector.bin", "vit.safetensors")
# A trainer's state, and other copies of what the adapter or its base has already
NOT_WEIGHTS = re.compile(
    r"\.|adapter_model|training_args|optimizer|scheduler|scaler|rng_state|random_states|value_head"
)
PEFT_WRAPPING = r"^base_model\.model\.|\.base_layer(?=\.)|\.modules_to_save(\.default)?(?=\.)"


def parameter_name(key: str) -> str:
    """The model's own name for a weight that PEFT saved."""
    return re.sub(PEFT_WRAPPING, "", key)


def read_side_files(folder: Path) -> dict[str, Tensor]:
    """The weights that a training script saved beside the adapter. A file that we don't know is refused."""
    weights: dict[str, Tensor] = {}
    for file in sorted(folder.iterdir()):
        is_the_base = file.name.startswith("model") and (folder / "config.json").exists()
        if file.suffix not in WEIGHT_ENDINGS or NOT_WEIGHTS.match(file.name) or is_the_base:
            continue
        if file.name not in SIDE_FILES:
            raise S3TError(
                f"{file} may hold trained weights that belong to this adapter, and s3t can't tell where they go. Merge"
                " the adapter with the code that trained it, or move the file away if it isn't needed."
            )
        try:
            tensors = load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)
            weights |= {parameter_name(key): tensor.detach() for key, tensor in tensors.items()}
        except (OSError, SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, AttributeError) as error:
            raise S3TError(f"Can't read {file} as plain tensors ({first_line(error)}). Copy it again.") from None
    return weights


def read_added_tokens(folder: Path) -> dict[int, str]:
    """The added tokens by their ids, from a tokenizer that was saved with the adapter."""
    file = folder / "tokenizer.json"
    added = read_json(file).get("added_tokens", []) if file.is_file() else []
    return {token["id"]: token["content"] for token in added}


@torch.no_grad()
def replace_weights(model: Any, weights: Mapping[str, Tensor], source: str) -> None:
    """Copy whole weights into a model that has just been loaded. Its vocabulary is resized to theirs."""
    known = model.state_dict(keep_vars=True)
    weights = {present_name(name, known): weight for name, weight in weights.items()}
    paths = {module: path for path, module in model.named_modules()}
    embeddings = f"{paths[model.get_input_embeddings()]}.weight"
    head = f"{paths[model.get_output_embeddings()]}.weight"

    is_tied = known[embeddings] is known[head]
    is_resized = embeddings in weights and len(weights[embeddings]) != len(known[embeddings])
    if is_resized and (is_tied or head in weights):
        model.resize_token_embeddings(len(weights[embeddings]), mean_resizing=False)
    # PEFT trains a copy of the embeddings or of the output layer, which leaves the other as it was.
    if is_tied and (head in weights or (embeddings in weights and not is_resized)):
        untie_output_layer(model)

    known = model.state_dict(keep_vars=True)
    misfits = [
        name
        for name, weight in weights.items()
        if name not in known or known[name].shape != weight.shape or known[name].is_meta
    ]
    if misfits:
        raise S3TError(
            f"The adapter brings whole weights ({source}) that this model lacks, or has in another shape or quantized."
            f" Use its own base, unquantized.{listing(misfits, 5)}"
        )
    for name, weight in weights.items():
        known[name].copy_(weight)


def untie_output_layer(model: Any) -> None:
    """Give the output layer a weight of its own, where it shares the embeddings'."""
    head = model.get_output_embeddings()
    head.weight = torch.nn.Parameter(head.weight.clone(), requires_grad=False)
    model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
