"""The switching functions of a user's code, read from the torch operations that it calls.

A comparison, a rounding or a kink changes its branch where a function of its operands crosses zero or an
integer. Between those crossings the code is smooth, which sampling alone could not establish.
"""

import contextlib
import contextvars
import functools
import math
from collections import Counter
from collections.abc import Callable, Container
from enum import Enum, auto
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._tensors import F64

#: The batch size of the first trace: a prime, to distinguish the batch axis from the others.
LAYOUT_BATCH_SIZE = 509
_MAX_PAIRWISE_SIZE = 8


class Kind(Enum):
    COMPARISON = auto()  # May be discontinuous at zero.
    ROUNDING = auto()  # May be discontinuous at each integer.
    KINK = auto()  # Continuous, but not smooth or not monotonic at zero.
    LEVELS = auto()  # Smooth, but changes by a large factor between integers.


Operands = list[tuple[Any, Kind]]


def _subtract(x: Any, y: Any) -> Any:
    x, y = (v.to(F64) if isinstance(v, Tensor) else v for v in (x, y))
    return x - y


def _get_pairwise(x: Tensor, dim: Any, kind: Kind) -> Operands:
    if not isinstance(dim, int) or not x.ndim or not 1 < x.shape[dim] <= _MAX_PAIRWISE_SIZE:
        return []
    rows, columns = torch.triu_indices(x.shape[dim], x.shape[dim], 1).tolist()
    x = x.movedim(dim, -1)
    return [(_subtract(x[..., rows], x[..., columns]), kind)]


def _read_extremum(x: Tensor, other: Any = None, *_: Any) -> Operands:
    if isinstance(other, Tensor):
        return [(_subtract(x, other), Kind.KINK)]
    return _get_pairwise(x, other, Kind.COMPARISON)


def _read_bins(x: Any, edges: Tensor) -> Operands:
    edges = edges[..., None, :] if edges.ndim > 1 else edges
    return [(_subtract(torch.as_tensor(x)[..., None], edges), Kind.COMPARISON)]


def _read_threshold(x: Tensor, level: Any = 0.5, *_: Any) -> Operands:
    return [(x - level, Kind.COMPARISON), (x + level, Kind.COMPARISON)]


def _read_product(x: Any, y: Any, *_: Any) -> Operands:
    """A product of two variables is non-monotonic near their zeros."""
    are_variables = all(isinstance(v, Tensor) and v.is_floating_point() and v.ndim for v in (x, y))
    return [(x, Kind.KINK), (y, Kind.KINK)] if are_variables and x.shape == y.shape else []


#: For each group of operation names, the switching functions of the positional operands.
_READERS: dict[str, Callable[..., Operands]] = {
    "lt le gt ge eq ne less less_equal greater greater_equal not_equal": lambda x, y: [
        (_subtract(x, y), Kind.COMPARISON)
    ],
    "isclose": lambda x, y, rtol=1e-5, atol=1e-8, *_: [
        (_subtract(x, y) + side * (atol + rtol * y.abs()), Kind.COMPARISON) for side in (-1, 1)
    ],
    "sign sgn signbit heaviside angle": lambda x, *_: [(x, Kind.COMPARISON)],
    "copysign atan2 arctan2": lambda x, y: [(x, Kind.COMPARISON), (y, Kind.COMPARISON)],
    "threshold hardshrink": _read_threshold,
    "bucketize": _read_bins,
    "searchsorted": lambda edges, x: _read_bins(x, edges),
    "argmax argmin argsort sort": lambda x, dim=-1, *_: _get_pairwise(x, dim, Kind.COMPARISON),
    "max min amax amin maximum minimum fmax fmin": _read_extremum,
    "floor ceil trunc fix frac": lambda x: [(x, Kind.ROUNDING)],
    "round": lambda x, decimals=0: [(x * 10.0**decimals + 0.5, Kind.ROUNDING)],
    "floor_divide floordiv ifloordiv remainder mod imod fmod": lambda x, y: [(x / y, Kind.ROUNDING)],
    "rfloordiv rmod": lambda y, x: [(x / y, Kind.ROUNDING)],
    "relu abs absolute leaky_relu elu square pow norm linalg_norm linalg_vector_norm": lambda x, *_: [
        (x, Kind.KINK)
    ],
    "clamp clip clamp_min clamp_max hardtanh": lambda x, *limits: [
        (_subtract(x, limit), Kind.KINK) for limit in limits if isinstance(limit, Tensor | int | float)
    ],
    "mul multiply": _read_product,
    "exp sigmoid special_expit tanh erf erfc special_ndtr softplus": lambda x, *_: [
        (x.clamp(-20, 20), Kind.LEVELS)
    ],
    "sin cos": lambda x: [(x * (2 / math.pi), Kind.LEVELS)],
}
_READER_BY_NAME = {name: reader for names, reader in _READERS.items() for name in names.split()}
_OPERAND_NAMES = "input sorted_sequence self boundaries other values min max dim decimals rtol atol lambd"
#: These move data out of torch or change its row layout, so later operations cannot be traced.
_OPAQUE_NAMES = {"numpy", "array", "tolist", "apply", "nonzero", "argwhere", "masked_select", "unique"}


