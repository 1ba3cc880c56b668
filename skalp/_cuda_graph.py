"""CUDA graphs for the inner loops, whose small kernels take longer to launch than to run.

Those loops call a user's MDP, which may upload constants or copy values to the host, and a graph can
capture neither. A warm-up call therefore caches the constants on the device and detects synchronisation
with the host. A function that synchronises is never captured.
"""

import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ._private_api import clear_cublas_workspaces

Function = Callable[..., tuple[Tensor, ...]]

#: CUDA allows one capture at a time, and the graphs share a memory pool.
_CAPTURE_LOCK = threading.RLock()


class GraphedFunction:
    """A function from tensors to a tuple of them, replayed as a CUDA graph until their shapes change.

    A replay repeats only the tensor operations, so any state must be updated in place.
    """

    def __init__(self, function: Function) -> None:
        self.function, self._constants = function, _ConstantCache()
        self._shapes: list[torch.Size] = []
        self._synchronizes = False
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        if self._synchronizes or not inputs[0].is_cuda:
            return self.function(*inputs)
        context = _get_capture_context(inputs[0].device)
        with _CAPTURE_LOCK, torch.cuda.device(inputs[0].device):
            if context.is_active:  # The enclosing function's graph includes this call.
                return self.function(*inputs)
            if self._shapes != (shapes := [tensor.shape for tensor in inputs]):
                self._shapes, self._graph = shapes, None
                return context.run_on_stream(self._warm_up, inputs)
            if self._graph is None:
                self._inputs = [tensor.clone() for tensor in inputs]
                self._graph = context.latest_graph = context.run_on_stream(self._capture, context.get_pool())
            return context.run_on_stream(self._replay, inputs)

    def _replay(self, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        assert self._graph is not None
        for static_input, new_input in zip(self._inputs, inputs, strict=True):
            static_input.copy_(new_input)
        self._graph.replay()
        return tuple(tensor.clone() for tensor in self._outputs)

    def _warm_up(self, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught_warnings:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                with self._constants:
                    outputs = self.function(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        self._synchronizes = any("called a synchronizing" in str(entry.message) for entry in caught_warnings)
        return outputs

    def _capture(self, pool: Any) -> torch.cuda.CUDAGraph:
        # Not torch.cuda.graph, which empties the allocator's cache each time.
        graph = torch.cuda.CUDAGraph()
        # As in torch's own compiler: the graph must have exclusive use of its cuBLAS workspace.
        clear_cublas_workspaces()
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            with self._constants:
                self._outputs = self.function(*self._inputs)
        finally:
            graph.capture_end()
            clear_cublas_workspaces()
        return graph


class _CaptureContext:
    """A device's capture stream, and its latest graph, whose memory pool the next graph reuses."""

    def __init__(self, device: torch.device) -> None:
        self.stream, self.is_active = torch.cuda.Stream(device), False
        self.latest_graph: torch.cuda.CUDAGraph | None = None

    def get_pool(self) -> Any:
        """The next graph's memory pool. Memory cannot be freed during capture, so it is freed first."""
        if torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > torch.cuda.mem_get_info()[0] / 2:
            self.latest_graph = None
            torch.cuda.empty_cache()
        return self.latest_graph.pool() if self.latest_graph else None

    def run_on_stream(self, function: Callable[[Any], Any], argument: Any) -> Any:
        self.stream.wait_stream(torch.cuda.current_stream())
        self.is_active = True
        try:
            with torch.cuda.stream(self.stream), torch.autograd.set_multithreading_enabled(False):
                return function(argument)
        finally:
            self.is_active = False
            torch.cuda.current_stream().wait_stream(self.stream)


_get_capture_context = functools.cache(_CaptureContext)


class _ConstantCache(TorchFunctionMode):
    """Uploads each constant once, as in ``s.new_tensor([1, 2])`` or ``self.matrix.to(s)``."""

    def __init__(self) -> None:
        super().__init__()
        self.uploaded: dict[tuple, Tensor] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _UPLOAD_PARSERS and args and (upload := _UPLOAD_PARSERS[func](*args, **kwargs)):
            constant, device = upload
            if constant.is_cpu and device is not None and torch.device(device).type != "cpu":
                key = (constant.dtype, constant.shape, constant.detach().numpy().tobytes())
                if key not in self.uploaded:
                    self.uploaded[key] = constant.detach().clone().to(device, non_blocking=True)
                return self.uploaded[key].clone()
        return func(*args, **kwargs)


def _parse_to_arguments(tensor: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Any] | None:
    if not tensor.is_cpu:
        return None
    target = tensor.new_empty(0).to(*args, **kwargs)
    return tensor.to(target.dtype), target.device


def _parse_tensor_arguments(data: Any, dtype: Any = None, device: Any = None, **_: Any) -> tuple[Tensor, Any]:
    return torch.as_tensor(data, dtype=dtype), device


#: For each upload function, a parser of its arguments that returns the source tensor and the target device.
_UPLOAD_PARSERS: dict[Any, Callable[..., tuple[Tensor, Any] | None]] = {
    Tensor.to: _parse_to_arguments,
    Tensor.new_tensor: lambda like, data, **kwargs: _parse_tensor_arguments(
        data, **{"dtype": like.dtype, "device": like.device, **kwargs}
    ),
    torch.tensor: _parse_tensor_arguments,
    torch.as_tensor: _parse_tensor_arguments,
}
