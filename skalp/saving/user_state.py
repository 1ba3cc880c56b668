"""The fitted state of a user's own object, which is restored into a new instance of its class."""

import contextlib
from typing import Any

import torch
from sklearn.base import BaseEstimator

from .codec import Decoder, Encoder, NotSerializableError


def take_snapshot(value: Any, encode: Encoder, name: str, omitted: list[str]) -> Any:
    """All the data in ``value``. The names of the parts that are code are added to ``omitted``."""
    with contextlib.suppress(NotSerializableError):
        return ["data", encode(value)]
    with contextlib.suppress(NotSerializableError):
        if isinstance(value, torch.nn.Module):
            return ["module", encode(dict(value.state_dict()))]
        if isinstance(value, torch.nn.Parameter):
            return ["parameter", encode(value.data), value.requires_grad]
    if isinstance(value, BaseEstimator):
        parts = vars(value).items()
        return [
            "attributes",
            {key: take_snapshot(part, encode, f"{name}.{key}", omitted) for key, part in parts},
        ]
    if type(value) in (list, tuple):
        return [
            "items",
            [take_snapshot(part, encode, f"{name}[{i}]", omitted) for i, part in enumerate(value)],
        ]
    omitted.append(name)
    return ["code"]


def restore_state(tree: Any, target: Any, decode: Decoder) -> Any:
    """``target`` with the data of a snapshot instead of its own; it may be changed in place."""
    match tree:
        case ["data", data]:
            return decode(data)
        case ["module", state]:
            target.load_state_dict(decode(state))
        case ["parameter", data, requires_grad]:
            return torch.nn.Parameter(decode(data), requires_grad)
        case ["attributes", parts]:
            current = vars(target)
            current.update(
                {key: restore_state(part, current.get(key), decode) for key, part in parts.items()}
            )
        case ["items", parts]:
            return type(target)(
                restore_state(part, current, decode) for part, current in zip(parts, target, strict=True)
            )
    return target
