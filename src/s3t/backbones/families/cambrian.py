"""Cambrian-S. Its checkpoints have neither a processor nor a chat template with a place for video."""

from collections.abc import Collection
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors import safe_open
from transformers import AutoTokenizer

from s3t.backbones.family import Family, rows
from s3t.backbones.models.cambrian import TOWER, CambrianQwenForCausalLM
from s3t.errors import S3TError
from s3t.settings import ModelSettings
from s3t.storage.cache import Tensors
from s3t.storage.files import read_json
from s3t.storage.hub import model_folder
from s3t.video import View

MARK = "<image>"
SYSTEM = "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
PROMPT = SYSTEM + "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
GREY = (127, 127, 127)


class Cambrian(Family):
    """Frames are padded to a square and follow each other with no times."""

    language_layers = "model.layers"
    vision_layers = f"{TOWER}.vision_model.encoder.layers"
    pixel_keys = ("pixel_values", "image_sizes")
    frames_are_independent = True
    takes_images = False  # our model class has the video's pooling alone. The prompt is the same for both.
    images_are_frames = True
    own_model = CambrianQwenForCausalLM

    def __init__(self, folder: Path, config: Any, settings: ModelSettings) -> None:
        towers = getattr(config, "mm_vision_tower_aux_list", None) or ["none"]
        if len(towers) > 1 or "siglip" not in towers[0].lower() or config.mm_projector_type != "mlp2x_gelu":
            raise S3TError(f"'{settings.model}' isn't Cambrian-S, which has one SigLIP tower and an MLP projector.")
        self.tower: str = towers[0]
        if not config.tower_shape and Path(self.tower).is_dir():
            stored = read_json(Path(self.tower) / "config.json")
            config.tower_shape = stored.get("vision_config", stored)
        super().__init__(folder, config, settings)
        config.image_token_id = self.tokenizer.convert_tokens_to_ids(MARK)

    def load_processor(self) -> Any:
        """The tokenizer, with a token for the mark."""
        tokenizer: Any = AutoTokenizer.from_pretrained(self.folder, config=self.config, trust_remote_code=False)
        tokenizer.add_tokens([MARK], special_tokens=True)
        return SimpleNamespace(tokenizer=tokenizer)

    def other_weights(self) -> list[Path]:
        """The tower, unless it is named by its id on the Hub."""
        return [Path(self.tower)] if Path(self.tower).is_dir() else []

    def fetch_other_weights(self) -> None:
        """The tower, for a checkpoint that has no copy of it."""
        for path in self.folder.glob("[!.]*.safetensors"):
            with safe_open(path, "pt") as file:
                if any("vision_tower" in key for key in file.keys()):  # noqa: SIM118
                    return
        model_folder(self.tower)

    def complete(self, model: Any, missing: Collection[str]) -> set[str]:
        """A checkpoint that has no copy of its vision tower gets the one that it names."""
        wanted = {name for name in missing if name.startswith(TOWER)}
        if len(wanted) < len(model.get_submodule(TOWER).state_dict()):
            return set(missing)
        found = set()
        for path in model_folder(self.tower).glob("*.safetensors"):
            with safe_open(path, "pt") as file:
                names = {f"{TOWER}.vision_model.{key.removeprefix('vision_model.')}": key for key in file.keys()}  # noqa: SIM118
                for name in wanted & names.keys():
                    model.get_parameter(name).data.copy_(file.get_tensor(names[name]))
                    found.add(name)
        return set(missing) - found

    @property
    def placeholder_id(self) -> int:
        """The mark's. The model has no embedding for it."""
        return int(self.config.image_token_id)

    def render(self, question: str, *, video: bool = True) -> str:
        """The makers' `qwen_2` conversation."""
        return PROMPT.format(f"{MARK}\n" * video + question)

    def process(self, view: View, question: str) -> Tensors:
        """The makers' pixels, and a mark for each token."""
        frames, side = view.frames(), self.config.vision_config.image_size
        _, height, width, _ = frames.shape
        pixels = torch.from_numpy(np.stack([_squared(frame, side) for frame in frames])).permute(0, 3, 1, 2)
        kept_rows, columns = self.config.kept_grid(width, height)
        marks = MARK * (len(frames) * len(kept_rows) * (len(columns) + 1))
        return {
            "input_ids": self.tokenizer(self.render(question).replace(MARK, marks), return_tensors="pt")["input_ids"],
            "pixel_values": pixels.contiguous() / 127.5 - 1,
            "image_sizes": torch.tensor([[width, height]] * len(frames)),
        }

    def encode(self, model: Any, pixels: Tensors) -> Tensors:
        """Each frame by itself."""
        return {"embeddings": rows(model.model.get_image_features(**pixels))}


def _squared(frame: Any, side: int) -> Any:
    height, width, _ = frame.shape
    square = Image.new("RGB", (max(width, height),) * 2, GREY)
    square.paste(Image.fromarray(frame), ((square.width - width) // 2, (square.height - height) // 2))
    return np.asarray(square.resize((side, side), Image.Resampling.BICUBIC))
