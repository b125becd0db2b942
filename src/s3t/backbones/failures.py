"""Recognising and rewording the errors that libraries raise while a model loads or its processor runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from json import JSONDecodeError

from safetensors import SafetensorError

from s3t.messages import S3TError

OUT_OF_MEMORY_SIGNS = ("out of memory", "can't allocate memory", "not enough memory", "std::bad_alloc")
DAMAGE = (JSONDecodeError, UnicodeDecodeError, SafetensorError)
LONGEST_MESSAGE = 1000  # transformers lists every model class in some


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the host or a device ran out of memory. PyTorch has no one type for that."""
    says_so = any(sign in str(error).lower() for sign in OUT_OF_MEMORY_SIGNS)
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and says_so)


@contextmanager
def named_failure(what: str) -> Iterator[None]:
    """Turn a library's error into ours: `what` failed, and then that error in its own words.

    The checkpoint's files are blamed only when one of them couldn't be parsed.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, S3TError) or is_out_of_memory(error):
            raise
        chain = _with_causes(error)
        lines = [f"{what}. {_described(error)}"]
        if str(chain[-1]) not in str(error):
            lines.append(f"It began with {_described(chain[-1])}")
        if any(isinstance(each, DAMAGE) for each in chain):
            lines.append("One of its files is damaged. Download or copy it again.")
        raise S3TError("\n".join(lines)) from error


def _with_causes(error: BaseException) -> list[BaseException]:
    """The error, then the one that it was raised from, and so on. A library's own often hides the real cause."""
    chain = [error]
    while True:
        last = chain[-1]
        earlier = last.__cause__ if last.__suppress_context__ else last.__context__
        if earlier is None or earlier in chain:
            return chain
        chain.append(earlier)


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()[:LONGEST_MESSAGE]}"
