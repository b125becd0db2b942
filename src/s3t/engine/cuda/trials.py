"""The work that `self_check` judges. It is made so that a fault changes its results by far more than rounding does.

The adapter is random, since a new one's B is zero. Half of its inputs are dropped, so that a wrong mask shows. Some
videos are short, since a few wrong keys among thousands would average out. A "video" here is just random tokens.
"""

from collections.abc import Callable, Collection, Sequence
from copy import copy

import torch
from torch import Tensor

from s3t.adapters.adapter import Adapter, Factors
from s3t.engine.cuda.attention import CUDNN_MIN_TOKENS
from s3t.engine.cuda.graphs import GraphDecoders, graph_shape
from s3t.engine.cuda.self_check import Results, Run, nudged
from s3t.engine.decoding import Continuation, Decoder, SpecialTokens
from s3t.engine.dropout import Dropout
from s3t.engine.kernels import Kernels, VisionPass
from s3t.engine.kv_cache import KVCache
from s3t.engine.language import LanguageModel
from s3t.engine.lora import Lora
from s3t.engine.passes import Pass, PromptGroup, VideoInputs
from s3t.storage.cache import Tensors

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

    def lora(self, run: Run) -> Lora:
        # The plain path runs each layer by itself, so that the joining of layers is checked too.
        joins = self._joins if run is Run.FAST else []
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


def passes(model: LanguageModel, adapter: RandomAdapter, fast: Kernels, run: Run) -> Results:
    """Run each kind of attention: a video with one text, then one more text on it, and then two."""
    model = _model_for(run, model)
    lora = adapter.lora(run)
    kernels = fast if run is Run.FAST else Kernels()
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
        for own in [texts[:1], texts] if run is Run.FAST else [texts[:1], *([text] for text in texts)]:
            later = PromptGroup(first.kv_cache, first.next_position, own)
            hidden += Pass(model, kernels, [later]).run(lora).hidden
    return adapter.with_gradients({"hidden states": hidden, "keys and values": cached})


def frames(encode: VisionPass, pixels: Tensors, adapter: RandomAdapter, fast: Kernels, run: Run) -> Results:
    """Encode the frames that the engine is about to."""
    if run is Run.NUDGED:
        pixels = {key: nudged(value) if key.startswith("pixel_values") else value for key, value in pixels.items()}
    kernels = fast if run is Run.FAST else Kernels()
    features = encode(kernels, adapter.lora(run), pixels)
    return adapter.with_gradients({"visual features": list(features.values())})


@torch.no_grad()
def decoding(model: LanguageModel, adapters: Sequence[RandomAdapter], decoders: GraphDecoders, run: Run) -> Results:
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
        rows = _two_continuations(model, video_length, adapter.lora(Run.PLAIN))
        lora = adapter.lora(run)
        decoder = decoders.decoder(lora, rows) if run is Run.FAST else Decoder(model, lora, graph_shape(model, rows))
        decoder.load(rows, special_tokens)
        logits += [decoder.run_step().clone() for _ in range(DECODING_STEPS)]
    return {"logits": logits}


def _two_continuations(model: LanguageModel, video_length: int, lora: Lora) -> list[Continuation]:
    """Two answers about one video, each with a draft."""
    group = _video_with_texts(model, video_length, text_count=2)
    (cache,) = Pass(model, Kernels(), [group]).run(lora).caches
    rows = []
    for index in range(2):
        text_start = video_length + index * TEXT_TOKENS
        draft = _random_tokens(TEXT_TOKENS, seed=video_length + index).tolist()
        row = Continuation(
            cache=cache,
            video_length=video_length,
            text_rows=range(text_start, text_start + TEXT_TOKENS),
            next_position=group.next_position,
            answer=draft[:1],
            draft=draft,
            max_new_tokens=TEXT_TOKENS,
        )
        rows.append(row)
    return rows


def _video_with_texts(model: LanguageModel, video_length: int, text_count: int) -> PromptGroup:
    token_ids = _random_tokens(video_length, seed=video_length)
    video = VideoInputs(model.embed(token_ids), model.first_position + torch.arange(video_length), token_ids)
    texts = [_random_tokens(TEXT_TOKENS, seed).tolist() for seed in range(2, 2 + text_count)]
    return PromptGroup(KVCache(video_length), model.first_position + video_length, texts, video)


def _model_for(run: Run, model: LanguageModel) -> LanguageModel:
    if run is not Run.NUDGED:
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
