"""A fake GPU, which detects tensors left on the host on a machine without a GPU.

Device tensors are CPU tensors with a ``_marked`` attribute. Mixing them with unmarked tensors fails as it
does on a GPU.
"""

from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = torch.device("meta")
_CROSS_DEVICE_OPERATIONS = {
    "to",
    "copy_",
    "__setitem__",
    "expand_as",
    "view_as",
    "_has_compatible_shallow_copy_type",
}


class _FakeGenerator(torch.Generator):
    def __new__(cls, device):
        return super().__new__(cls)

    def __init__(self, device):
        self._device = torch.device(device)

    @property
    def device(self):
        return self._device


def _is_marked(value):
    return isinstance(value, Tensor) and "_marked" in value.__dict__


def _is_device(value):
    return isinstance(value, str | torch.device) and str(value) == "meta"


class FakeDevice(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self._patch = mock.patch("skalp._tensors.Generator", _FakeGenerator)

    def __enter__(self):
        self._patch.start()
        return super().__enter__()

    def __exit__(self, *exc_info):
        self._patch.stop()
        return super().__exit__(*exc_info)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, kwargs or {}
        if name == "__get__":
            name = getattr(func.__self__, "__name__", name)
            if name in ("device", "is_cpu") and _is_marked(args[0]):
                return DEVICE if name == "device" else False
        leaves = tree_leaves((args, kwargs))
        has_marked_tensor, has_device_argument = any(map(_is_marked, leaves)), any(map(_is_device, leaves))
        if func is torch.device or not (has_marked_tensor or has_device_argument):
            assert not any(getattr(v, "_device", None) == DEVICE for v in leaves), "device generator on host"
            return func(*args, **kwargs)
        if name == "numpy" and not kwargs.get("force"):
            raise TypeError("can't convert a device's tensor to numpy")
        self._assert_same_device(name, args, leaves, has_marked_tensor)
        on_device = self._is_result_on_device(name, args, leaves)
        args, kwargs = tree_map(lambda v: "cpu" if _is_device(v) else v, (args, kwargs))
        result = func(*args, **kwargs)
        if name in ("to", "cpu", "as_tensor") and result is args[0] and on_device != _is_marked(result):
            result = result.clone()
        for tensor in tree_leaves(result):
            if on_device and isinstance(tensor, Tensor) and not any(tensor is v for v in leaves):
                tensor._marked = True
        return result

    def _is_result_on_device(self, name, args, leaves):
        if name == "to":
            for target in leaves[1:]:
                if isinstance(target, Tensor | str | torch.device):
                    return _is_marked(target) or _is_device(target)
        return name != "cpu"

    def _assert_same_device(self, name, args, leaves, has_marked_tensor):
        tensors = [v for v in leaves if isinstance(v, Tensor)]
        is_indexing = name in ("__getitem__", "__setitem__") and _is_marked(args[0])
        if has_marked_tensor and name not in _CROSS_DEVICE_OPERATIONS and not is_indexing:
            assert all(_is_marked(t) or not t.ndim for t in tensors), f"{name} mixes devices"
