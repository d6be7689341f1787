"""Parsed JSON back into dataclasses, checked against their annotations."""

import dataclasses
import functools
import types
import typing
from typing import Any, Literal, TypeVar

T = TypeVar("T")

_hints = functools.cache(typing.get_type_hints)


def decode(kind: type[T], value: Any) -> T:
    """Raises ValueError, naming the field, where `value` does not have the shape of `kind`."""
    return typing.cast(T, _decode(kind, value, kind.__name__.lower()))


def _decode(kind: Any, value: Any, where: str) -> Any:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any or (origin is Literal and value in parts):
        return value
    if origin in (types.UnionType, typing.Union):  # records use unions only as `X | None`
        return None if value is None else _decode(parts[0], value, where)
    if origin is tuple and isinstance(value, list):
        kinds = parts[:1] * len(value) if parts[-1] is Ellipsis else parts
        if len(kinds) == len(value):
            return tuple(_decode(part, item, where) for part, item in zip(kinds, value, strict=True))
    if origin is dict and isinstance(value, dict):
        return {key: _decode(parts[1], item, f"{where}.{key}") for key, item in value.items()}
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _decode_fields(kind, value, where)
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    raise ValueError(f"{where} has the wrong type")


def _decode_fields(kind: Any, value: dict[str, Any], where: str) -> Any:
    fields = {}
    for field in dataclasses.fields(kind):
        if field.name in value:
            fields[field.name] = _decode(_hints(kind)[field.name], value[field.name], f"{where}.{field.name}")
        elif field.default is field.default_factory:  # both are MISSING
            raise ValueError(f"{where}.{field.name} is missing")
    return kind(**fields)
