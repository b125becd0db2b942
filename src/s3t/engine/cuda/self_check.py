"""Whether the fast path's results are the plain path's, within the plain path's own rounding error.

No fixed tolerance would do: that error differs a hundredfold between models and dtypes, and a fault can hide under a
loose one. So the plain path runs twice, once with its inputs nudged in their last bit. That makes every later rounding
fall anew, and the distance between those two runs is what rounding alone can do on this model and this card.

The trials are made so that a fault changes their results by far more than rounding does. The adapter is random, since a
new one's B is zero. Half of its inputs are dropped, so that a wrong mask shows. Some videos are short, since a few
wrong keys among thousands would average out. A "video" here is just random tokens.
"""

from collections.abc import Callable, Collection, Sequence
from copy import copy
from enum import Enum, auto

import torch
from torch import Tensor

from s3t.adapters.adapter import Adapter, Factors
from s3t.engine.cuda.attention import CUDNN_MIN_TOKENS
from s3t.engine.cuda.graphs import GraphDecoders, graph_shape
from s3t.engine.decoding import Answer, Continuation, Decoder, SpecialTokens
from s3t.engine.dropout import Dropout
from s3t.engine.kernels import Kernels, VisionPass
from s3t.engine.kv_cache import KVCache
from s3t.engine.language import LanguageModel
from s3t.engine.lora import Lora
from s3t.engine.passes import Pass, PromptGroup, VideoInputs
from s3t.storage.cache import Tensors

MARGIN = 3  # how many times that distance the fast path may be off
MIN_TOLERANCE = 1e-4  # for fp32, where a GPU's approximate exp and rsqrt err by more than rounding does

# Quantiles of the rows' errors. The median shows a fault that is everywhere, and the worst row one that is local.
QUANTILES = (0.5, 1.0)
# Rounding alone can send a token to another expert, which changes that token's row by far more than rounding.
QUANTILES_WITH_EXPERTS = (0.5, 0.8)

LONG_VIDEO_TOKENS = CUDNN_MIN_TOKENS + 40
SHORT_VIDEO_TOKENS = 12
TEXT_TOKENS = 20
PACKED_TOKENS = (TEXT_TOKENS, 45)  # one more than a kernel's tile of 32 or 64 queries, which is an edge of its code
DECODED_VIDEO_TOKENS = (300, SHORT_VIDEO_TOKENS)
DECODING_STEPS = 2
DROPOUT = 0.5
DELTA_SCALE = 0.2  # a delta's size, as a share of its layer's input
VOCABULARY = 100  # every real one is as large
FORCED_TOKEN = 5

Results = dict[str, list[Tensor]]
"""Tensors by what they are, such as "gradients". Each is rows × features, and every row is judged by itself."""


class TrialRun(Enum):
    """The three runs of a trial."""

    PLAIN = auto()
    NUDGED = auto()
    FAST = auto()


Trial = Callable[[TrialRun], Results]


def nudged(inputs: Tensor) -> Tensor:
    """Move most values to a neighbouring float, up or down."""
    is_up = torch.arange(inputs.numel(), device=inputs.device).view(inputs.shape) % 3 == 0
    half_a_bit = torch.where(is_up, 0.5, -0.5) * torch.finfo(inputs.dtype).eps
    return (inputs.float() + inputs.float() * half_a_bit).to(inputs.dtype)


def check(trial: Trial, on_failure: Callable[[Exception | str], None], *, has_experts: bool) -> None:
    """Run a trial. If the fast path fails it, `on_failure` gets what it raised, or how its results are off."""
    expected = trial(TrialRun.PLAIN)
    rounding = row_errors(trial(TrialRun.NUDGED), expected)
    quantiles = QUANTILES_WITH_EXPERTS if has_experts else QUANTILES
    try:
        errors = row_errors(trial(TrialRun.FAST), expected)
        if fault := disagreement(errors, rounding, quantiles):
            on_failure(fault)
    except Exception as error:  # whatever a driver, a compiler or a kernel raises, the plain path has just run
        on_failure(error)


