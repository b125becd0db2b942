"""Who may see whom in a pass, and attention in plain PyTorch. Queries, keys and values are tokens × heads × width."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from s3t.backbones.family import Family
from s3t.engine.devices import to_device
from s3t.storage.cache import Tensors

# cuDNN builds a plan for each new shape, at up to a second each. Only `cuda.attention` uses it, on padded lengths.
ANY_SHAPE = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
MOST_PACKED_ON_CPU = 192  # tokens. A CPU computes every masked score too, so more are cheaper a text at a time.
ALIGNMENT = 16  # a mask whose rows aren't aligned is copied at every call


class AttentionMask(ABC):
    """Anything other than a square causal mask, which goes by None."""

    def __init__(self) -> None:
        self._biases: dict[torch.device, Tensor] = {}

    @abstractmethod
    def visible(self, device: torch.device) -> Tensor:
        """Queries × keys."""

    def bias(self, like: Tensor) -> Tensor:
        """What is added to the scores. It is built once, for all the layers on a device."""
        if like.device not in self._biases:
            visible = self.visible(like.device)
            queries, keys = visible.shape
            padded = like.new_full((queries, keys + -keys % ALIGNMENT), -torch.inf)
            self._biases[like.device] = padded[:, :keys].masked_fill_(visible, 0)
        return self._biases[like.device]


class Packing(AttentionMask):
    """Texts laid end to end after a shared prefix. Each sees the prefix and its own past, and no other text."""

    def __init__(self, prefix: int, lengths: Sequence[int]) -> None:
        super().__init__()
        self.prefix, self.lengths = prefix, lengths
        sizes = torch.tensor(lengths, dtype=torch.long)
        self.starts = (prefix + sizes.cumsum(0) - sizes).repeat_interleave(sizes, output_size=sum(lengths))
        """For each query, the first key of its own text."""

    @property
    def is_causal(self) -> bool:
        """True for one text, where the mask is a causal one aligned with the last key."""
        return len(self.lengths) == 1

    @cached_property
    def each_alone(self) -> list["Packing | None"]:
        """Each text's mask if it were the only one after the prefix. Without a prefix that is a causal one."""
        return [Packing(self.prefix, [length]) if self.prefix else None for length in self.lengths]

    def visible(self, device: torch.device) -> Tensor:
        """The queries are the texts' tokens; the keys are the prefix's and theirs."""
        keys = torch.arange(self.prefix + len(self.starts), device=device)
        own = (keys >= to_device(self.starts, device)[:, None]) & (keys <= keys[self.prefix :, None])
        return own | (keys < self.prefix)


class BothWays(AttentionMask):
    """A causal mask, except that tokens with the same group number, if it isn't 0, all see each other."""

    def __init__(self, groups: Tensor, window: int | None = None, *, window_cuts_groups: bool = False) -> None:
        super().__init__()
        self.groups, self.window, self.window_cuts_groups = groups, window or len(groups), window_cuts_groups

    def visible(self, device: torch.device) -> Tensor:
        """Square, over the video's part of the prompt."""
        groups, places = to_device(self.groups, device), torch.arange(len(self.groups), device=device)
        near, together = places > places[:, None] - self.window, (groups == groups[:, None]) & groups.bool()
        return (near & (places <= places[:, None])) | (together & near if self.window_cuts_groups else together)


class Window(AttentionMask):
    """Of the keys that packed texts would see, only the latest."""

    def __init__(self, packing: Packing, size: int) -> None:
        super().__init__()
        self.packing, self.size = packing, size

    def visible(self, device: torch.device) -> Tensor:
        """In the shape of the packing's."""
        return latest(self.packing.visible(device), self.size)


def video_masks(family: Family, layout: Tensors, windows: Iterable[int | None]) -> dict[int | None, AttentionMask]:
    """The masks of a video's part of the prompt, for each of the blocks' windows where it isn't simply causal."""
    groups, masks = family.bidirectional_groups(layout), dict[int | None, AttentionMask]()
    for window in windows:
        if window:
            own = torch.zeros_like(layout["input_ids"][0]) if groups is None else groups
            masks[window] = BothWays(own, window, window_cuts_groups=family.bidirectional_only_in_windows)
        elif groups is not None and not family.bidirectional_only_in_windows:
            masks[window] = BothWays(groups)
    return masks


def latest(visible: Tensor, window: int | None) -> Tensor:
    """The last `window` of each query's visible keys, which must lie in the order of their sequence."""
    return visible if window is None else visible & (visible.cumsum(-1) > visible.sum(-1, keepdim=True) - window)


def attend(queries: Tensor, keys: Tensor, values: Tensor, scale: float, mask: AttentionMask | None) -> Tensor:
    """Tokens × (heads × width).

    Key heads become the batch, and are broadcast to their queries. `enable_gqa` with a mask, or in float32, would
    send a GPU to the kernel that writes out every score.
    """
    if queries.is_cpu and isinstance(mask, Packing) and len(mask.lengths) > 1 and len(queries) > MOST_PACKED_ON_CPU:
        return _attend_text_by_text(queries, keys, values, scale, mask)
    grouped = queries.unflatten(1, (keys.shape[1], -1)).permute(1, 2, 0, 3)
    keys, values = (each.transpose(0, 1)[:, None].expand(-1, grouped.shape[1], -1, -1) for each in (keys, values))
    bias = mask.bias(queries) if mask else None
    with sdpa_kernel(ANY_SHAPE):
        output = scaled_dot_product_attention(grouped, keys, values, bias, is_causal=mask is None, scale=scale)
    return output.permute(2, 0, 1, 3).flatten(1)


def _attend_text_by_text(queries: Tensor, keys: Tensor, values: Tensor, scale: float, packing: Packing) -> Tensor:
    sizes = [packing.prefix, *packing.lengths]
    prefix_keys, *text_keys = torch.split(keys, sizes)
    prefix_values, *text_values = torch.split(values, sizes)
    outputs = []
    for text, own_queries in enumerate(torch.split(queries, sizes[1:])):
        visible_keys = torch.cat([prefix_keys, text_keys[text]])
        visible_values = torch.cat([prefix_values, text_values[text]])
        outputs.append(attend(own_queries, visible_keys, visible_values, scale, packing.each_alone[text]))
    return torch.cat(outputs)
