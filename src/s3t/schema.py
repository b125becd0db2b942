"""Validated settings from YAML files and `KEY=VALUE` flags."""

import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from s3t.messages import S3TError, suggestion
from s3t.storage.files import Json
from s3t.storage.text import MAX_NESTING, read_text

MAX_SETTINGS_BYTES = 2**20
MAX_SETTINGS_VALUES = 20_000
YAML_NULLS = ("", "~", "null", "Null", "NULL")


class Schema(BaseModel):
    """Settings that are frozen, and refuse keys that they don't know."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def build(cls, *layers: Mapping[str, Any]) -> Self:
        """Make settings from layers of values, of which later ones win. Keys may be nested or dotted."""
        return cls.checked(merge(*layers))

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """Make settings from nested values. A mistake becomes an `S3TError` that names its key."""
        try:
            return cls.model_validate(values)
        except ValidationError as failure:
            raise S3TError("\n".join(cls._explain(error) for error in failure.errors()[:10])) from None

    @classmethod
    def among(cls, *layers: Mapping[str, Any]) -> Self:
        """Like `build`, for values that also hold other schemas' settings. Those are passed over."""
        return cls.checked({key: value for key, value in merge(*layers).items() if key in cls.model_fields})

    @classmethod
    def defaults(cls) -> Json:
        """The default of each setting that has one."""
        return cls.model_construct().model_dump(mode="json", warnings=False)

    @classmethod
    def dotted_keys(cls) -> Iterator[str]:
        """Every key as `--set` spells it, the groups included."""
        for name, field in cls.model_fields.items():
            yield name
            if isinstance(field.annotation, type) and issubclass(field.annotation, Schema):
                yield from (f"{name}.{key}" for key in field.annotation.dotted_keys())

    @classmethod
    def _explain(cls, error: Mapping[str, Any]) -> str:
        key = ".".join(map(str, error["loc"]))
        if error["type"] == "extra_forbidden":
            return f"Unknown setting '{key}'. {cls._suggest(key)}"
        if error["type"] == "missing":
            return f"The setting '{key}' is required."
        message = error["msg"].removeprefix("Value error, ")
        if error["type"] == "value_error":  # from one of our validators
            return f"{key}: {message}." if key else f"{message}."
        return f"The setting '{key}' can't be {error['input']!r:.80}: {message[0].lower()}{message[1:]}."

    @classmethod
    def _suggest(cls, key: str) -> str:
        known = list(cls.dotted_keys())
        if nearest := get_close_matches(key, known, n=1, cutoff=0.8):
            return suggestion(nearest[0], known)
        # The key may be right but for its group, as `lr` is for `optimizer.lr`.
        by_last_part = {name.rpartition(".")[2]: name for name in reversed(known)}
        if nearest := get_close_matches(key.rpartition(".")[2], by_last_part, n=1, cutoff=0.7):
            return suggestion(by_last_part[nearest[0]], known)
        return suggestion(key, known)


def merge(*layers: Mapping[str, Any]) -> Json:
    """Merge layers of nested or dotted values into nested ones. Later layers win."""
    merged: Json = {}
    for layer in layers:
        for dotted, value in layer.items():
            if str(dotted).count(".") > MAX_NESTING:
                raise S3TError(f"A setting's name has more than {MAX_NESTING} parts.")
            key, _, rest = str(dotted).partition(".")
            if rest:
                value = {rest: value}
            if isinstance(value, Mapping):
                earlier = merged.get(key)
                value = merge(earlier if isinstance(earlier, dict) else {}, value)
            merged[key] = value
    return merged


def parse_assignments(assignments: Iterable[str]) -> Json:
    """Parse `--set KEY=VALUE` flags. Lists go in brackets.

    Other values stay text for the schema to convert, so that a probe needs no YAML quoting.
    """
    values: Json = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise S3TError(f"--set needs KEY=VALUE, as in optimizer.lr=1e-5, but got '{assignment}'.")
        is_yaml = text == "null" or (text.startswith("[") and text.endswith("]"))
        values[key.strip()] = _parse_yaml(text, f"--set {key}") if is_yaml else text
    return values


def read_yaml(path: Path) -> Json:
    """Read a YAML mapping, within the limits on size and depth. A key that is given twice is refused."""
    values = _parse_yaml(read_text(path, MAX_SETTINGS_BYTES), path)
    if not isinstance(values, dict | None):
        raise S3TError(f"{path} must hold lines of 'key: value'.")
    return values or {}


def read_yaml_as_text(path: Path) -> Any:
    """Read YAML or JSON in which nothing becomes a number or a boolean, so `no`, `007` and `1:05` stay as typed.

    A key whose value is `null` or empty is left out.
    """
    text = read_text(path, MAX_SETTINGS_BYTES)
    if text.lstrip().startswith(("[", "{")):
        text = text.replace("\t", " ")  # JSON may be indented with tabs, which PyYAML refuses
    return _parse_yaml(text, path, _TextLoader)


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class _TextLoader(_Loader):
    yaml_implicit_resolvers = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        for key, value in node.value:
            if isinstance(value, yaml.ScalarNode) and value.style is None and value.value in YAML_NULLS:
                del mapping[self.construct_object(key)]
        return mapping

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str:
        text = super().construct_scalar(node)
        if isinstance(node, yaml.ScalarNode) and node.style is None:
            _refuse_cut_text(node)
        # JSON escapes an emoji as two UTF-16 code units, and PyYAML leaves them apart.
        return text.encode("utf-16", "surrogatepass").decode("utf-16")


def _refuse_cut_text(node: yaml.ScalarNode) -> None:
    """In `bay #1?`, YAML takes all from the # for a comment. Refuse a comment that reads as the rest of the text."""
    comment = (node.end_mark.buffer or "")[node.end_mark.pointer :].partition("\n")[0].rstrip("\0 ")
    is_complete = node.value.endswith("?") or node.value.isdigit()
    if not is_complete and re.match(r" +#([^\s#]| *\d|.*\?$)", comment):
        problem = f"'{comment.strip()}' is read as a comment. If it is part of the text, put the whole text in quotes"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.end_mark)


# YAML 1.1 reads 1e-5 as text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+0123456789.")
)


def _parse_yaml(text: str, source: object, loader: type[_Loader] = _Loader) -> Any:
    try:
        _check_size(text, source)
        return yaml.load(text, loader)
    except (yaml.YAMLError, ValueError) as error:
        raise S3TError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None


def _check_size(text: str, source: object) -> None:
    """Count values as they will be once aliases are expanded, without expanding them."""
    values = 0
    opened: list[tuple[str | None, int]] = []  # each unfinished list or mapping: its anchor, and the count before it
    anchored: dict[str | None, int] = {}  # how many values each anchor stands for
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            anchored[event.anchor] = MAX_SETTINGS_VALUES  # an alias inside its own anchor never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            anchored[anchor] = values - before
        values += anchored.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MAX_NESTING or values > MAX_SETTINGS_VALUES:
            raise S3TError(f"{source} is over the limit of {MAX_NESTING} levels or {MAX_SETTINGS_VALUES} values.")
