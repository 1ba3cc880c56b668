import pytest
import torch
from scipy import stats

from skalp.mdp.noise import parse_noise
from skalp.mdp.scopes import trace_scopes
from skalp.mdp.tracing import LAYOUT_BATCH_SIZE

EVERYTHING = {0, 1, 2, 3, "w0", "w1"}


def assign_column(s, a, w):
    result = s.clone()
    result[..., 0] = a[..., 0]
    result[..., 1] += w[..., 1]
    return result


def fill_through_a_view(s, a, w):
    result = torch.zeros_like(s[..., :2])
    column = result[..., 1]
    column.copy_(s[..., 2])
    return result


def assign_by_mask(s, a, w):
    result = s[..., 0].clone()
    result[a[..., 0] > 2] = 0
    return result


def write_to_out(s, a, w):
    return torch.add(s[..., 0], a[..., 0], out=torch.empty(len(s), dtype=s.dtype))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda s, a, w: torch.cat([s[..., 1:], a + w[..., :1]], -1), [{1}, {2}, {3, "w0"}]),
        (lambda s, a, w: s.roll(1, -1).flip(-1), [{1}, {0}, {2}]),
        (lambda s, a, w: s[..., [2, 0]], [{2}, {0}]),
        (lambda s, a, w: s[..., :2].sum(-1), [{0, 1}]),
        (lambda s, a, w: torch.zeros(9)[s[..., 1].long()] * w[..., 1], [{1, "w1"}]),
        (lambda s, a, w: torch.where(a > 99, s[..., :1], 0), [{0, 3}]),
        (lambda s, a, w: s[..., :2].gather(-1, (a > 2).long()), [{0, 1, 3}]),
        (assign_column, [{3}, {1, "w1"}, {2}]),
        (fill_through_a_view, [set(), {2}]),
        (assign_by_mask, [{0, 3}]),
        (write_to_out, [{0, 3}]),
        (lambda s, a, w: a * float(s[0, 0]), [EVERYTHING]),
        (lambda s, a, w: torch.from_numpy(s.numpy().copy())[..., 0], [EVERYTHING]),
        (lambda s, a, w: s[..., 0] if (a >= 0).all() else s[..., 1], [EVERYTHING]),
    ],
)
def test_scopes_of_torch_operations(function, expected):
    assert compute_scopes(function) == expected


@pytest.mark.parametrize(
    "function",
    [
        lambda s, a, w: s.data[..., 1],
        lambda s, a, w: s.as_strided((len(s),), (3,), 1),
        lambda s, a, w: s.T.clone()[1],
    ],
)
def test_an_unusual_view_keeps_its_dependence(function):
    assert 1 in compute_scopes(function)[0]


def compute_scopes(function):
    points = torch.randint(5, (LAYOUT_BATCH_SIZE, 6), generator=torch.Generator().manual_seed(0)).double()
    scopes = trace_scopes(
        function, *points.split([3, 1, 2], 1), parse_noise([stats.uniform(), stats.poisson(2)])
    )
    return [scope.coordinates | {f"w{j}" for j in scope.factors} for scope in scopes]
