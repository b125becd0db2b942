"""What the host keeps about answers: one that is being decoded, and the reference's results on earlier ones."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from torch import Tensor

from s3t.backbones.base import Request
from s3t.engine.decoding import Start, Trace
from s3t.engine.sampling import Sampling

MAX_REFERENCE_BYTES = 256 * 2**20  # 640 answers of an 8B model


@dataclass(eq=False)
class Answer:
    """An answer, from its draft to its end."""

    question: Sequence[int]
    draft: Sequence[int]
    limit: int
    ends: Collection[int]
    has_stopped: Callable[[Sequence[int]], bool]
    """Whether these tokens hold a stop string."""
    sampling: Sampling | None
    tokens: list[int] = field(default_factory=list)

    @property
    def is_finished(self) -> bool:
        """At an end token, a stop string or the limit."""
        has_ended = any(token in self.ends for token in self.tokens[-1:])
        return has_ended or len(self.tokens) >= self.limit or self.has_stopped(self.tokens)

    def guess(self) -> Sequence[int]:
        """What the next pass checks: at first, all of the draft that scoring it would run."""
        return () if self.tokens else self.draft[: self.limit][:-1]

    def text(self) -> tuple[int, ...]:
        """What the next pass runs after the video."""
        return *self.question, *self.tokens, *self.guess()

    def confirm(self, choices: Sequence[int]) -> None:
        """Take that pass's choices, up to the first that differs from the guess."""
        for choice, guessed in zip(choices, [*self.guess(), None], strict=True):
            self.tokens.append(choice)
            if choice != guessed or self.is_finished:
                return

    def extend(self, tokens: Sequence[int]) -> None:
        """Take a decoder's tokens, which may run on past a stop string."""
        whole = [*self.tokens, *tokens]
        length = bisect_left(range(len(whole)), True, key=lambda length: self.has_stopped(whole[:length]))
        self.tokens = whole[:length]

    def start(self, trace: Trace, video: int, offset: int, next_position: Tensor, room: int) -> Start:
        """Where a decoder takes over, for at most `room` tokens. This answer's text began at the key `offset`."""
        own = range(offset, offset + len(self.question) + len(self.tokens) - 1)
        limit = min(room, self.limit - len(self.tokens))
        return Start(
            trace, video, own, next_position, list(self.tokens), self.draft, limit, self.sampling, self.has_stopped
        )


class ReferenceResults:
    """The base's last hidden states on each view's latest answer. They stay right for as long as that answer does."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str, str, str], tuple[list[int], Tensor]] = {}
        self._bytes = 0

    def remember(self, view_key: str, request: Request, compute: Callable[[], Tensor]) -> Tensor:
        """When full, it keeps what it has: in epochs, dropping the oldest would miss every time."""
        key, answer = (view_key, request.question, request.start), list(request.answer)
        if key in self._kept:
            if self._kept[key][0] == answer:
                return self._kept[key][1]
            self._bytes -= self._kept.pop(key)[1].nbytes
        hidden = compute()
        if self._bytes + hidden.nbytes <= MAX_REFERENCE_BYTES:
            self._kept[key] = answer, hidden
            self._bytes += hidden.nbytes
        return hidden