def _read_operands(name: str, args: tuple, kwargs: dict[str, Any]) -> Operands:
    if kwargs.get("rounding_mode"):
        name = "floor_divide"
    if name == "isclose":
        kwargs = {"rtol": 1e-5, **kwargs} if len(args) < 3 else kwargs
    reader = _READER_BY_NAME.get(name)
    return reader(*args, *(kwargs[key] for key in _OPERAND_NAMES.split() if key in kwargs)) if reader else []


def _read_conversions(args: tuple, result: Any) -> Operands:
    """Any other operation from real numbers to integers or booleans, such as a cast."""
    x = args[0] if args else None
    if not isinstance(x, Tensor) or not x.is_floating_point():
        return []
    outputs = [v for v in (result if isinstance(result, tuple) else [result]) if isinstance(v, Tensor)]
    operands: Operands = []
    for output in (v for v in outputs if not v.is_floating_point()):
        if output.dtype == torch.bool:
            operands.append((x, Kind.COMPARISON))
        elif output is result and output.shape == x.shape:
            operands.append((x, Kind.ROUNDING))
        operands.append((output.to(F64) + 0.5, Kind.ROUNDING))
    return operands


Key = tuple[str, int]


_is_paused = contextvars.ContextVar("is_paused", default=False)


def pause_tracing() -> contextlib.AbstractContextManager:
    """Exclude skalp's own operations inside a traced function from the trace."""
    stack = contextlib.ExitStack()
    stack.callback(_is_paused.reset, _is_paused.set(True))
    return stack


class _Recorder(TorchFunctionMode):
    """Collects the operands of the ``selected`` calls, or of all, keyed by name and call number."""

    def __init__(self, row_count: int, selected: Container[Key] | None) -> None:
        super().__init__()
        self.row_count, self.selected, self.is_opaque = row_count, selected, False
        self.operands: dict[Key, Operands] = {}
        self.call_counts: Counter[str] = Counter()
        #: The boolean mask that last selected rows, as in ``w[mask]``.
        self.mask: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", "").strip("_"), kwargs or {}
        if _is_paused.get():
            return func(*args, **kwargs)
        if name == "getitem":
            index = args[1][0] if isinstance(args[1], tuple) and args[1] else args[1]
            if (
                isinstance(index, Tensor)
                and index.dtype == torch.bool
                and index.shape[:1] == (self.row_count,)
            ):
                self.mask = index
        self.call_counts[name] += 1
        key = name, self.call_counts[name]
        if self.selected is not None and key not in self.selected:
            return func(*args, **kwargs)
        # Copies, since the user's code may change an operand in place.
        operands = self._copy_operands(_read_operands(name, args, kwargs))
        result = func(*args, **kwargs)
        self.operands[key] = operands or self._copy_operands(_read_conversions(args, result))
        if name in _OPAQUE_NAMES or (name == "where" and len(args) + len(kwargs) == 1):
            self.is_opaque |= _find_batch_axis(args[0]) is not None
        return result

    def _copy_operands(self, operands: Operands) -> Operands:
        return [
            (self._restore_rows(x.to(F64, copy=True)), kind) for x, kind in operands if isinstance(x, Tensor)
        ]

    def _restore_rows(self, x: Tensor) -> Tensor:
        """An operand of the selected rows, scattered to the full batch, with NaN in the others."""
        if self.mask is None or x.shape[:1] != (int(self.mask.sum()),):
            return x
        return x.new_full((*self.mask.shape, *x.shape[1:]), math.nan).index_put((self.mask,), x)


