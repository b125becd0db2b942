"""The work that `self_check` judges. It is made so that a fault changes its results by far more than rounding does.

The adapter is random, since a new one's B is zero. Half of its inputs are dropped, so that a wrong mask shows. Some
videos are short, since a few wrong keys among thousands would average out.
"""

from collections.abc import Callable, Collection, Sequence
from copy import copy

import torch
from torch import Tensor

from s3t.adapters.adapter import Adapter, Factors
from s3t.engine.cuda.attention import CUDNN_FROM
from s3t.engine.cuda.graphs import Graphs, graph_shape
from s3t.engine.cuda.self_check import Results, Run, nudged
from s3t.engine.decoding import Decoder, Start
from s3t.engine.dropout import Dropout
from s3t.engine.kernels import Encode, Kernels
from s3t.engine.keys_values import KeysValues
from s3t.engine.language import LanguageModel
from s3t.engine.lora import Lora
from s3t.engine.passes import Pass, Segment, Video
from s3t.storage.cache import Tensors

# The long video comes first. The compiler tunes its kernels for the first length that it sees.
LONG_VIDEO, SHORT_VIDEO, TEXT = CUDNN_FROM + 40, 12, 20
DECODED_VIDEOS = (300, SHORT_VIDEO)
DECODING_STEPS = 2
DROPOUT = 0.5
UPDATE_SIZE = 0.2  # of a layer's input
TOKEN_IDS = 100  # every vocabulary has as many
FORCED_TOKEN = 5


class RandomAdapter:
    """Random factors for some of a `Lora`'s layers, with its shapes, and with dropout if it has any."""

    def __init__(self, like: Lora, layers: Collection[str], seed: int = 0) -> None:
        factors = {}
        for index, (layer, (a, b, _)) in enumerate(like.adapter.factors.items()):
            if layer in layers:
                generator = torch.Generator().manual_seed(2 * index + seed)
                factors[layer] = Factors(_random_like(a, generator), _random_like(b, generator), UPDATE_SIZE)
        self.adapter = Adapter(factors, "", DROPOUT if like.dropout else 0)
        self._joins = [group for groups in like.groups for group in groups]
        self._dtype = like.stacks[0].dtype if factors else torch.float32
        has_dropout = like.dropout and factors
        self._dropout = Dropout.draw(DROPOUT, seed, list(factors), like.stacks[0]) if has_dropout else None

    def lora(self, run: Run) -> Lora:
        """The plain path runs each layer by itself, so that the joining of layers is checked too."""
        return Lora(self.adapter, self._dtype, self._dropout, self._joins if run is Run.FAST else ())

    def with_gradients(self, results: Results) -> Results:
        """The results, and a row for each trained factor: its gradient of a random projection of the results."""
        outputs = [each for tensors in results.values() for each in tensors if each.requires_grad]
        detached = {name: [each.detach() for each in tensors] for name, tensors in results.items()}
        if not outputs:
            return detached
        generator = torch.Generator(outputs[0].device).manual_seed(0)
        directions = []
        for output in outputs:  # long and short ones count alike, and the sum stays within float16's range
            directions.append(torch.empty_like(output).normal_(0, output.numel() ** -0.5, generator=generator))
        trained = [each for each in self.adapter.tensors().values() if each.requires_grad]
        gradients = torch.autograd.grad(outputs, trained, directions, materialize_grads=True)
        return detached | {"gradients": [each.reshape(1, -1) for each in gradients]}


def passes(model: LanguageModel, adapter: RandomAdapter, fast: Kernels, run: Run) -> Results:
    """Each kind of attention: a video with one text, then one more text on it, and then two."""
    model, lora = _for_run(model, run), adapter.lora(run)
    kernels = fast if run is Run.FAST else Kernels()
    hidden, cached = [], []
    for length in (LONG_VIDEO, SHORT_VIDEO):
        first = _segment(model, length)
        hidden += Pass(model, kernels, [first]).run(lora).hidden
        # Nothing else of a video's rows comes out of a pass.
        cached += [each[:length].flatten(1) for each in first.past.layers[-1]]
        for count in (1, 2):
            texts = [_tokens(TEXT, seed).tolist() for seed in range(count)]
            hidden += Pass(model, kernels, [Segment(first.past, first.next_position, texts)]).run(lora).hidden
    return adapter.with_gradients({"hidden states": hidden, "keys and values": cached})


def frames(encode: Encode, pixels: Tensors, adapter: RandomAdapter, fast: Kernels, run: Run) -> Results:
    """The first frames that there are to encode."""
    if run is Run.NUDGED:
        pixels = {key: nudged(value) if key.startswith("pixel_values") else value for key, value in pixels.items()}
    features = encode(fast if run is Run.FAST else Kernels(), adapter.lora(run), pixels)
    return adapter.with_gradients({"visual features": list(features.values())})


@torch.no_grad()
def decoding(model: LanguageModel, adapters: Sequence[RandomAdapter], graphs: Graphs, run: Run) -> Results:
    """Two rounds, each with its own video and adapter. The second replays a graph that the first has captured."""
    model, logits = _for_run(model, run), []
    no_ends = torch.empty(0, dtype=torch.long, device=model.device)
    # A near tie would let the runs decode different tokens, so only one is allowed.
    vocabulary = torch.arange(model.head.base.out_features)
    banned = vocabulary[vocabulary != FORCED_TOKEN].to(model.device)
    for length, adapter in zip(DECODED_VIDEOS, adapters, strict=True):
        starts, lora = _starts(model, length, adapter.lora(Run.PLAIN)), adapter.lora(run)
        decoder = graphs.decoder(lora, starts) if run is Run.FAST else Decoder(model, lora, graph_shape(model, starts))
        decoder.load(starts, no_ends, banned)
        logits += [decoder.advance().clone() for _ in range(DECODING_STEPS)]
    return {"logits": logits}


def _starts(model: LanguageModel, video_length: int, lora: Lora) -> list[Start]:
    """Two answers about one video, each with a draft."""
    segment = _segment(model, video_length, texts=2)
    (trace,) = Pass(model, Kernels(), [segment]).run(lora).traces
    starts = []
    for index in range(2):
        own = range(video_length + index * TEXT, video_length + (index + 1) * TEXT)
        draft = _tokens(TEXT, video_length + index).tolist()
        starts.append(Start(trace, video_length, own, segment.next_position, draft[:1], draft, limit=TEXT))
    return starts


def _segment(model: LanguageModel, video_length: int, texts: int = 1) -> Segment:
    tokens = _tokens(video_length, seed=video_length)
    video = Video(model.embed(tokens), model.first_position + torch.arange(video_length), tokens)
    questions = [_tokens(TEXT, seed).tolist() for seed in range(2, 2 + texts)]
    return Segment(KeysValues(video_length), model.first_position + video_length, questions, video)


def _for_run(model: LanguageModel, run: Run) -> LanguageModel:
    if run is not Run.NUDGED:
        return model
    embed: Callable[[Tensor], Tensor] = model.embeddings
    changed = copy(model)
    changed.embeddings = lambda tokens: nudged(embed(tokens))
    return changed


def _tokens(count: int, seed: int) -> Tensor:
    return torch.randint(TOKEN_IDS, (count,), generator=torch.Generator().manual_seed(seed))


def _random_like(factor: Tensor, generator: torch.Generator) -> Tensor:
    """Multiplying by it keeps a vector's size."""
    drawn = torch.empty(factor.shape).normal_(0, factor.shape[1] ** -0.5, generator=generator)
    return drawn.to(factor.device).requires_grad_(factor.requires_grad)
