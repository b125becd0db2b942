"""The methods by name, and which of a run's settings belong to which."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from s3t.messages import S3TError, choose, log
from s3t.method.base import Method, Specialist
from s3t.method.distillation.method import Distillation
from s3t.method.settings import MethodSettings
from s3t.method.supervised.method import Supervised
from s3t.method.timeline.method import TimelineMethod
from s3t.storage.files import Json

M = TypeVar("M", bound=type[Method[Any]])

METHODS: dict[str, type[Method[Any]]] = {
    "paper": Distillation,
    "timeline": TimelineMethod,
    "supervised": Supervised,
}
BUILT_IN = frozenset(METHODS)


def register_method(name: str) -> Callable[[M], M]:
    """A decorator for a subclass of `Method`, which the setting `method=name` then chooses."""
    if name in BUILT_IN:
        raise S3TError(f"'{name}' is a built-in method. Register yours under another name.")

    def register(method: M) -> M:
        METHODS[name] = method
        return method

    return register


def method_of(settings: Mapping[str, Any]) -> type[Method[Any]]:
    """The method that these settings name, or the default one."""
    return choose("method", str(settings.get("method", MethodSettings().method)), METHODS)


def specialist_of(origin: Json) -> type[Specialist[Any]] | None:
    """The class that routes an adapter's questions. None for most adapters, and if its method isn't registered."""
    method = METHODS.get(origin.get("specialist", ""))
    return method.specialist if method else None


def split_reply(reply: str, options: Sequence[str] = ()) -> tuple[str | None, str]:
    """The working that a specialist wrote before it answered, or None for any other reply, and the answer."""
    for method in METHODS.values():
        if method.specialist and (parts := method.specialist.split(reply, options)):
            return parts
    return None, reply


def is_supervised(settings: Json) -> bool:
    """Whether a run with these settings reads labels. False for a method that isn't registered here."""
    with suppress(S3TError):
        return method_of(settings).is_supervised(settings)
    return False


def takes_questions(settings: Json) -> bool:
    """Whether a run with these settings learns from a question file, which its setting `questions` names."""
    return "questions" in method_of(settings).Settings.model_fields


def all_keys() -> set[str]:
    """The top-level settings of every method."""
    return {key for method in METHODS.values() for key in method.Settings.model_fields}


def without_other_methods(settings: Mapping[str, Any], method: type[Method[Any]]) -> Json:
    """Drop the keys that only other methods have, since a study gives its settings to every run."""
    fields = {key: field for other in METHODS.values() for key, field in other.Settings.model_fields.items()}
    foreign = [key for key in settings if key in fields and key not in method.Settings.model_fields]
    for key in foreign:
        with suppress(ValidationError):
            if TypeAdapter(fields[key].rebuild_annotation()).validate_python(settings[key]) == fields[key].default:
                continue
        name = next(name for name, each in METHODS.items() if each is method)
        if key in method.refuses:
            raise S3TError(f"The method '{name}' has its own views, questions and objective. Leave out '{key}'.")
        log.warning("The method '%s' doesn't use the setting '%s'.", name, key)
    return {key: value for key, value in settings.items() if key not in foreign}
