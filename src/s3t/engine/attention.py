"""Attention masks, and attention in plain PyTorch. Queries, keys and values are tokens × heads × head_dim."""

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
ANY_SHAPE_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
MAX_PACKED_TOKENS_ON_CPU = 192  # a CPU computes every masked score too, so more are cheaper a text at a time
MASK_ALIGNMENT = 16  # a mask whose rows aren't aligned is copied at every call


def round_up(number: int, multiple: int) -> int:
    return number + -number % multiple


class AttentionMask(ABC):
    """Any mask but the square causal one, for which functions take None."""

    def __init__(self) -> None:
        self._biases: dict[torch.device, Tensor] = {}

    @abstractmethod
    def visible(self, device: torch.device) -> Tensor:
        """True where a query sees a key: queries × keys."""

    def bias(self, like: Tensor) -> Tensor:
        """The mask as 0 and -inf, to add to the scores. It is built once for all the layers on a device."""
        if like.device not in self._biases:
            visible = self.visible(like.device)
            query_count, key_count = visible.shape
            padded = like.new_full((query_count, round_up(key_count, MASK_ALIGNMENT)), -torch.inf)
            self._biases[like.device] = padded[:, :key_count].masked_fill_(visible, 0)
        return self._biases[like.device]


class PackedMask(AttentionMask):
    """Texts laid end to end after a shared prefix. Each sees the prefix and its own past, and no other text.

    The queries are the texts' tokens. The keys are the prefix's, and then theirs. With a sliding `window`, a query sees
    only that many of its latest keys.
    """

    def __init__(self, prefix_length: int, text_lengths: Sequence[int], window: int | None = None) -> None:
        super().__init__()
        self.prefix_length = prefix_length
        self.text_lengths = text_lengths
        self.window = window
        lengths = torch.tensor(text_lengths, dtype=torch.long)
        first_keys = prefix_length + lengths.cumsum(0) - lengths
        self.text_starts = first_keys.repeat_interleave(lengths, output_size=sum(text_lengths))
        """For each query, the first key of its own text."""

    @property
    def is_causal(self) -> bool:
        """With one text and no window, this is a causal mask that is aligned with the last key."""
        return len(self.text_lengths) == 1 and not self.window

    @cached_property
    def masks_by_text(self) -> list["PackedMask | None"]:
        """Each text's mask if it were the only one after the prefix. Without a prefix that is the square causal one."""
        if not self.prefix_length:
            return [None] * len(self.text_lengths)
        return [PackedMask(self.prefix_length, [length]) for length in self.text_lengths]

    def visible(self, device: torch.device) -> Tensor:
        keys = torch.arange(self.prefix_length + len(self.text_starts), device=device)
        queries = keys[self.prefix_length :, None]
        text_starts = to_device(self.text_starts, device)[:, None]
        in_own_past = (keys >= text_starts) & (keys <= queries)
        return within_window(in_own_past | (keys < self.prefix_length), self.window)


class BidirectionalMask(AttentionMask):
    """A square causal mask, except that tokens with the same group number, if it isn't 0, all see each other."""

    def __init__(self, groups: Tensor, window: int | None = None, *, window_cuts_groups: bool = False) -> None:
        super().__init__()
        self.groups = groups
        self.window = window or len(groups)
        self.window_cuts_groups = window_cuts_groups

    def visible(self, device: torch.device) -> Tensor:
        groups = to_device(self.groups, device)
        keys = torch.arange(len(groups), device=device)
        queries = keys[:, None]
        in_window = keys > queries - self.window
        in_same_group = (groups == groups[:, None]) & groups.bool()
        if self.window_cuts_groups:
            in_same_group = in_same_group & in_window
        return (in_window & (keys <= queries)) | in_same_group


def within_window(visible: Tensor, window: int | None) -> Tensor:
    """Keep the last `window` of each query's visible keys, which must lie in the order of their sequence."""
    if not window:
        return visible
    # Other texts may lie in between, so the distance is counted in visible keys and not in columns.
    return visible & (visible.cumsum(-1) > visible.sum(-1, keepdim=True) - window)


def video_masks(family: Family, layout: Tensors, windows: Iterable[int | None]) -> dict[int | None, AttentionMask]:
    """The mask among a video's tokens, for each of the blocks' sliding windows where it isn't simply causal."""
    groups = family.bidirectional_groups(layout)
    only_in_windows = family.bidirectional_only_in_windows
    masks: dict[int | None, AttentionMask] = {}
    for window in windows:
        if window:
            group_numbers = torch.zeros_like(layout["input_ids"][0]) if groups is None else groups
            masks[window] = BidirectionalMask(group_numbers, window, window_cuts_groups=only_in_windows)
        elif groups is not None and not only_in_windows:
            masks[window] = BidirectionalMask(groups)
    return masks


def attend(queries: Tensor, keys: Tensor, values: Tensor, scale: float, mask: AttentionMask | None) -> Tensor:
    """Grouped-query attention. Returns tokens × (heads × head_dim)."""
    if isinstance(mask, PackedMask) and not mask.window and queries.is_cpu:
        has_several_texts = len(mask.text_lengths) > 1
        if has_several_texts and len(queries) > MAX_PACKED_TOKENS_ON_CPU:
            return _attend_text_by_text(queries, keys, values, scale, mask)

    # The queries that share a KV head become the batch, over which the keys and values are broadcast. With a mask, or
    # in float32, `enable_gqa` would send a GPU to the kernel that writes out every score. Don't broadcast over the
    # heads' axis: before torch 2.14, the memory-efficient kernel then gives a lone last query the first one's mask
    # (pytorch/pytorch#191937). All three are queries_per_kv × kv_heads × tokens × head_dim.
    kv_heads = keys.shape[1]
    queries = queries.unflatten(1, (kv_heads, -1)).permute(2, 1, 0, 3)
    keys = keys.transpose(0, 1).expand(len(queries), -1, -1, -1)
    values = values.transpose(0, 1).expand(len(queries), -1, -1, -1)

    bias = mask.bias(queries) if mask else None
    with sdpa_kernel(ANY_SHAPE_BACKENDS):
        output = scaled_dot_product_attention(queries, keys, values, bias, is_causal=mask is None, scale=scale)
    return output.permute(2, 1, 0, 3).flatten(1)


def _attend_text_by_text(queries: Tensor, keys: Tensor, values: Tensor, scale: float, mask: PackedMask) -> Tensor:
    sizes = [mask.prefix_length, *mask.text_lengths]
    prefix_keys, *text_keys = torch.split(keys, sizes)
    prefix_values, *text_values = torch.split(values, sizes)
    outputs = []
    for index, text_queries in enumerate(torch.split(queries, sizes[1:])):
        visible_keys = torch.cat([prefix_keys, text_keys[index]])
        visible_values = torch.cat([prefix_values, text_values[index]])
        outputs.append(attend(text_queries, visible_keys, visible_values, scale, mask.masks_by_text[index]))
    return torch.cat(outputs)
