"""Nested JSON as flat rows. Nothing is dropped: a row has the fields around it, and those inside it by their paths."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from s3t.storage.files import Json
from s3t.tables.roles import KEY, RoleFinder

CONVERSATIONS = ("messages", "conversations", "conversation")
NESTED_TYPES = {dict, list}
NOT_INHERITED = {"question", "answer", "choices", "option", "labels"}  # by a question's follow-ups


class Derived(str):
    """A name that the file doesn't spell out, such as a nested field's path. Such a column is no group by default."""

    __slots__ = ()


def rows_of_file(document: Any, finder: RoleFinder) -> Iterator[Json]:
    """Find a document's rows. The fields of an object that only wraps them are called file.NAME."""
    children = _children(document, finder) if isinstance(document, dict) else {}
    if not children or {"video", "question"}.intersection(finder.roles_of(*document).values()):
        return rows_in(document, {}, finder)
    about = {name: value for name, value in document.items() if name not in children}
    return _rows_under(_within({}, {"file": about}), children, finder)


def rows_in(node: Any, outer: Json, finder: RoleFinder) -> Iterator[Json]:
    """Yield the rows in `node`, with the `outer` fields of the objects around it."""
    if isinstance(node, list):
        for item in node:
            yield from rows_in(item if isinstance(item, dict) else {"video": item}, outer, finder)
    elif not isinstance(node, dict):
        yield {"video": node}
    elif not outer and not NESTED_TYPES.intersection(map(type, node.values())):
        yield node
    elif conversation := _conversation(node):
        shared = _within(outer, node, without=[conversation])
        yield from (_within(shared, exchange) for exchange in _exchanges(node[conversation]))
    elif children := _children(node, finder):
        yield from _rows_under(_within(outer, node, without=children), children, finder)
    else:
        yield _within(outer, node)


def _rows_under(fields: Json, children: Json, finder: RoleFinder) -> Iterator[Json]:
    """A child's key becomes a cell of its rows, since it may be their id or their video."""
    keys = {name: value for name, value in fields.items() if name.startswith(KEY)}
    key_column = f"{KEY}_{len(keys) + 1}" if keys else KEY
    rows: list[Json] = []
    for key, child in children.items():
        is_a_field_name = len(children) == 1 and re.fullmatch("[A-Za-z_ ]+", key)  # such as "questions"
        rows += rows_in(child, keys if is_a_field_name else keys | {key_column: key}, finder)

    roles = finder.roles_of(*fields)
    has_follow_ups = any(roles.get(name) == "question" for name in rows[0])
    if has_follow_ups:
        yield fields
        fields = {name: value for name, value in fields.items() if roles.get(name) not in NOT_INHERITED}
    yield from (_within(fields, row) for row in rows)


def _is_row(node: Json, finder: RoleFinder) -> bool:
    roles = finder.roles_of(*(name for name, value in node.items() if not _is_nested(value)))
    return bool(_conversation(node) or finder.row_roles.intersection(roles.values()))


def _holds_rows(value: Any, finder: RoleFinder) -> bool:
    if isinstance(value, dict):
        return _is_row(value, finder) or any(_holds_rows(child, finder) for child in value.values())
    return isinstance(value, list) and any(_holds_rows(child, finder) for child in value)


def _children(node: Json, finder: RoleFinder) -> Json:
    """The fields that hold rows."""
    children = {name: value for name, value in node.items() if _is_nested(value) and _holds_rows(value, finder)}
    if not children or _conversation(node):
        return {}
    if _is_row(node, finder):  # then an object inside it is one of its fields
        return {name: value for name, value in children.items() if isinstance(value, list)}
    are_keyed_rows = all(isinstance(value, dict) for value in node.values())
    if are_keyed_rows and any(_is_row(child, finder) for child in children.values()):
        return node  # with any broken one, so that it is named and not passed over
    return children


def _is_nested(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], dict)
    return isinstance(value, dict)


def _within(outer: Json, node: Json, without: Iterable[str] = ()) -> Json:
    """The outer fields and the node's. Where both have a name, a different outer value is kept as outer.NAME."""
    fields = dict(outer)
    for name, value in node.items():
        if name in without:
            continue
        if _is_nested(value):
            inner = _within({}, value if isinstance(value, dict) else by_field(value))
            fields |= {Derived(f"{name}.{path}"): cell for path, cell in inner.items()}
        elif fields.get(name) in (None, value):
            fields[name] = value
        elif value is not None:  # Parquet has a null wherever a row leaves a field out
            fields |= {Derived(f"outer.{name}"): fields[name], name: value}
    return fields


def by_field(items: list[Any]) -> Json:
    """A list of objects as an object of lists. A list of one object is that object."""
    objects = [item if isinstance(item, dict) else {"item": item} for item in items]
    names = dict.fromkeys(name for each in objects for name in each)
    return objects[0] if len(objects) == 1 else {name: [each.get(name) for each in objects] for name in names}


def _conversation(node: Json) -> str | None:
    """The name of the node's list of turns, if it has one."""
    for name in CONVERSATIONS:
        if isinstance(turns := node.get(name), list) and _is_nested(turns) and turns[0].keys() & {"role", "from"}:
            return name
    return None


def _exchanges(turns: list[Any]) -> list[Json]:
    """A row for each of the user's turns, with the assistant's next one as its answer.

    The other fields of a turn and its parts are called turn.NAME. A video holds until a turn brings another.
    """
    rows: list[Json] = []
    others: list[Json] = []  # the turns of other speakers, such as the system
    media: list[Json] = []
    for turn in turns:
        fields = dict(turn) if isinstance(turn, dict) else {"content": turn}
        speaker = str(fields.pop("role", None) or fields.pop("from", None)).lower()
        content = fields.pop("content", None) or fields.pop("value", "")
        parts = content if isinstance(content, list) else [content]  # such as {"type": "video", "video": "a.mp4"}
        parts = [dict(part) if isinstance(part, dict) else {"text": part} for part in parts]
        texts = [part for part in parts if part.get("text") is not None]
        media = [part for part in parts if part.get("text") is None] or media
        text = "\n".join(str(part.pop("text")) for part in texts)
        if speaker in ("user", "human"):
            rows.append({"question": text, "turn": _merged([*media, *texts, fields])})
        elif speaker in ("assistant", "gpt") and rows and "answer" not in rows[-1]:
            rows[-1] |= {"answer": text, "reply": _merged([*parts, fields])}
        else:
            others.append({speaker: text, f"{speaker}_turn": _merged([*parts, fields])})
    return [_merged(others) | row for row in rows] or [_merged(others)]


def _merged(parts: list[Json]) -> Json:
    """The fields of several objects, apart from `type`. A field that more than one has becomes a list."""
    names = dict.fromkeys(name for part in parts for name in part if name != "type")
    values = {name: [part[name] for part in parts if part.get(name) is not None] for name in names}
    return {name: found[0] if len(found) == 1 else found for name, found in values.items()}
