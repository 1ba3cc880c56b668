"""Which inputs each output of a function can depend on, by taint tracking through its torch operations.

Probing could miss a dependence that shows at one pair in a million. Here each tensor has a *shadow* of the
same shape, whose bits mark the inputs that may have affected each element. An operation without a rule of
its own taints its whole result with all of its inputs, so a scope can only be too large.
"""

import contextlib
import functools
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._private_api import EagerDispatchMode
from .noise import IndependentNoise, Noise
from .tracing import Tracer

#: Later inputs share one bit.
_MAX_BIT_INDEX = 62

#: These rearrange the elements of their first argument, whatever their values are.
_REARRANGING = re.compile(
    "_unsafe_view|alias|cat|detach|diagonal|expand|flip|lift_fresh|permute|repeat|roll|select|slice|split|"
    "split_with_sizes|squeeze|stack|t|transpose|unbind|unfold|unsqueeze|view"
)
#: These use only the shape and the type of their argument.
_FACTORIES = re.compile("(empty|full|ones|zeros)_like|new_(empty|full|ones|zeros)")
#: Elementwise operations that torch does not tag as such.
_ELEMENTWISE = {"_to_copy", "floor_divide"}
_MASK_TYPES = torch.bool, torch.uint8


class Scope(NamedTuple):
    """Indices of coordinates of the pair, and of noise factors."""

    coordinates: frozenset[int] = frozenset()
    factors: frozenset[int] = frozenset()

    def merge(self, other: Scope) -> Scope:
        return Scope(self.coordinates | other.coordinates, self.factors | other.factors)


def trace_scopes(function: Callable[..., Any], s: Tensor, a: Tensor, w: Tensor, noise: Noise) -> list[Scope]:
    """The scope of each column of ``function(s, a, w)``. The inputs have ``LAYOUT_BATCH_SIZE`` rows."""
    dim = first = s.shape[1] + a.shape[1]
    bits = [1 << min(j, _MAX_BIT_INDEX) for j in range(dim + len(noise.factors))]
    masks = bits[:dim]
    for part in noise.parts if isinstance(noise, IndependentNoise) else [noise]:
        masks += [sum(set(bits[first : first + len(part.factors)]))] * part.dim
        first += len(part.factors)
    inputs, tracker = [x.clone() for x in (s, a, w)], _TaintTracker()
    for x, columns in zip(inputs, torch.tensor(masks).split([x.shape[1] for x in inputs]), strict=True):
        tracker.get_shadow(x).copy_(columns.to(x.device))
    with tracker:
        output = function(*inputs)
    masks = [_merge_bits(column) for column in tracker.get_shadow(output).reshape(len(output), -1).T]
    if tracker.is_opaque or Tracer(function, s, a, w).is_opaque:
        masks = [sum(set(bits))] * len(masks)
    return [
        Scope(
            *(frozenset(j for j, bit in enumerate(part) if mask & bit) for part in (bits[:dim], bits[dim:]))
        )
        for mask in masks
    ]


def _merge_bits(shadow: Tensor) -> int:
    return functools.reduce(operator.or_, shadow.unique().tolist(), 0)


def _list_tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _list_tensors(item)


class _TaintTracker(EagerDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        #: Whether data took a route that has no shadow, such as a Python number or an unknown view.
        self.is_opaque = False
        # Each entry keeps its tensor alive, so that neither its id nor its storage is reused.
        self._shadows: dict[int, tuple[Tensor, Tensor]] = {}
        self._storages: set[int] = set()

    def get_shadow(self, x: Tensor) -> Tensor:
        if id(x) not in self._shadows:
            self.is_opaque |= x.numel() > 0 and x.untyped_storage().data_ptr() in self._storages
            self._set_shadow(x, torch.zeros_like(x, dtype=torch.long))
        return self._shadows[id(x)][1]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        shadows: list[Tensor] = []
        with self._mark_opaque_on_error():
            shadows += map(self.get_shadow, _list_tensors([args, list((kwargs or {}).values())]))
        result = func(*args, **(kwargs or {}))
        with self._mark_opaque_on_error():
            self._propagate(func, args, kwargs or {}, shadows, result)
        return result

    @contextlib.contextmanager
    def _mark_opaque_on_error(self) -> Iterator[None]:
        """A shadow may not support the operations of a tensor that is sparse or has other strides."""
        try:
            yield
        except Exception:
            self.is_opaque = True

    def _set_shadow(self, x: Tensor, shadow: Tensor) -> None:
        self._shadows[id(x)] = x, shadow
        self._storages.add(x.untyped_storage().data_ptr())

    def _propagate(self, func: Any, args: Any, kwargs: dict, shadows: list[Tensor], result: Any) -> None:
        name, outputs = func.overloadpacket.__name__, list(_list_tensors(result))
        is_constant_index = name == "index" and not any(shadow.any() for shadow in shadows[1:])
        if (
            _REARRANGING.fullmatch(name) and "out" not in kwargs and "dtype" not in str(func)
        ) or is_constant_index:
            first = shadows[0] if isinstance(args[0], Tensor) else shadows
            for x, shadow in zip(outputs, _list_tensors(func(first, *args[1:], **kwargs)), strict=True):
                self._set_shadow(x, shadow)
        elif name == "set_":  # It aliases a storage, as ``copy.deepcopy`` does.
            self.is_opaque = True
        elif name == "copy_":
            shadows[0].copy_(shadows[1].clone())
        elif torch.Tag.pointwise in func.tags or name in _ELEMENTWISE:
            for x in outputs:
                self.get_shadow(x).bitwise_or_(
                    functools.reduce(operator.or_, [s.to(x.device) for s in shadows]).clone()
                )
        elif not _FACTORIES.fullmatch(name):
            bits = functools.reduce(operator.or_, map(_merge_bits, shadows), 0)
            # Data can also flow through a shape, as through that of ``w[mask]``, which may be empty here.
            sets_shape = torch.Tag.dynamic_output_shape in func.tags and (
                name != "index" or any(index.dtype in _MASK_TYPES for index in _list_tensors(args[1]))
            )
            self.is_opaque |= bool(bits) and (
                not outputs or sets_shape or torch.Tag.inplace_view in func.tags
            )
            for x in outputs:
                self.get_shadow(x).bitwise_or_(bits)