def row_errors(found: Results, expected: Results) -> dict[str, Tensor]:
    """Each row's relative error, on the host. A norm over all rows would follow the few with massive activations."""
    errors = {}
    for name, tensors in expected.items():
        by_tensor = []
        for ours, plain in zip(found[name], tensors, strict=True):
            distance = (ours.float() - plain.float()).norm(dim=1)
            by_tensor.append(distance / plain.float().norm(dim=1).clamp(min=1e-20))
        errors[name] = torch.cat(by_tensor).cpu()
    return errors


def disagreement(errors: dict[str, Tensor], rounding: dict[str, Tensor], quantiles: tuple[float, ...]) -> str | None:
    """What is further off than `rounding` explains, in words. None if nothing is."""
    for name in errors:
        for quantile in quantiles:
            error = errors[name].quantile(quantile).item()
            explained = rounding[name].quantile(quantile).item()
            if not error <= max(MARGIN * explained, MIN_TOLERANCE):  # NaN fails too
                return f"its {name} are {error:.2%} off the plain path's, where rounding explains {explained:.2%}"
    return None


# The trials


class RandomAdapter:
    """Random factors for some of a `Lora`'s layers, with its shapes, and with dropout if it has any."""

    def __init__(self, like: Lora, layers: Collection[str], seed: int = 0) -> None:
        factors = {}
        for index, (layer, (a, b, _)) in enumerate(like.adapter.factors.items()):
            if layer in layers:
                generator = torch.Generator().manual_seed(2 * index + seed)
                factors[layer] = Factors(_random_like(a, generator), _random_like(b, generator), DELTA_SCALE)
        self.adapter = Adapter(factors, "", DROPOUT if like.dropout else 0)
        self._joins = [group for groups in like.groups_by_stack for group in groups]
        self._dtype = like.stacks[0].dtype if factors else torch.float32
        self._dropout: Dropout | None = None
        if like.dropout and factors:
            self._dropout = Dropout.draw(DROPOUT, seed, list(factors), like.stacks[0])

    def lora(self, run: TrialRun) -> Lora:
        # The plain path runs each layer by itself, so that the joining of layers is checked too.
        joins = self._joins if run is TrialRun.FAST else []
        return Lora(self.adapter, self._dtype, self._dropout, joins)

    def with_gradients(self, results: Results) -> Results:
        """The results, and a row for each trained factor: its gradient of a random projection of the results."""
        outputs = [tensor for tensors in results.values() for tensor in tensors if tensor.requires_grad]
        detached = {name: [tensor.detach() for tensor in tensors] for name, tensors in results.items()}
        if not outputs:
            return detached
        generator = torch.Generator(outputs[0].device).manual_seed(0)
        directions = []
        for output in outputs:  # long and short ones count alike, and the sum stays within float16's range
            directions.append(torch.empty_like(output).normal_(0, output.numel() ** -0.5, generator=generator))
        trained = [factor for factor in self.adapter.tensors().values() if factor.requires_grad]
        gradients = torch.autograd.grad(outputs, trained, directions, materialize_grads=True)
        return detached | {"gradients": [gradient.reshape(1, -1) for gradient in gradients]}


def passes(model: LanguageModel, adapter: RandomAdapter, fast: Kernels, run: TrialRun) -> Results:
    """Run each kind of attention: a video with one text, then one more text on it, and then two."""
    model = _model_for(run, model)
    lora = adapter.lora(run)
    kernels = fast if run is TrialRun.FAST else Kernels()
    hidden = []
    cached = []
    # The long video comes first. The compiler tunes its kernels for the first length that it sees.
    for video_length in (LONG_VIDEO_TOKENS, SHORT_VIDEO_TOKENS):
        first = _video_with_texts(model, video_length, text_count=1)
        hidden += Pass(model, kernels, [first]).run(lora).hidden
        # Nothing else of a video's rows comes out of a pass.
        keys, values = first.kv_cache.layers[-1].first(video_length)
        cached += [keys.flatten(1), values.flatten(1)]
        texts = [_random_tokens(length, seed).tolist() for seed, length in enumerate(PACKED_TOKENS)]
        # The plain path takes the texts one at a time, so that a fault in the mask of packed texts shows too.
        later_passes = [texts] if run is TrialRun.FAST else [[text] for text in texts]
        for own in [texts[:1], *later_passes]:
            later = PromptGroup(first.kv_cache, own)
            hidden += Pass(model, kernels, [later]).run(lora).hidden
    return adapter.with_gradients({"hidden states": hidden, "keys and values": cached})


