"""Conversion of users' arrays, and random draws that leave the global state alone."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

F64 = torch.float64


def as_tensor(values: Any, name: str = "input") -> Tensor:
    """Return a float64 tensor; a tensor keeps its device and its autograd history."""
    if isinstance(values, Tensor):
        return values.to(F64)
    try:
        return torch.from_numpy(np.array(values, dtype=np.float64, order="C"))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from error


def convert_like(result: Tensor, given: Any) -> Any:
    """A tensor gets a tensor of its own device and float type; anything else gets NumPy."""
    if not isinstance(given, Tensor):
        return result.detach().cpu().numpy()
    keep_type = result.is_floating_point() and given.is_floating_point()
    return result.to(given.device, given.dtype if keep_type else result.dtype)


def accepts_arrays(method: Callable[[Any, Tensor], Tensor]) -> Callable[..., Any]:
    """Let a method of one float tensor take lists, NumPy arrays and pandas objects too."""

    @functools.wraps(method)
    def wrapper(self: Any, points: Any) -> Any:
        if isinstance(points, Tensor) and points.is_floating_point():
            return method(self, points)
        return convert_like(method(self, as_tensor(points)), points)

    return wrapper


def without_autograd[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run without gradients, but outside inference mode, in which ``enable_grad`` has no effect."""
    return torch.inference_mode(False)(torch.no_grad()(function))


def format_point(values: Tensor) -> str:
    """Format a point for an error message."""
    return "[" + ", ".join(f"{v:.8g}" for v in values.flatten().tolist()) + "]"


def create_generator(seed: int, device: torch.device | str = "cpu") -> Generator:
    return Generator(device).manual_seed(seed)


def draw_seed(generator: Generator) -> int:
    return int(torch.randint(2**31 - 1, (), generator=generator, device=generator.device))


def draw_uniform(generator: Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=generator, dtype=F64, device=generator.device)


def draw_normal(generator: Generator, *shape: int) -> Tensor:
    # torch vectorises float32 normals only.
    return torch.randn(shape, generator=generator, dtype=torch.float32, device=generator.device).to(F64)


def draw_integers(generator: Generator, high: int, *shape: int) -> Tensor:
    return torch.randint(high, shape, generator=generator, device=generator.device)


def sample_rows(rows: Tensor, n: int, generator: Generator, weights: Tensor | None = None) -> Tensor:
    """Draw ``n`` rows with replacement."""
    if weights is None or n == 0:
        return rows[draw_integers(generator, len(rows), n)]
    return rows[torch.multinomial(weights, n, replacement=True, generator=generator)]


def find_distinct(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The index of the first occurrence of each key, in sorted order, and each key's position among those."""
    _, first, inverse = np.unique(keys.cpu().numpy(), return_index=True, return_inverse=True)
    return torch.from_numpy(first).to(keys.device), torch.from_numpy(inverse).to(keys.device)


def compute_weighted_std(values: Tensor, weights: Tensor) -> float:
    """The standard deviation of ``values`` under the probabilities ``weights``.

    A rare extreme value inflates it without limit, so it is at most ten mean absolute deviations.
    """
    deviations = (values - weights @ values).abs()
    return min(float(weights @ deviations**2) ** 0.5, 10 * float(weights @ deviations))


def compute_gradient(output: Tensor, wrt: Tensor) -> Tensor:
    """Gradient of ``output.sum()``; zero where autograd has none, or no finite one."""
    if not output.requires_grad:
        return torch.zeros_like(wrt)
    with torch.enable_grad():
        (gradient,) = torch.autograd.grad(output.sum(), wrt, allow_unused=True, materialize_grads=True)
    return gradient.nan_to_num(0.0, 0.0, 0.0)


def apply_in_batches(function: Callable[..., Any], size: int, *tensors: Tensor) -> Any:
    """Apply ``function`` to slices of rows and join the results, which may be tuples."""
    n = len(tensors[0])
    if n <= size:
        return function(*tensors)
    size = size // 16 * 16 or size
    batch_count = -(-n // size)
    size = min(size, 16 * -(-n // (16 * batch_count)))  # Equal sizes divide well among threads.
    # Small results kept in a list would split the freed memory, and the heap would grow with every one.
    joined: list[Tensor] = []
    for first in range(0, n, size):
        rows = slice(first, first + size)
        result = function(*(tensor[rows] for tensor in tensors))
        parts = (result,) if isinstance(result, Tensor) else result
        joined = joined or [part.new_empty(n, *part.shape[1:]) for part in parts]
        for output, part in zip(joined, parts, strict=True):
            output[rows] = part
    return joined[0] if isinstance(result, Tensor) else tuple(joined)
