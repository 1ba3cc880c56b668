"""Checks that a user's MDP means what the bounds assume."""

import re
import traceback
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import validity
from .._private_api import is_modified_in_place
from .._tensors import F64, compute_gradient, create_generator, draw_uniform, format_point, without_autograd
from .base import MDP
from .continuity import detect_continuity
from .model import Model, Outcomes
from .noise import locate_controlled

_HOOKS = {"action_limits", "action_sums", "expected_cost", "get_noise_probabilities", "quadrature"}
#: Parts of torch's error messages, and the remedy for each.
_REMEDIES = {
    "integer tensors of a single element|list indices|tuple indices|as indices": (
        "To look up a table, write torch.tensor(table).to(s)[s[..., i].long()]."
    ),
    "numpy|ndarray": "It gets tensors: use torch functions, not NumPy's, and "
    "torch.tensor(array).to(s) for a table.",
    "dtype|scalar type": "It gets float64 tensors: convert constants with .to(s).",
    "device": "It gets tensors on the estimator's device: convert constants with .to(s).",
    "Boolean value": "It gets whole batches: use torch.where, not if.",
}


def check_mdp(mdp: MDP) -> None:
    """Raise an error that names the member at fault if ``mdp`` is malformed; ``fit`` does this too.

    It looks for wrong shapes, NumPy calls on tensors, inputs changed in place, hidden randomness, costs
    that are not finite, dynamics that leave the space, states with no feasible action, and overrides that
    disagree with ``cost`` and ``transition``.
    """
    build_checked_model(mdp)


@without_autograd
def build_checked_model(mdp: MDP, device: torch.device | str = "cpu") -> Model:
    try:
        model = Model(mdp, device)
    except Exception as error:
        frames = {frame.name for frame in traceback.extract_tb(error.__traceback__)}
        for hook in frames & _HOOKS:
            raise _explain_failure(hook, error) from error
        raise
    _ = model.noise.table_error  # Tabulating refuses a tail that is too heavy.
    generator = create_generator(0, device)
    z = model.pairs.scatter(2048, generator)
    # Two leading axes, both unlike d and k, expose code that assumes one or broadcasts by accident.
    shape = (model.d + model.k + 1, 3 + model.noise.dim)
    batch = (torch.arange(shape[0] * shape[1]) % len(z)).view(shape)
    _check_actions(model, z, batch)
    x = model.to_absolute(z)
    s, a = model.split(x[batch])
    if model.has_controlled_noise:
        value_count = len(locate_controlled(model.noise)[0].values)
        _check_function("get_noise_probabilities", mdp.get_noise_probabilities, (s, a), (*shape, value_count))
    w = model.resolve_noise(s, a, model.draw_noise(generator, *shape))
    _check_function("transition", mdp.transition, (s, a, w), (*shape, model.d))
    _check_function("cost", mdp.cost, (s, a, w), shape)
    _check_closure(model, x, generator)
    _check_overrides(model, x[:48])
    _warn_of_unread_members(mdp)
    if model.switches.tracer.is_opaque:
        warnings.warn(
            "cost or transition takes data out of torch or out of its rows, as .numpy() and .nonzero() do. "
            "The bounds may miss an interval of probability under about 1% there; write it with torch.where.",
            stacklevel=2,
        )
    model.continuity = detect_continuity(model)
    return model


def _explain_failure(name: str, error: Exception) -> ValueError:
    remedies = (
        remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, str(error), re.IGNORECASE)
    )
    return ValueError(f"{name} failed with {type(error).__name__}: {error} {next(remedies, '')}".strip())


