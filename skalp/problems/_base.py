"""The base class that keeps a built-in problem consistent when its attributes are assigned."""

import copy
import dataclasses
import numbers
from typing import Any, ClassVar

from ..mdp import MDP

_OVERRIDABLE_NAMES = ("state_space", "action_space", "noise")


class ParametricMDP(MDP):
    """A dataclass MDP whose other attributes are derived from its fields, the constructor's parameters.

    Assigning a parameter validates it and derives everything again, including the parameters that were
    left at None. An assigned ``state_space``, ``action_space`` or ``noise`` overrides the derived one.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    #: Parameters that specify the noise. Assigning one discards an override of ``noise``.
    _noise_parameters: ClassVar[tuple[str, ...]] = ()
    _is_initialized = False

    def __post_init__(self) -> None:
        self._initialize({})

    def __setattr__(self, name: str, value: Any) -> None:
        # An attribute that has no value yet is being initialized, by a subclass or by unpickling.
        is_reassignment = self._is_initialized and hasattr(self, name)
        if not (is_reassignment and name in (*self._get_parameter_names(), *_OVERRIDABLE_NAMES)):
            super().__setattr__(name, value)
            return
        # The changes go to a copy, so that a validation error leaves self unchanged.
        updated = copy.copy(self)
        updated._assign(name, value)
        for parameter in self._get_parameter_names():  # A subclass may store these in slots.
            super().__setattr__(parameter, getattr(updated, parameter))
        vars(self).update(vars(updated))

    def _derive_attributes(self) -> None:
        """Validate the parameters, replace None by each default, and set the spaces and ``noise``."""
        raise NotImplementedError

    def _derive_closed_forms(self) -> None:
        """Set the attributes that depend on ``noise``, which may be an override."""

    def _get_parameter_names(self) -> list[str]:
        return [field.name for field in dataclasses.fields(self) if field.init]

    def _initialize(self, overrides: dict[str, Any]) -> None:
        self._is_initialized = False
        names = self._get_parameter_names()
        self._defaulted_names = [name for name in names if getattr(self, name) is None]
        self._overridden_names = list(overrides)
        self._derive_attributes()
        for name, value in overrides.items():
            setattr(self, name, value)
        self._derive_closed_forms()
        self._is_initialized = True

    def _assign(self, name: str, value: Any) -> None:
        self._is_initialized = False
        overrides = {key: getattr(self, key) for key in self._overridden_names}
        for key in self._defaulted_names:
            setattr(self, key, None)
        if name in _OVERRIDABLE_NAMES:
            overrides[name] = value
        else:
            setattr(self, name, value)
        if name in self._noise_parameters:
            overrides.pop("noise", None)
        self._initialize(overrides)
        if isinstance(value, numbers.Integral) and getattr(self, name) != value:
            raise ValueError(
                f"{name}={value} conflicts with other parameters, which imply {name}={getattr(self, name)}."
            )
