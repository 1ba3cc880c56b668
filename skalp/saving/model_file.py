"""Writing and reading a fitted model, including the parts that may hold the user's code."""

import copy
import os
from collections.abc import Callable
from typing import Any

import torch
from sklearn.base import clone
from torch import Tensor

from .._tensors import F64, create_generator
from ..basis import Basis
from ..fitted_model import FittedModel
from ..mdp import MDP
from ..mdp.check import build_checked_model
from ..mdp.fingerprint import find_mismatch
from ..mdp.model import Model
from . import archive, schema
from .codec import Decoder, Encoder, NotSerializableError
from .migrations import migrate_header
from .user_state import restore_state, take_snapshot

_PROBE_COUNT = 32
#: What a user's basis raises when it is given state that does not suit it.
_RESTORE_ERRORS = (AttributeError, RuntimeError, TypeError, ValueError)


def write_model_file(
    path: str | os.PathLike,
    estimator_tag: str,
    params: dict[str, Any],
    fitted: FittedModel,
    history: list[dict[str, Any]],
) -> None:
    encode, model, basis = Encoder(), fitted.model, fitted.alp.bellman.basis
    required: dict[str, str] = {}
    header: schema.Record = {"estimator": estimator_tag, "params": {}, "required_arguments": required}
    for name, value in params.items():
        try:
            header["params"][name] = encode(value)
        except NotSerializableError:
            required[name] = _get_name(value)

    try:
        header["mdp"] = encode(model.mdp)
        # A built-in problem may have been altered since it was constructed from its parameters.
        if find_mismatch(fitted.fingerprint, Model(Decoder(encode.arrays)(header["mdp"]), model.device)):
            raise NotSerializableError
    except NotSerializableError, ValueError:
        required["mdp"] = _get_name(model.mdp)

    try:
        header["basis"] = encode(basis)
    except NotSerializableError:
        required["basis"] = _get_name(basis)
        states = fitted.fingerprint["probes"][:_PROBE_COUNT, : model.d].to(model.device)
        features = basis.transform(states)
        header["basis_probes"] = encode([states, features.to(F64)])
        omitted: list[str] = []
        header["user_basis"] = take_snapshot(basis, encode, "basis_", omitted)
        decode = Decoder(encode.arrays, model.device)
        if _restore_basis(header["user_basis"], basis, model, decode, states, features) is None:
            raise ValueError(
                f"Cannot serialize basis {_get_name(basis)}: it keeps state in "
                f"{', '.join(omitted) or 'code'}. Use tensors, arrays, numbers or torch.nn.Module objects."
            ) from None

    header["model"] = _map_leaves(encode, schema.build_record(fitted))
    header["fingerprint"] = encode(fitted.fingerprint)
    # NumPy scalars would each take a member of the archive.
    header["history"] = encode(
        [_map_leaves(lambda v: v.item() if hasattr(v, "item") else v, e) for e in history]
    )
    archive.write_archive(path, header, encode.arrays)


class ModelFile:
    """A file of any format, migrated to the current one."""

    def __init__(self, path: str | os.PathLike) -> None:
        header, self._arrays = archive.read_archive(path)
        self._path, self._header = path, migrate_header(header)
        self.estimator_tag: str = self._header["estimator"]
        #: The arguments of ``load`` that hold the user's code, and the name that each had.
        self.required_arguments: dict[str, str] = self._header["required_arguments"]

    def read_params(self) -> dict[str, Any]:
        return _map_leaves(Decoder(self._arrays), self._header["params"])

    def read_history(self) -> list[dict[str, float]]:
        return Decoder(self._arrays)(self._header["history"])

    def read_model(self, mdp: MDP | None, user_basis: Any, device: torch.device) -> FittedModel:
        """``mdp`` and ``user_basis`` supply the code that the file lacks, and are checked against it."""
        header, decode_on_cpu = self._header, Decoder(self._arrays)
        model = build_checked_model(
            decode_on_cpu(header["mdp"]) if mdp is None else copy.deepcopy(mdp), device
        )
        fingerprint = decode_on_cpu(header["fingerprint"])
        if member := find_mismatch(fingerprint, model):
            raise ValueError(f"This is not the MDP that {self._path} was fitted to: its {member} differs.")

        decode = Decoder(self._arrays, model.device)
        if "basis" in header:
            basis = decode(header["basis"])
        else:
            basis = _restore_basis(
                header["user_basis"], user_basis, model, decode, *decode(header["basis_probes"])
            )
            if basis is None:
                raise ValueError(
                    f"This is not the basis that {self._path} was fitted with: {user_basis!r} gives other "
                    f"features than the saved {self.required_arguments['basis']}."
                )
        return schema.read_record(_map_leaves(decode, header["model"]), model, basis, fingerprint)


def _map_leaves(function: Callable[[Any], Any], record: Any) -> Any:
    if isinstance(record, dict):
        return {key: _map_leaves(function, value) for key, value in record.items()}
    return function(record)


def _get_name(value: Any) -> str:
    return getattr(value, "__name__", type(value).__name__)


def _restore_basis(
    snapshot: Any, template: Basis, model: Model, decode: Decoder, states: Tensor, features: Tensor
) -> Basis | None:
    """A basis with the code of ``template`` and the saved state, if it gives the saved ``features``."""
    basis = clone(template)
    basis.fit(model.states, create_generator(0, model.device))
    try:
        basis = restore_state(snapshot, basis, decode)
        actual = basis.transform(states).to(F64)
    except _RESTORE_ERRORS:
        return None
    tolerance = 1e-5 * features.abs().amax(0)  # It allows for float32 inside a basis, on another device.
    return (
        basis if actual.shape == features.shape and ((actual - features).abs() <= tolerance).all() else None
    )
