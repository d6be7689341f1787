"""Parsed JSON back into dataclasses, checked against their annotations."""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable
from typing import Any, Literal, TypeVar

T = TypeVar("T")

# Takes a value, and the name of its field for the message.
Decoder = Callable[[Any, str], Any]


def decode(kind: type[T], value: Any) -> T:
    """Raises ValueError, naming the field, where `value` does not have the shape of `kind`."""
    return typing.cast(T, _decoder(typing.cast(Any, kind))(value, kind.__name__.lower()))


@functools.cache
def _decoder(kind: Any) -> Decoder:
    """Annotations are read once, not for each of the many values in a large study."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return lambda value, _: value
    if origin is Literal:
        return lambda value, where: value if value in parts else _refuse(where)
    if origin in (types.UnionType, typing.Union):  # records use unions only as `X | None`
        present = _decoder(parts[0])
        return lambda value, where: None if value is None else present(value, where)
    if origin is tuple:
        return _of_tuple([_decoder(part) for part in parts if part is not Ellipsis], parts[-1] is Ellipsis)
    if origin is dict:
        item = _decoder(parts[1])
        return lambda value, where: (
            {key: item(each, where) for key, each in value.items()} if type(value) is dict else _refuse(where)
        )
    if dataclasses.is_dataclass(kind):
        return _of_fields(kind)
    allowed = (float, int) if kind is float else (kind,)
    return lambda value, where: value if type(value) in allowed else _refuse(where)


def _of_tuple(items: list[Decoder], is_open: bool) -> Decoder:
    def decoded(value: Any, where: str) -> Any:
        if type(value) is not list or not (is_open or len(value) == len(items)):
            _refuse(where)
        decoders = items * len(value) if is_open else items
        return tuple([item(each, where) for item, each in zip(decoders, value, strict=True)])

    return decoded


def _of_fields(kind: Any) -> Decoder:
    decoders = {name: _decoder(hint) for name, hint in typing.get_type_hints(kind).items()}
    required = {field.name for field in dataclasses.fields(kind) if field.default is field.default_factory}  # MISSING

    def decoded(value: Any, where: str) -> Any:
        if type(value) is not dict:
            _refuse(where)
        if missing := required - value.keys():
            raise ValueError(f"{where}.{min(missing)} is missing")
        return kind(**{name: each(value[name], f"{where}.{name}") for name, each in decoders.items() if name in value})

    return decoded


def _refuse(where: str) -> typing.NoReturn:
    raise ValueError(f"{where} has the wrong type")
