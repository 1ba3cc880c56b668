"""The private parts of scikit-learn and torch that skalp uses. No other module may touch one."""

import torch
from sklearn.utils._param_validation import Interval, StrOptions, validate_parameter_constraints
from torch.utils._python_dispatch import TorchDispatchMode

__all__ = [
    "EagerDispatchMode",
    "Interval",
    "StrOptions",
    "clear_cublas_workspaces",
    "is_modified_in_place",
    "validate_parameter_constraints",
]


class EagerDispatchMode(TorchDispatchMode):
    """Intercepts each low-level operation, without the seconds that importing torch's compiler takes."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def clear_cublas_workspaces() -> None:
    torch._C._cuda_clearCublasWorkspaces()


def is_modified_in_place(tensor: torch.Tensor) -> bool:
    """Whether any in-place operation has run on ``tensor``, even one that left its values unchanged."""
    return tensor._version > 0
