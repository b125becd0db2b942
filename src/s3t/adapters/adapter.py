"""A LoRA adapter as plain tensors, and its PEFT folder."""

import hashlib
import math
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import torch
from pydantic import Field
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from s3t.adapters.foreign import (
    SIDE_FILES,
    has_weight,
    parameter_name,
    present_name,
    read_added_tokens,
    read_side_files,
    replace_weights,
)
from s3t.adapters.origin import CARD, AdapterOrigin, adapter_card, read_origin, was_edited
from s3t.adapters.paths import CONFIG, ORIGIN
from s3t.messages import S3TError, listing
from s3t.storage.files import Json, staged_folder, write_json, write_text
from s3t.storage.formats import Stored

WEIGHTS = "adapter_model.safetensors"
# PEFT's keys: for a LoRA factor, for its copy of the base's output layer, and for a fully trained weight
FACTOR_KEY = re.compile(r"base_model\.model\.(.+)\.lora_([AB])\.weight")
BASE_KEY = re.compile(r"base_model\.model\.(.*lm_head)\.base_layer\.weight")
FULL_KEY = re.compile(r"base_model\.model\.(?!.*(lora_|trainable_tokens|original_module)).+")
# Each of these makes the update something other than scale × B × A on the untouched base.
UNSUPPORTED = {
    "use_dora": "DoRA",
    "use_qalora": "QA-LoRA",
    "lora_bias": "LoRA with biases",
    "alora_invocation_tokens": "activated LoRA",
    "target_parameters": "LoRA on raw parameters",
    "layer_replication": "LoRA with replicated layers",
    "fan_in_fan_out": "LoRA on transposed layers",
}
INITS_THAT_ALTER_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")


class AdapterConfig(Stored):
    """PEFT's `adapter_config.json`."""

    peft_type: str
    base_model_name_or_path: str | None = None
    lora_alpha: float = 8
    lora_dropout: Annotated[float, Field(ge=0, le=1)] | None = 0
    alpha_pattern: dict[str, float] | None = None
    target_modules: list[str] | str | None = None


class Factors(NamedTuple):
    """The LoRA delta of one linear layer: scale × b × a."""

    a: Tensor  # rank × in_features
    b: Tensor  # out_features × rank
    scale: float

    @property
    def rank(self) -> int:
        return self.a.shape[0]

    def delta(self) -> Tensor:
        """The dense update ΔW, in fp32."""
        return self.scale * self.b.float() @ self.a.float()


def summed(deltas: Sequence[Factors]) -> Factors:
    """Add deltas exactly: side by side, their factors multiply out to the sum. The ranks add up."""
    a = torch.cat([delta.a for delta in deltas], dim=0)
    b = torch.cat([delta.b * delta.scale for delta in deltas], dim=1)
    return Factors(a, b, scale=1.0)