def _find_batch_axis(x: Tensor) -> int | None:
    return next((axis for axis, size in enumerate(x.shape) if size and not size % LAYOUT_BATCH_SIZE), None)


class _Block(NamedTuple):
    """The switching functions that one operand of one call gives."""

    key: Key
    position: int
    batch_axis: int
    width: int


class Tracer:
    """Evaluates ``function``, from batches of rows to rows, together with its switching functions.

    ``examples`` are inputs of ``LAYOUT_BATCH_SIZE`` rows. They fix the columns, which are in program order.
    If the function is opaque, its outputs substitute for the operations that cannot be traced.
    """

    def __init__(self, function: Callable[..., Tensor], *examples: Tensor) -> None:
        self.function = function
        outputs, recorder = self._record(examples, None)
        self.is_opaque = recorder.is_opaque
        self._blocks: list[_Block] = []
        kinds: list[Kind] = []
        for key, operands in recorder.operands.items():
            for position, (operand, kind) in enumerate(operands):
                if (axis := _find_batch_axis(operand)) is not None:
                    self._blocks.append(_Block(key, position, axis, operand.numel() // LAYOUT_BATCH_SIZE))
                    kinds += [kind] * self._blocks[-1].width
        finite = outputs.nan_to_num(0, 0, 0)
        self._output_steps = finite.std(0) / 4 + 1e-9 * finite.abs().mean(0) + 1e-100
        kinds += [Kind.ROUNDING] * (outputs.shape[1] * self.is_opaque)

        def build_mask(*selected: Kind) -> Tensor:
            return torch.tensor([kind in selected for kind in kinds], dtype=torch.bool, device=outputs.device)

        self.is_staircase = build_mask(Kind.ROUNDING, Kind.LEVELS)
        self.may_be_discontinuous = build_mask(Kind.COMPARISON, Kind.ROUNDING)
        self.magnitudes = self.select(None)(*examples)[1].nan_to_num(0, 0, 0).abs().median(0).values

    def select(self, columns: Tensor | None) -> Callable[..., tuple[Tensor, Tensor]]:
        """The map from inputs to the outputs (n, o) and the switching functions of the mask ``columns``.

        None selects all. A switching function is NaN where the code did not reach its operation.
        """
        columns = torch.ones_like(self.may_be_discontinuous) if columns is None else columns
        widths = [block.width for block in self._blocks]
        *masks, output_mask = columns.cpu().split([*widths, len(columns) - sum(widths)])
        used = [(block, mask) for block, mask in zip(self._blocks, masks, strict=True) if mask.any()]
        kept = torch.cat([*(mask for _, mask in used), output_mask])
        return functools.partial(self._evaluate, [block for block, _ in used], None if kept.all() else kept)

    def _evaluate(self, blocks: list[_Block], kept: Tensor | None, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        outputs, recorder = self._record(inputs, {block.key for block in blocks})
        row_count, parts = len(outputs), [outputs[:, :0]]
        for key, position, axis, width in blocks:
            operands = recorder.operands.get(key, [])
            operand = operands[position][0] if position < len(operands) else outputs[:0]
            is_present = operand.numel() == row_count * width and operand.ndim > axis
            parts.append(
                operand.movedim(axis, 0).reshape(row_count, width)
                if is_present
                else outputs.new_full((row_count, width), math.nan)
            )
        if self.is_opaque:
            parts.append(outputs / self._output_steps + 1 / math.pi)  # Zero must not lie on a step.
        values = torch.cat(parts, 1)
        return outputs, values if kept is None else values[:, kept]

    def _record(
        self, inputs: tuple[Tensor, ...], selected: Container[Key] | None
    ) -> tuple[Tensor, _Recorder]:
        with _Recorder(len(inputs[0]), selected) as recorder:
            outputs = self.function(*inputs)
        return outputs.to(F64).reshape(len(inputs[0]), -1), recorder