def frames(encode: VisionPass, pixels: Tensors, adapter: RandomAdapter, fast: Kernels, run: TrialRun) -> Results:
    """Encode the frames that the engine is about to."""
    if run is TrialRun.NUDGED:
        pixels = {key: nudged(value) if key.startswith("pixel_values") else value for key, value in pixels.items()}
    kernels = fast if run is TrialRun.FAST else Kernels()
    features = encode(kernels, adapter.lora(run), pixels)
    return adapter.with_gradients({"visual features": list(features.values())})


@torch.no_grad()
def decoding(
    model: LanguageModel, adapters: Sequence[RandomAdapter], decoders: GraphDecoders, run: TrialRun
) -> Results:
    """Decode twice, each time with another video and adapter. The second replays a graph that the first captured."""
    model = _model_for(run, model)
    # A near tie would let the runs decode different tokens, so only one is allowed.
    vocabulary = torch.arange(model.head.base.out_features)
    special_tokens = SpecialTokens(
        end=torch.empty(0, dtype=torch.long, device=model.device),
        banned=vocabulary[vocabulary != FORCED_TOKEN].to(model.device),
    )
    logits = []
    for video_length, adapter in zip(DECODED_VIDEO_TOKENS, adapters, strict=True):
        rows = _two_continuations(model, video_length, adapter.lora(TrialRun.PLAIN))
        lora = adapter.lora(run)
        decoder = (
            decoders.decoder(lora, rows) if run is TrialRun.FAST else Decoder(model, lora, graph_shape(model, rows))
        )
        decoder.load(rows, special_tokens)
        logits += [decoder.run_step().clone() for _ in range(DECODING_STEPS)]
    return {"logits": logits}


def _two_continuations(model: LanguageModel, video_length: int, lora: Lora) -> list[Continuation]:
    """Two answers about one video, each with a draft."""
    group = _video_with_texts(model, video_length, text_count=2)
    rows = []
    for index, (cache, text_start) in enumerate(Pass(model, Kernels(), [group]).run(lora).caches):
        draft = _random_tokens(TEXT_TOKENS, seed=video_length + index).tolist()
        answer = Answer(question=(), draft=draft, max_tokens=TEXT_TOKENS, has_ended=lambda _: False, tokens=draft[:1])
        rows.append(Continuation(answer, cache, range(text_start, text_start + TEXT_TOKENS), TEXT_TOKENS))
    return rows


def _video_with_texts(model: LanguageModel, video_length: int, text_count: int) -> PromptGroup:
    token_ids = _random_tokens(video_length, seed=video_length)
    video = VideoInputs(model.embed(token_ids), model.first_position + torch.arange(video_length), token_ids)
    texts = [_random_tokens(TEXT_TOKENS, seed).tolist() for seed in range(2, 2 + text_count)]
    return PromptGroup(KVCache(video_length, model.first_position + video_length), texts, video)


def _model_for(run: TrialRun, model: LanguageModel) -> LanguageModel:
    if run is not TrialRun.NUDGED:
        return model
    embed: Callable[[Tensor], Tensor] = model.embeddings
    nudged_model = copy(model)
    nudged_model.embeddings = lambda token_ids: nudged(embed(token_ids))
    return nudged_model


def _random_tokens(count: int, seed: int) -> Tensor:
    return torch.randint(VOCABULARY, (count,), generator=torch.Generator().manual_seed(seed))


def _random_like(factor: Tensor, generator: torch.Generator) -> Tensor:
    """A random matrix that keeps the size of a vector's entries."""
    drawn = torch.empty(factor.shape).normal_(0, factor.shape[1] ** -0.5, generator=generator)
    return drawn.to(factor.device).requires_grad_(factor.requires_grad)
