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
from s3t.messages import S3TError
from s3t.settings import ModelSettings
from s3t.storage.cache import Tensors
from s3t.storage.hub import model_folder
from s3t.storage.text import read_json
from s3t.video import Frames, View

PLACEHOLDER = "<image>"
SYSTEM = "You are a helpful assistant."
PROMPT = "<|im_start|>system\n{}<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
GREY = (127, 127, 127)


class Cambrian(Family):
    """Frames are padded to a square and follow each other with no times."""

    model_types = ("cambrian_qwen",)
    language_layers = "model.layers"
    vision_layers = f"{TOWER}.vision_model.encoder.layers"
    placeholder_key = "image_token_id"
    pixel_keys = ("pixel_values", "image_sizes")
    frames_are_independent = True
    takes_images = False  # our model class has the video's pooling alone. The prompt is the same for both.
    images_are_frames = True
    own_model = CambrianQwenForCausalLM

    def __init__(self, folder: Path, config: Any, settings: ModelSettings) -> None:
        towers = getattr(config, "mm_vision_tower_aux_list", None) or ["none"]
        has_one_siglip = len(towers) == 1 and "siglip" in towers[0].lower()
        if not has_one_siglip or config.mm_projector_type != "mlp2x_gelu":
            raise S3TError(f"'{settings.model}' isn't Cambrian-S, which has one SigLIP tower and an MLP projector.")
        self.tower: str = towers[0]  # a folder, or an id on the Hub
        if not config.tower_shape and Path(self.tower).is_dir():
            stored = read_json(Path(self.tower) / "config.json")
            config.tower_shape = stored.get("vision_config", stored)
        super().__init__(folder, config, settings)
        config.image_token_id = self.tokenizer.convert_tokens_to_ids(PLACEHOLDER)

    def load_processor(self) -> Any:
        """Load the tokenizer alone, and give it the placeholder token that it lacks."""
        tokenizer: Any = AutoTokenizer.from_pretrained(self.folder, config=self.config, trust_remote_code=False)
        tokenizer.add_tokens([PLACEHOLDER], special_tokens=True)
        return SimpleNamespace(tokenizer=tokenizer)

    def other_weights(self) -> list[Path]:
        return [Path(self.tower)] if Path(self.tower).is_dir() else []

    def fetch_other_weights(self) -> None:
        """Download the vision tower, if the checkpoint has no copy of it."""
        for path in self.folder.glob("[!.]*.safetensors"):
            with safe_open(path, "pt") as file:
                keys = file.keys()
            if any("vision_tower" in key for key in keys):
                return
        model_folder(self.tower)

    def complete(self, model: Any, missing: Collection[str]) -> set[str]:
        """A checkpoint that has no copy of its vision tower gets the one that it names."""
        still_missing = set(missing)
        tower_weights = {name for name in missing if name.startswith(TOWER)}
        if len(tower_weights) < len(model.get_submodule(TOWER).state_dict()):
            return still_missing  # it has a copy, which is incomplete
        for path in model_folder(self.tower).glob("*.safetensors"):
            with safe_open(path, "pt") as file:
                for key in file.keys():  # noqa: SIM118
                    name = f"{TOWER}.vision_model.{key.removeprefix('vision_model.')}"
                    if name in tower_weights:
                        model.get_parameter(name).data.copy_(file.get_tensor(key))
                        still_missing.discard(name)
        return still_missing

    def render(self, question: str, *, video: bool = True) -> str:
        """The prompt is the makers' `qwen_2` conversation."""
        system = self.as_text(self.settings.system_prompt or SYSTEM)
        return PROMPT.format(system, f"{PLACEHOLDER}\n{question}" if video else question)

    def end_of_turn(self) -> int:
        """The token is fixed, since the checkpoint has no chat template to read it from."""
        return int(self.tokenizer.convert_tokens_to_ids("<|im_end|>"))

    def process(self, view: View, question: str) -> Tensors:
        """Prepare the pixels as the makers' code does, and repeat the placeholder for each feature."""
        frames = view.frames()
        count, height, width, _ = frames.shape
        squares = np.stack([_pad_to_square(frame, self.config.vision_config.image_size) for frame in frames])
        pixels = torch.from_numpy(squares).permute(0, 3, 1, 2)  # frames × 3 × side × side

        kept_rows, kept_columns = self.config.kept_grid(width, height)
        tokens_per_frame = len(kept_rows) * (len(kept_columns) + 1)  # a newline ends each row
        text = self.render(question).replace(PLACEHOLDER, PLACEHOLDER * (count * tokens_per_frame))
        return {
            "input_ids": self.tokenizer(text, return_tensors="pt")["input_ids"],
            "pixel_values": pixels.contiguous() / 127.5 - 1,
            "image_sizes": torch.tensor([[width, height]] * count),
        }

    def encode(self, model: Any, pixels: Tensors) -> Tensors:
        return {"embeddings": rows(model.model.get_image_features(**pixels))}


def _pad_to_square(frame: Frames, side: int) -> Frames:
    height, width, _ = frame.shape
    longest = max(width, height)
    square = Image.new("RGB", (longest, longest), GREY)
    square.paste(Image.fromarray(frame), ((longest - width) // 2, (longest - height) // 2))
    return np.asarray(square.resize((side, side), Image.Resampling.BICUBIC))
