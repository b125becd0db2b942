"""The rows in nested JSON: keyed by id, listed under their video, or written as conversations."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from s3t.storage.files import Json

KEY = "json_key"  # the column for the key that a row stands under. Keys further in are json_key_2 and so on.
CONVERSATIONS = ("messages", "conversations", "conversation")
USERS = ("user", "human")
ASSISTANTS = ("assistant", "gpt")

IsRow = Callable[[Iterable[str]], bool]
"""Whether an object with these field names is a row."""


def flatten(document: Any, is_row: IsRow, has_role: Callable[[Iterable[str]], object]) -> Iterator[Json]:
    """Each row, with the fields of the objects around it. `is_row` and `has_role` judge the names of fields."""
    if isinstance(document, dict) and _children(document, is_row):
        # A wrapper's version or licence says nothing about its rows.
        document = {name: value for name, value in document.items() if _is_nested(value) or has_role([name])}
    return _rows(document, is_row, {})


def _rows(node: Any, is_row: IsRow, inherited: Json) -> Iterator[Json]:
    if isinstance(node, list):
        for item in node:
            if isinstance(item, dict):
                yield from _rows(item, is_row, inherited)
            else:  # a list of files
                yield inherited | {"video": item}
    elif not isinstance(node, dict):
        yield {"video": node}
    elif field := _conversation_field(node):
        other_fields = {name: value for name, value in node.items() if name != field}
        yield from _exchanges(node[field], inherited | other_fields)
    elif children := _children(node, is_row):
        other_fields = {name: value for name, value in node.items() if name not in children}
        yield from _rows_of_children(children, is_row, inherited | other_fields)
    else:
        yield inherited | node


def _rows_of_children(children: Json, is_row: IsRow, inherited: Json) -> Iterator[Json]:
    """A child's key becomes a cell of its rows, since it may be their id or their video."""
    keys_so_far = sum(name.startswith(KEY) for name in inherited)
    key_column = f"{KEY}_{keys_so_far + 1}" if keys_so_far else KEY
    for key, child in children.items():
        is_a_field_name = len(children) == 1 and re.fullmatch("[A-Za-z_ ]+", key)  # such as "questions"
        key_cell = {} if is_a_field_name else {key_column: key}
        yield from _rows(child, is_row, inherited | key_cell)


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _is_nested(value: Any) -> bool:
    return isinstance(value, dict) or _is_list_of_objects(value)


def _is_a_row(node: Json, is_row: IsRow) -> bool:
    if _conversation_field(node):
        return True
    return is_row(name for name, value in node.items() if not _is_nested(value))


def _holds_rows(value: Any, is_row: IsRow) -> bool:
    if isinstance(value, list):
        return any(_holds_rows(item, is_row) for item in value)
    if not isinstance(value, dict):
        return False
    return _is_a_row(value, is_row) or any(_holds_rows(inner, is_row) for inner in value.values())


def _children(node: Json, is_row: IsRow) -> Json:
    """The fields that hold rows."""
    children = {name: value for name, value in node.items() if _is_nested(value) and _holds_rows(value, is_row)}
    if not children or _conversation_field(node):
        return {}
    if _is_a_row(node, is_row):  # then an object inside it is only a detail
        return {name: value for name, value in children.items() if isinstance(value, list)}
    are_keyed_rows = all(isinstance(value, dict) for value in node.values())
    if are_keyed_rows and any(_is_a_row(child, is_row) for child in children.values()):
        return node  # with any broken one, so that it is named and not passed over
    return children


def _conversation_field(node: Json) -> str | None:
    return next((name for name in CONVERSATIONS if _is_list_of_objects(node.get(name))), None)


def _exchanges(turns: list[Any], shared: Json) -> list[Json]:
    """A row for each of the user's turns, with the assistant's next one as its answer."""
    rows: list[Json] = []
    for turn in turns:
        if not isinstance(turn, dict):
            continue
        speaker = turn.get("role", turn.get("from"))
        content = turn.get("content", turn.get("value", ""))
        if isinstance(content, list):  # of parts, such as {"type": "video", "video": "a.mp4"}
            parts = [part for part in content if isinstance(part, dict)]
            if videos := [part["video"] for part in parts if part.get("video")]:
                shared["video"] = videos
            content = "\n".join(str(part["text"]) for part in parts if part.get("text"))
        if speaker in USERS:
            rows.append({"question": content})
        elif speaker in ASSISTANTS and rows:
            rows[-1].setdefault("answer", content)
        else:
            shared[str(speaker)] = content
    return [shared | row for row in rows] or [shared]
