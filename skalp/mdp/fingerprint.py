"""Whether two MDPs are the same problem."""

import numpy as np
import torch
from torch import Tensor

from .._tensors import F64, as_tensor, create_generator
from .model import Model

_LEVELS = np.array([0.0123, 0.1357, 0.3791, 0.6173, 0.8642, 0.9876])


def compute_fingerprint(model: Model) -> dict[str, Tensor]:
    """Probe points, and what the problem gives there. No entry depends on a quadrature rule."""
    generator = create_generator(0, model.device)
    probes = model.sample_pairs(256, generator)
    noise = model.resolve_noise(*model.split(probes), model.draw_noise(generator, 256))
    return {
        "probes": probes.cpu(),
        "probe_noise": noise.cpu(),
        **_get_structure(model),
        **_evaluate_members(model, probes, noise),
    }


def find_mismatch(stored: dict[str, Tensor], model: Model) -> str | None:
    """The first member in which ``model`` differs from a fingerprint, if any."""
    member = _find_first_mismatch(stored, _get_structure(model))
    if member is None:
        probes = (stored[key].to(model.device) for key in ("probes", "probe_noise"))
        member = _find_first_mismatch(stored, _evaluate_members(model, *probes))
    return member


def find_branch_difference(model: Model, other: Model) -> str | None:
    """The first member in which ``other`` differs from what ``model`` gave on each of its branches.

    Random probes miss a narrow branch. These points are sensitive to rounding, so they are not saved.
    """
    expected = model.switches.outputs
    actual = other.evaluate_members(*model.switches.get_inputs(model.switches.points))
    is_different = ~torch.isclose(actual, expected, rtol=1e-9, atol=1e-12, equal_nan=True).all(0)
    if not is_different.any():
        return None
    column = int(is_different.byte().argmax())
    return "cost" if column == 0 else "transition" if column <= model.d else "action limits or probabilities"


def _find_first_mismatch(stored: dict[str, Tensor], actual: dict[str, Tensor]) -> str | None:
    for member, value in actual.items():
        expected = stored.get(
            member, value[..., :0]
        )  # An older fingerprint lacks the newer optional members.
        size = expected.nan_to_num(0, 0, 0).abs().amax(0) if expected.ndim > 1 and len(expected) else 0
        if expected.shape != value.shape:
            return member
        is_close = (expected - value).abs() <= 1e-10 * (expected.abs() + size)
        if not (is_close | (expected == value) | (expected.isnan() & value.isnan())).all():
            return member
    return None


def _get_structure(model: Model) -> dict[str, Tensor]:
    spaces = {"state_space": model.states, "action_space": model.actions.box}
    structure = {
        name: torch.cat([box.low, box.high, box.integer, box.cut_matrix.flatten(), box.cut_limits])
        for name, box in spaces.items()
    }
    noise = model.noise
    quantiles = noise.quantiles(np.tile(_LEVELS[:, None], noise.dim))
    structure["noise"] = as_tensor(np.vstack([noise.mean, quantiles]))
    structure["noise covariance"] = as_tensor(noise.covariance)
    structure |= {name: as_tensor([value]) for name, value in model.criterion.get_parameters().items()}
    structure["initial_state"] = (
        torch.zeros(0, model.d, dtype=F64) if model.initial_states is None else model.initial_states
    )
    return {name: value.cpu() for name, value in structure.items()}


def _evaluate_members(model: Model, probes: Tensor, noise: Tensor) -> dict[str, Tensor]:
    s, a = model.split(probes)
    matrix, limit = model.actions.get_sum_constraints(s)
    values = {
        "action_limits": torch.cat(model.actions.get_limits(s), 1),
        "action_sums": torch.cat([limit, a @ matrix.T], 1),
        "cost": model.mdp.cost(s, a, noise).to(F64)[:, None],
        "transition": model.mdp.transition(s, a, noise).to(F64),
        "get_noise_probabilities": model.get_noise_probabilities(probes)
        if model.has_controlled_noise
        else s[:, :0],
    }
    return {name: value.detach().cpu() for name, value in values.items()}
