"""Values as JSON and arrays. Decoding builds only what the tables here and in the schema list."""

import dataclasses
from typing import Any

import numpy as np
import torch
from scipy import stats

from .._estimator import Configurable
from ..mdp import Box, Scenarios
from .archive import Arrays
from .schema import OBJECT_TYPES

_OBJECT_TAGS = {object_type.kind: tag for tag, object_type in OBJECT_TYPES.items()}
_FAMILIES = {
    name: member
    for name, member in vars(stats).items()
    if isinstance(member, stats.rv_continuous | stats.rv_discrete)
}
_DTYPES = {str(member): member for member in vars(torch).values() if isinstance(member, torch.dtype)}
_CONTAINERS = {"list": list, "tuple": tuple, "set": set}


class NotSerializableError(Exception):
    """The value is, or holds, something that only the user's code can build."""


class Encoder:
    """Returns a JSON scalar, or a list of a kind and its parts; arrays are collected in :attr:`arrays`."""

    def __init__(self) -> None:
        self.arrays: Arrays = {}

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind in _CONTAINERS.values():
            return [kind.__name__, [self(item) for item in value]]
        if kind is dict:
            return ["dict", [[self(key), self(item)] for key, item in value.items()]]
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return ["array" if isinstance(value, np.ndarray) else "scalar", self._add_array(value)]
        if kind is torch.Tensor and value.layout == torch.strided and value.dtype != torch.bfloat16:
            return ["tensor", self._add_array(value.numpy(force=True))]
        if kind in (torch.dtype, torch.device):
            return [kind.__name__, str(value)]
        if kind is np.random.RandomState and value.get_state(legacy=False)["bit_generator"] == "MT19937":
            return ["random_state", self(value.get_state())]
        if kind is Box:
            cuts = (value.cut_matrix, value.cut_limits)
            return ["box", self([value.low, value.high, value.integer, cuts, value.names])]
        if kind is Scenarios:
            return ["scenarios", self([value.values, value.probabilities])]
        family = getattr(value, "dist", None)
        if family is not None and type(family) is type(_FAMILIES.get(getattr(family, "name", ""))):
            return ["distribution", value.dist.name, self(value.args), self(value.kwds)]
        if tag := _OBJECT_TAGS.get(kind):
            return ["object", tag, *map(self, _get_params_and_state(value, OBJECT_TYPES[tag].attributes))]
        raise NotSerializableError

    def _add_array(self, array: Any) -> str:
        name = f"array_{len(self.arrays)}"
        self.arrays[name] = array
        return name


def _get_params_and_state(value: Any, attributes: dict[str, str]) -> tuple[dict[str, Any], dict[str, Any]]:
    keys = {attribute: key for key, attribute in attributes.items()}
    if isinstance(value, Configurable):
        params = value.get_params(deep=False)
        return params, {
            keys.get(name, name): item for name, item in vars(value).items() if name not in params
        }
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    params = {name: item.to_numpy() if hasattr(item, "iloc") else item for name, item in fields.items()}
    return params, {key: getattr(value, attribute) for attribute, key in keys.items()}


@dataclasses.dataclass(frozen=True)
class Decoder:
    arrays: Arrays
    device: torch.device | str = "cpu"

    def __call__(self, tree: Any) -> Any:
        match tree:
            case None | bool() | int() | float() | str():
                return tree
            case [kind, items] if kind in _CONTAINERS:
                return _CONTAINERS[kind](map(self, items))
            case ["dict", items]:
                return {self(key): self(item) for key, item in items}
            case ["array", name]:
                return self.arrays[name]
            case ["scalar", name]:
                return self.arrays[name][()]
            case ["tensor", name]:
                return torch.tensor(self.arrays[name], device=self.device)
            case ["dtype", name] if name in _DTYPES:
                return _DTYPES[name]
            case ["device", _]:
                return torch.device(self.device)
            case ["random_state", state]:
                random_state = np.random.RandomState(0)
                random_state.set_state(self(state))
                return random_state
            case ["box", parts]:
                low, high, integer, cuts, names = self(parts)
                return Box(low, high, integer, cuts=cuts, names=names).to(self.device)
            case ["scenarios", parts]:
                return Scenarios(*self(parts))
            case ["distribution", name, args, kwargs] if name in _FAMILIES:
                return _FAMILIES[name](*self(args), **self(kwargs))
            case ["object", tag, params, state] if tag in OBJECT_TYPES:
                kind, attributes = OBJECT_TYPES[tag]
                value = kind(**self(params))
                vars(value).update({attributes.get(key, key): item for key, item in self(state).items()})
                return value
        raise ValueError(f"The file asks for {str(tree)[:80]}, which skalp does not build.")
