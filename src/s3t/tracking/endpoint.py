"""Reading frames with a model behind an OpenAI-compatible server, such as vLLM, Ollama or llama.cpp."""

import math
import os
import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from functools import partial
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from s3t.messages import S3TError, first_line
from s3t.storage.hashes import digest
from s3t.tracking.pictures import as_jpeg
from s3t.tracking.reading import FrameReadings
from s3t.tracking.states import Kind, State
from s3t.video import Clip
from s3t.video.clip import READER_VERSION

KEY_VARIABLE = "OPENAI_API_KEY"
IN_FLIGHT = 4
FRAMES_AT_ONCE = 32
SENT_SIDE = 1024
MAX_TOKENS = 16
ALTERNATIVES = 20  # for each token. vLLM, Ollama and OpenAI allow no more.
# What a reply without log-probabilities counts for. It is too little to settle "no change" on a model's word alone.
PLAIN_PROBABILITY = 0.8
UNSEEN = 1e-6  # the probability of a value that isn't among the alternatives


class EndpointReader:
    """A `Reader` that sends one request for each frame and state."""

    def __init__(self, endpoint: str, model: str, timeout: float) -> None:
        address = urlsplit(endpoint)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise S3TError("--endpoint needs the server's whole address, as in http://localhost:8000/v1.")
        if "@" in address.netloc or address.query:
            raise S3TError(f"--endpoint goes into the outputs, so it can't hold a secret. Set {KEY_VARIABLE}.")
        if not timeout > 0:
            raise S3TError("--timeout must be more than 0 seconds.")
        if find_spec("openai") is None:
            raise S3TError("--endpoint needs openai. Install the `endpoint` extra, or `pip install openai`.")
        import openai

        self.name = model
        self.endpoint = endpoint
        self.frames_read = 0
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        self._client = openai.OpenAI(base_url=endpoint, api_key=self._key or "none", timeout=timeout)
        self._takes_logprobs = True

    def key(self, state: State) -> str:
        """The address is part of the key, since some servers ignore the model's name."""
        return digest(self.endpoint.rstrip("/"), self.name, _prompt(state), state.values, READER_VERSION)

    def read(self, clip: Clip, wanted: Mapping[int, Sequence[State]]) -> Iterator[FrameReadings]:
        """Yield readings as they arrive. After a failure, the requests in flight are still collected."""
        frames = sorted(wanted)
        pool = ThreadPoolExecutor(IN_FLIGHT, "s3t-request")
        try:
            for first in range(0, len(frames), FRAMES_AT_ONCE):
                chunk = frames[first : first + FRAMES_AT_ONCE]
                pictures = clip.read(chunk, *clip.size_within(SENT_SIDE))
                requests = {
                    pool.submit(self._read_frame, as_jpeg(picture), wanted[frame]): frame
                    for frame, picture in zip(chunk, pictures, strict=True)
                }
                yield from self._results(requests)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _results(self, requests: Mapping[Future[dict[State, list[float]]], int]) -> Iterator[FrameReadings]:
        failure = None
        for request in as_completed(requests):
            if request.cancelled():
                continue
            if error := request.exception():
                failure = failure or error
                for each in requests:
                    each.cancel()
            else:
                self.frames_read += 1
                yield requests[request], request.result()
        if failure:
            raise failure

    def _read_frame(self, jpeg: bytes, states: Sequence[State]) -> dict[State, list[float]]:
        import openai

        try:
            return {state: reading_of(self._ask(jpeg, _prompt(state)), state) for state in states}
        except openai.APITimeoutError:
            cause = "it didn't answer in time. Raise --timeout, or use a smaller model"
        except openai.APIConnectionError:
            cause = "it can't be reached. Check that it is running, and its address"
        except openai.RateLimitError:
            cause = "it limits the rate of requests. Wait a while"
        except (openai.AuthenticationError, openai.PermissionDeniedError):
            cause = f"it refuses the key. Set {KEY_VARIABLE}"
        except openai.APIError as error:
            said = str(error).replace(self._key, "***") if self._key else str(error)
            cause = f"{first_line(Exception(said))}. Check --model, and that the address ends in /v1"
        except (AttributeError, LookupError, TypeError, ValueError):
            cause = "its reply is no chat completion. Check that the address ends in /v1"
        raise S3TError(
            f"The server at {self.endpoint} failed: {cause}. The same command resumes, with the readings so far."
        )

    def _ask(self, jpeg: bytes, prompt: str) -> Any:
        import openai

        image = {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{b64encode(jpeg).decode()}"}}
        messages: Any = [{"role": "user", "content": [image, {"type": "text", "text": prompt}]}]
        create = self._client.chat.completions.create
        request = partial(create, model=self.name, messages=messages, max_tokens=MAX_TOKENS, temperature=0)
        if self._takes_logprobs:
            try:
                return request(logprobs=True, top_logprobs=ALTERNATIVES).choices[0]
            except (openai.BadRequestError, openai.UnprocessableEntityError):
                pass  # if the log-probabilities weren't the cause, the plain request fails too
        choice = request().choices[0]
        self._takes_logprobs = False
        return choice


def _prompt(state: State) -> str:
    """Choose one wording, since each costs a request. A list of options offers "other", so no value is forced."""
    if state.kind is Kind.OPTIONS:
        return f'{state.question}\nOptions: {", ".join(state.values)}.\nAnswer with one of them, or with "other".'
    return state.prompts[0]


def reading_of(choice: Any, state: State) -> list[float]:
    """Each value's probability, from a chat completion's choice.

    The first word of the reply is where the model decides. The token that it chose there stands for the value of the
    whole reply, so 25 isn't taken for 2. Each alternative stands for the one value that it spells or begins.
    """
    reply = choice.message.content or ""
    if choice.finish_reason == "length" and (not reply.strip() or reply.lstrip().startswith("<think")):
        raise S3TError(
            "The served model thinks before it answers. Serve it with thinking off, or use its instruct version."
        )
    value_of = {spelling.casefold(): value for value, own in state.spellings.items() for spelling in own}
    said = _value_in(reply, value_of, state)
    tokens = [each for each in getattr(choice.logprobs, "content", None) or () if _word(each.token)]
    probabilities: dict[str | None, float] = defaultdict(float)
    if tokens and tokens[0].top_logprobs and (said is None or said in _begun_by(tokens[0].token, value_of)):
        for alternative in tokens[0].top_logprobs:
            begun = {value_of[word]} if (word := _word(alternative.token)) in value_of else _begun_by(word, value_of)
            if word == _word(tokens[0].token):
                probabilities[said] += math.exp(alternative.logprob)
            elif len(begun) == 1:
                probabilities[begun.pop()] += math.exp(alternative.logprob)
    elif said:
        probabilities = dict.fromkeys(state.values, (1 - PLAIN_PROBABILITY) / len(state.values))
        probabilities[said] = PLAIN_PROBABILITY
    return [max(probabilities.get(value, 0), UNSEEN) for value in state.values]


def _value_in(reply: str, value_of: Mapping[str, str], state: State) -> str | None:
    """The value with which the reply begins, or else the only one that it names."""
    spellings = "|".join(map(re.escape, sorted(value_of, key=len, reverse=True)))
    text = reply.casefold().strip(" \n*\"'`")
    matches = list(re.finditer(rf"(?<![\w-])(?:{spellings})(?![\w-])", text))
    if matches and matches[0].start() == 0:
        return value_of[matches[0][0]]
    named = {value_of[match[0]] for match in matches}
    is_negated = re.search(r"\bnot\b|n't\b", text) and state.kind is not Kind.YES_OR_NO
    return named.pop() if len(named) == 1 and not is_negated else None


def _word(token: str) -> str:
    return token.casefold().strip(" \n*\"'`.▁ġ")


def _begun_by(token: str, value_of: Mapping[str, str]) -> set[str]:
    word = _word(token)
    return {value for spelling, value in value_of.items() if word and spelling.startswith(word)}