def _call(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except NotImplementedError:
        raise
    except Exception as error:
        raise _explain_failure(name, error) from error


def _check_function(
    name: str, function: Callable[..., Any], inputs: tuple[Tensor, ...], shape: tuple[int, ...]
) -> None:
    # Solvers differentiate s and a; that is also when NumPy refuses a tensor. The noise is included
    # because a quadrature override may make it depend on them.
    leaves = [tensor.clone().requires_grad_(i < 2) for i, tensor in enumerate(inputs)]
    with torch.enable_grad():
        copies = [leaf.clone() for leaf in leaves]
        result = _call(name, function, *copies)
        for label, tensor in zip("saw", copies, strict=False):
            if is_modified_in_place(tensor):
                raise ValueError(f"{name} changes its input {label} in place; clone it first.")
        if not isinstance(result, Tensor):
            raise ValueError(
                f"{name} must return a tensor, not {type(result).__name__}; use torch, not NumPy."
            )
        if result.shape != shape:
            given = ", ".join(str(tuple(tensor.shape)) for tensor in inputs)
            raise ValueError(
                f"{name} returned shape {tuple(result.shape)} for inputs of shapes {given}; expected {shape}."
            )
        _call(name, compute_gradient, result, leaves[0])
    result = result.detach().to(F64)
    _check_determinism(name, function, inputs, result)
    row = _call(name, function, *(tensor[1:2].flatten(0, -2) for tensor in inputs)).to(F64)
    expected = result[1:2].reshape(row.shape) if row.numel() == result[1].numel() else None
    size = float(result.nan_to_num(0, 0, 0).abs().max())
    if expected is None or not torch.allclose(row, expected, atol=1e-6 * size, equal_nan=True):
        raise ValueError(f"{name} mixes the rows of a batch; index and reduce along the last axis only.")


def _check_determinism(
    name: str, function: Callable[..., Any], inputs: tuple[Tensor, ...], first: Tensor
) -> None:
    second = _call(name, function, *inputs).to(first)
    if not torch.allclose(second, first, rtol=1e-12, atol=0, equal_nan=True):
        raise ValueError(f"{name} has hidden randomness: equal inputs gave two results. Put it in noise.")


def _check_actions(model: Model, z: Tensor, batch: Tensor) -> None:
    actions = model.actions
    if not actions.is_limited:
        return
    s, relative = model.split(z)
    shape = (*batch.shape, 2 * model.k)
    _check_function("action_limits", lambda s: torch.cat(actions.get_limits(s), -1), (s[batch],), shape)
    if actions.has_sums:
        matrix, _ = _call("action_sums", actions.get_sum_constraints, s[batch])
        has_both_signs = (matrix > 0).any(0) & (matrix < 0).any(0)
        if has_both_signs.any():
            raise ValueError(
                "action_sums and the cuts of action_space must give each action one sign, but action "
                f"{int(has_both_signs.byte().argmax())} has both. For an equality, remove one action and "
                "compute it from the others. For a flow balance, make the net flow the action."
            )
        _check_function(
            "action_sums",
            lambda s: actions.get_sum_constraints(s)[1],
            (s[batch],),
            (*batch.shape, len(matrix)),
        )
    is_infeasible = (
        actions.compute_violation(s, actions.to_absolute(s, relative)) > validity.FEASIBILITY_TOLERANCE
    )
    if is_infeasible.any():
        low, high = actions.get_limits(s[is_infeasible][:1])
        member = "action_sums" if (low <= high).all() else "action_limits"
        raise ValueError(f"{member} leaves no feasible action in state {format_point(s[is_infeasible][0])}.")


def _check_closure(model: Model, x: Tensor, generator: torch.Generator) -> None:
    """Try ordinary and extreme noise at pairs all over the space, and then on every branch of the model."""
    pairs = x[:, None].expand(-1, 8, -1)
    _check_outcomes(
        model, x, model.resolve_noise(*model.split(pairs), model.draw_noise(generator, len(x), 8))
    )
    points = _call("cost or transition", lambda: model.switches.points)
    x = torch.cat([points[:, : model.pairs.dim], x])
    latent = model.switches.draw_latent(4 * len(x), generator).unflatten(0, (-1, 4))
    latent[: len(points), 0] = points[:, model.pairs.dim :]
    _check_outcomes(model, x, model.noise.assemble(latent))


def _check_outcomes(model: Model, x: Tensor, w: Tensor) -> None:
    inputs, results = (*model.split(x[:, None].expand(-1, w.shape[1], -1)), w), []
    for name, function in (("cost", model.apply_cost), ("transition", model.apply_transition)):
        results.append(_call(name, function, *inputs))
        # A rare random event, such as a breakdown, shows only in a batch this large.
        _check_determinism(name, function, inputs, results[-1])
    model.validate_outcomes(x, Outcomes(results[0].sum(1), results[1], torch.ones_like(w[..., 0])))


def _warn_of_unread_members(mdp: MDP) -> None:
    """A user who sets these expects a finite horizon, unless the class's own methods read them."""
    methods = [
        member for kind in type(mdp).__mro__ for member in vars(kind).values() if hasattr(member, "__code__")
    ]
    read_names = {name for method in methods for name in method.__code__.co_names}
    unread = [name for name in ("horizon", "terminal_cost") if hasattr(mdp, name) and name not in read_names]
    if unread:
        warnings.warn(
            f"skalp does not read {' or '.join(unread)}: an MDP runs forever. For a finite horizon, put the "
            "period in the state, and end in a cost-free absorbing period.",
            stacklevel=2,
        )


def _check_overrides(model: Model, x: Tensor) -> None:
    """Compare ``expected_cost`` and ``quadrature`` with plain sums over the noise."""
    mdp, (s, a) = model.mdp, model.split(x)
    has_cost = model.has_expected_cost
    rule = _call("quadrature", mdp.quadrature, s.clone(), a.clone(), 64)
    if has_cost:
        inputs = s.reshape(4, -1, model.d), a.reshape(4, -1, model.k)
        _check_function("expected_cost", mdp.expected_cost, inputs, tuple(inputs[0].shape[:-1]))
    if rule is not None:
        nodes, weights = rule
        if nodes.shape[-2:] != (weights.shape[-1], model.noise.dim):
            raise ValueError(
                "quadrature must return nodes of shape (..., q, m) and weights of shape (..., q)."
            )
        if not ((weights.sum(-1) - 1).abs() < 1e-6).all():
            raise ValueError("quadrature returned probabilities that do not sum to one.")
    if not has_cost and rule is None:
        return
    direction = draw_uniform(create_generator(1, model.device), model.d) / model.states.scale

    def summarize(outcomes: Outcomes) -> Tensor:
        position = (outcomes.states - model.states.low) @ direction
        moments = [(outcomes.weights * position**power).sum(1) for power in (1, 2)]
        return torch.stack([outcomes.cost, *moments])

    def summarize_reference(seed: int) -> Tensor:
        cost = model.cost_integrator.compute_mean(x, 512, seed)
        return (
            cost[None]
            if rule is None
            else summarize(model.compute_outcomes(x, 512, seed)._replace(cost=cost))
        )

    coarse, plain = map(summarize_reference, (0, 1))
    claimed_coarse, claimed = (
        summarize(_call("quadrature", model.compute_outcomes, x, n))[: len(plain)] for n in (32, 128)
    )
    uncertainty = ((plain - coarse).abs() + (claimed - claimed_coarse).abs()).amax(1, keepdim=True)
    allowed = (
        10 * uncertainty
        + (1e-6 + 10 * model.noise.table_error) * plain.std(1, keepdim=True)
        + 1e-10 * plain.abs()
    )
    is_wrong = ~((claimed - plain).abs() <= allowed)
    if is_wrong.any():
        moment, pair = is_wrong.nonzero()[0].tolist()
        member = "expected_cost" if has_cost and moment == 0 else "quadrature"
        raise ValueError(
            f"{member} disagrees with the mean of {'transition' if moment else 'cost'} over the noise at "
            f"{model.format_pair(x[pair])}: {claimed[moment, pair]:.8g} against {plain[moment, pair]:.8g}."
        )
