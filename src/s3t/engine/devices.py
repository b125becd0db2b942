"""Moving tensors to where the model is, without making the host wait for a GPU."""

from typing import Any

import torch
from torch import Tensor, nn

from s3t.storage.cache import Tensors


def device_of(module: nn.Module) -> torch.device:
    """Where a module computes. Under a device map, its weights may rest elsewhere."""
    for part in module.modules():
        accelerate_hook = getattr(part, "_hf_hook", None)
        device = getattr(accelerate_hook, "execution_device", None)
        if device is not None:
            return torch.device(device)
    return next(module.parameters()).device


def pinned(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor in page-locked memory, which a GPU can copy from while it works on something else."""
    return tensor.pin_memory() if device.type == "cuda" and tensor.is_cpu else tensor


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Queue the copy to a GPU behind its work. A plain `to` would wait for that work to end."""
    return pinned(tensor, device).to(device, non_blocking=device.type == "cuda")


def to_model(tensors: Tensors, model: Any) -> Tensors:
    """Move the tensors to the model's device, with pixels in its dtype."""
    return {key: to_device(value, model.device) for key, value in with_model_dtype(tensors, model).items()}


def with_model_dtype(tensors: Tensors, model: Any) -> Tensors:
    """Cast the pixels. Ids, grids and times keep their own dtypes."""
    return {key: value.to(model.dtype) if key.startswith("pixel_values") else value for key, value in tensors.items()}