@dataclass
class Adapter:
    """Factors in fp32, apart from any model. It loads from and saves to a folder that PEFT reads."""

    factors: dict[str, Factors]
    """The factors of each adapted layer, by the layer's full path."""
    base_model: str
    dropout: float = 0.0
    origin: Json = field(default_factory=dict)
    """How it was made: the base's weights hash, the clips' hashes, whether labels were used."""
    source: str = field(default="", compare=False)
    """The folder, run or `RUN@STEP` by which the user named it."""
    base_weights: dict[str, Tensor] = field(default_factory=dict)
    """PEFT stores the base's own weight beside an update to `lm_head`. It must be the model's."""
    full_weights: dict[str, Tensor] = field(default_factory=dict)
    """Whole parameters that replace the base's, by name. A model must be loaded with them: see `put_into`."""
    full_weights_source: str = ""
    """The files that those came from, for messages."""
    added_tokens: dict[int, str] = field(default_factory=dict)
    """The new tokens by their ids, if the adapter brings embeddings for a larger vocabulary."""

    @classmethod
    def new(cls, layers: Mapping[str, nn.Linear], base_model: str, rank: int, alpha: float, seed: int) -> Self:
        """Initialise as PEFT does, but on the CPU, so that a seed means the same on every device."""
        generator = torch.Generator().manual_seed(seed)
        factors = {}
        for name, layer in layers.items():
            bound = 1 / math.sqrt(layer.in_features)
            a = torch.empty(rank, layer.in_features).uniform_(-bound, bound, generator=generator)
            factors[name] = Factors(a, torch.zeros(layer.out_features, rank), alpha / rank)
        return cls(factors, base_model)

    def tensors(self) -> dict[str, Tensor]:
        """Each factor by its key in PEFT's file."""
        return {
            f"base_model.model.{name}.lora_{letter}.weight": tensor
            for name, factors in self.factors.items()
            for letter, tensor in (("A", factors.a), ("B", factors.b))
        }

    def digest(self) -> str:
        """A hash of the factors and scales, whatever the folder's name or its notes."""
        scales = repr(sorted((name, factors.scale) for name, factors in self.factors.items()))
        return hashlib.sha256(self._bytes() + (scales + self.full_weights_digest).encode()).hexdigest()

    @cached_property
    def full_weights_digest(self) -> str:
        """A hash of the `full_weights`. It is empty for plain LoRA."""
        weights = {name: weight.contiguous().clone() for name, weight in self.full_weights.items()}
        return hashlib.sha256(save(weights)).hexdigest() if weights else ""

    def put_into(self, model: nn.Module, tokenizer: Any) -> None:
        """Replace a newly loaded model's weights with any `full_weights`. It is no longer the base after that."""
        if self.full_weights:
            copies = {f"{name}.weight": weight for name, weight in self.base_weights.items()}
            replace_weights(model, self.full_weights | copies, self.full_weights_source)
            new_tokens = [text for index, text in sorted(self.added_tokens.items()) if index >= len(tokenizer)]
            tokenizer.add_tokens(new_tokens)

    def check_is_plain(self, purpose: str) -> None:
        """Refuse an adapter with `full_weights` for a use that needs the base as it is."""
        if self.full_weights:
            raise S3TError(
                f"This adapter brings whole weights ({self.full_weights_source}), so it can't be used {purpose}. Merge"
                " it with `s3t export`, and take the result as the model."
            )

    def check_fits(self, model: nn.Module) -> None:
        """Refuse a model that lacks one of the layers, or has it in another shape. Old names become today's."""
        layers = dict(model.named_modules())
        for old_name in list(self.factors):
            name = present_name(old_name, layers)
            if name != old_name:
                factors = self.factors.pop(old_name)
                # A soup of an old adapter and a new one has the layer under both names.
                self.factors[name] = summed([factors, self.factors[name]]) if name in self.factors else factors

        misfits = [name for name, factors in self.factors.items() if not _fits(factors, layers.get(name))]
        if misfits:
            raise S3TError(
                f"The adapter was made for {self.base_model}, and this model has no layer of the same name and shape"
                f" for these modules. Use the adapter's own base model.{listing(misfits, 5)}"
            )
        for name, weight in self.base_weights.items():
            if not has_weight(layers[present_name(name, layers)], weight):
                raise S3TError(f"The adapter brings its own weights for {name}, unlike this model's. Merge it in PEFT.")

    def _bytes(self) -> bytes:
        tensors = {key: tensor.detach().cpu().contiguous() for key, tensor in self.tensors().items()}
        return save(tensors, {"format": "pt"})

    def save(self, folder: Path) -> None:
        """Replace `folder` as a whole, with a model card. If it is a link, the link is replaced and not its target."""
        with staged_folder(folder, last=CONFIG) as draft:
            self.write(draft)
            if not was_edited(folder / CARD):
                write_text(draft / CARD, adapter_card(self.base_model, self.origin))

    def write(self, folder: Path) -> None:
        """Write PEFT's two files, and `origin` beside them."""
        ranks = {name: factors.rank for name, factors in self.factors.items()}
        alphas = {name: factors.scale * factors.rank for name, factors in self.factors.items()}
        # The commonest pair is the config's own. Layers that differ from it go in the patterns.
        rank, alpha = statistics.mode((ranks[name], alphas[name]) for name in self.factors)
        config = {
            "peft_type": "LORA",
            "task_type": None,
            "base_model_name_or_path": self.base_model,
            "r": rank,
            "lora_alpha": int(alpha) if float(alpha).is_integer() else alpha,
            "lora_dropout": self.dropout,
            "bias": "none",
            "inference_mode": True,
            "target_modules": list(self.factors),
            "rank_pattern": {name: own for name, own in ranks.items() if own != rank},
            "alpha_pattern": {name: own for name, own in alphas.items() if own != alpha},
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / WEIGHTS).write_bytes(self._bytes())
        write_json(folder / ORIGIN, {**self.origin, "format_version": AdapterOrigin.version})
        write_json(folder / CONFIG, config)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read plain LoRA or rsLoRA, whoever made it. Other kinds and incomplete folders are refused."""
        config = AdapterConfig.read(folder / CONFIG)
        _check_kind(config, folder)
        try:
            tensors = load_file(folder / WEIGHTS)
        except (OSError, SafetensorError) as error:
            raise S3TError(f"Can't read {folder / WEIGHTS} ({error}). Adapters must be whole safetensors.") from None

        base_weights = {}
        full_weights = {}
        lora_tensors = {}
        for key, tensor in tensors.items():
            if match := BASE_KEY.fullmatch(key):
                base_weights[match[1]] = tensor
            elif FULL_KEY.fullmatch(key):
                full_weights[parameter_name(key)] = tensor
            else:
                lora_tensors[key] = tensor
        if config.get("modules_to_save") and not full_weights:
            raise S3TError(f"{folder} lacks the fully trained modules that its modules_to_save name. Copy it again.")
        sources = [WEIGHTS] if full_weights else []
        sources += [name for name in SIDE_FILES if (folder / name).exists()]
        full_weights = read_side_files(folder) | full_weights

        factors = _read_factors(lora_tensors, config, folder, also_adapted=base_weights)
        has_origin = (folder / ORIGIN).exists()
        return cls(
            factors,
            base_model=config.get("base_model_name_or_path") or "",
            dropout=config.get("lora_dropout") or 0.0,
            origin=read_origin(folder / ORIGIN) if has_origin else {"format_version": AdapterOrigin.version},
            base_weights=base_weights,
            full_weights=full_weights,
            full_weights_source=", ".join(sources),
            added_tokens=read_added_tokens(folder) if full_weights else {},
        )


def _fits(factors: Factors, layer: nn.Module | None) -> bool:
    if not isinstance(layer, nn.Linear):
        return False
    return layer.in_features == factors.a.shape[1] and layer.out_features == factors.b.shape[0]


def _read_factors(
    tensors: Mapping[str, Tensor], config: Json, folder: Path, also_adapted: Iterable[str]
) -> dict[str, Factors]:
    """Pair and check each layer's A and B, in the order in which the config names the layers."""
    pairs: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        match = FACTOR_KEY.fullmatch(key)
        if not match or tensor.ndim != 2 or not tensor.numel():
            raise S3TError(f"{folder} holds '{key}', which is not a LoRA factor of a linear layer.")
        name, letter = match.groups()
        pairs.setdefault(name, {})[letter] = tensor.float()

    # Targets may be patterns or the ends of paths too. Only a full path says that a layer must be there.
    targets = config.get("target_modules")
    full_paths = [name for name in targets if name.startswith("model.")] if isinstance(targets, list) else []
    names = dict.fromkeys([*full_paths, *pairs, *also_adapted])
    missing = [name for name in names if len(pairs.get(name, {})) < 2]
    if missing or not pairs:
        raise S3TError(f"{folder} lacks LoRA factors that it should hold. Copy it again.{listing(missing, 5)}")
    try:
        factors = {name: _scaled(config, name, pairs[name]["A"], pairs[name]["B"]) for name in names}
    except re.error as error:
        raise S3TError(f"{folder / CONFIG} is damaged: alpha_pattern has a bad pattern ({error}).") from None

    if unpaired := [name for name, (a, b, _) in factors.items() if len(a) != b.shape[1]]:
        raise S3TError(f"In {folder}, A and B differ in rank for these modules. Copy it again.{listing(unpaired, 5)}")
    if broken := [name for name, (a, b, _) in factors.items() if not (a.isfinite().all() and b.isfinite().all())]:
        raise S3TError(
            f"{folder} holds NaN or infinite weights, so its answers would mean nothing. Use an earlier checkpoint,"
            f" or train again with a lower rate.{listing(broken, 5)}"
        )
    return factors


def _check_kind(config: Json, folder: Path) -> None:
    kinds = [kind for key, kind in UNSUPPORTED.items() if config.get(key)]
    if config.get("peft_type") != "LORA":
        kinds.append(str(config.get("peft_type")))
    init = str(config.get("init_lora_weights"))
    if init.startswith(INITS_THAT_ALTER_THE_BASE):
        kinds.append(f"{init} (which alters the base)")
    if kinds:
        raise S3TError(f"{folder} is a {kinds[0]} adapter. s3t takes plain LoRA and rsLoRA.")


def _scaled(config: Json, name: str, a: Tensor, b: Tensor) -> Factors:
    rank = len(a)
    divisor = math.sqrt(rank) if config.get("use_rslora") else rank
    return Factors(a, b, _alpha_of(config, name) / divisor)


def _alpha_of(config: Json, name: str) -> float:
    """As in PEFT, a key of `alpha_pattern` is a regular expression for the end of a layer's path."""
    alphas: dict[str, float] = config.get("alpha_pattern") or {}
    if name in alphas:
        return alphas[name]
    for pattern, alpha in alphas.items():
        if re.fullmatch(rf"(.*\.)?({pattern})", name):
            return alpha
    return float(config.get("lora_alpha", 8))
