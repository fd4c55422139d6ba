"""Ops that work along axes."""

from typing import Any

import numpy as np
import torch
from scipy import special as scipy

from .table import INF, NAN, Array, Function, Row, bools, case, cplx, given, in_floats, ints, kinked, real, special

Axes = int | list[int] | None


def over_axes(function: Function) -> Function:
    def reduce(x: Array, axes: Axes = None, **options: Any) -> Any:
        return function(x, axis=tuple(axes) if isinstance(axes, list) else axes, **options)

    return reduce


def split_axes(rank: int, axes: Axes) -> tuple[list[int], list[int]]:
    """The axes that stay and those that are reduced."""
    reduced = range(rank) if axes is None else sorted(int(axis) % rank for axis in np.atleast_1d(axes))
    return [axis for axis in range(rank) if axis not in reduced], list(reduced)


def over_last(function: Function) -> Function:
    """Makes `function(x, -1)` reduce any axes, taken in C order. It works on arrays and on tensors."""

    def reduce(x: Any, axes: Axes = None, keepdims: bool = False, **options: Any) -> Any:
        kept, reduced = split_axes(x.ndim, axes)
        moved = x.permute(kept + reduced) if torch.is_tensor(x) else x.transpose(kept + reduced)
        count = int(np.prod([x.shape[axis] for axis in reduced]))
        y = function(moved.reshape([*moved.shape[: len(kept)], count]), -1, **options)
        return y.reshape([1 if axis in reduced else size for axis, size in enumerate(x.shape)]) if keepdims else y

    return reduce


def normalised(in_logarithms: bool) -> Function:
    def normalise(x: torch.Tensor, axes: Axes = -1) -> torch.Tensor:
        logarithms = x - over_last(torch.logsumexp)(x, axes, keepdims=True)
        return torch.as_tensor(logarithms if in_logarithms else logarithms.exp())

    return normalise


def softmax(function: Function) -> Function:
    """PyTorch's function on the last axis, where it settles infinities; SciPy's on others.

    A row of nothing but minus infinity has probabilities of 0, where PyTorch gives NaN.
    """

    def forward(x: Array, axes: Axes = -1) -> Any:
        if axes == -1:
            y = getattr(torch, function.__name__)(torch.tensor(x), -1).numpy()
            y[(x == -INF).all(-1)] = 0 if function.__name__ == "softmax" else -INF
            return y
        return over_axes(function)(x, axes)

    return in_floats(forward)


def magnitudes(x: Array) -> Any:
    return np.abs(x.astype({"i": "int64", "b": "int64", "u": "uint64"}.get(x.dtype.kind, x.dtype)))


def norm2(x: Array, axis: int) -> Any:
    return np.hypot.reduce(np.abs(x), axis, initial=0)


def cumsum(x: Any, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Any:
    xp: Any = torch if torch.is_tensor(x) else np
    if reverse:
        return xp.flip(cumsum(xp.flip(x, [axis]), axis, exclusive), [axis])
    if exclusive:
        x = xp.roll(x, 1, axis) * 1
        x.swapaxes(0, axis)[:1] = 0
    return xp.cumsum(x, axis)


EDGES = [[1, NAN, 3, NAN], [INF, 1, 2, INF], [-INF, 2, INF, 0], [-INF] * 4, [0, -0.0, 0, 0], [1000, 999, -1000, 0]]
FLOATS = [
    case(real(2, 3)),
    case(real(2, 3), axes=0),
    case(real(2, 3), axes=[-1], keepdims=True),
    case(real(2, 2, 3), axes=[2, 0]),
    case(real(2, 3, 2), axes=1),
    case(real(5), keepdims=True),
    special(real(0, 3), axes=1),
    special(given(EDGES), axes=1),
    special(given(EDGES, "float32").T, axes=0),
    special(given([0.5, -1.25, 3], "float16")),
]
SINGLES = [case(real()), case(real(3), axes=[])]
NOTHING = [special(real(2, 0), axes=1), special(real(0))]
INTEGERS = [
    case(ints([[3, -7, 3], [0, 5, -7]], "int32"), axes=1),
    case(bools([[True, False, True], [False] * 3, [True] * 3]), axes=1),
    special(ints([[127, 127, 100], [-128, -128, 1]], "int8"), axes=1),
    special(ints([255, 255, 3], "uint8")),
]
WRAPPING = [special(ints([2**63 - 1, 3])), special(ints([2**64 - 1, 3], "uint64"))]
COMPLEX = [case(cplx(2, 2), axes=1), case(cplx(3))]
TIES = [kinked(given([[2, -2, 2, 1], [-1, -1, 0.5, -1]]), axes=1)]
ZEROS = [given([[0, 1.5, 2], [0, -0.5, 0], [0, 0, 0]])]
CHOICES = FLOATS + SINGLES + INTEGERS + WRAPPING
TOTALS = FLOATS + SINGLES + NOTHING + INTEGERS + COMPLEX
SPREADS = [
    *FLOATS,
    *NOTHING,
    *INTEGERS,
    *COMPLEX,
    case(real(2, 3), axes=1, correction=1),
    case(real(4), correction=0.5),
    special(real()),
    special(real(2), correction=2),
    special(real(2), correction=3),
    special(given([1e9 + 1, 1e9 + 2, 1e9 + 6])),
    special(given([1e6 + 1, 1e6 + 2, 1e6 + 6], "float32")),
]
SOFTMAXES = [
    case(real(2, 3)),
    case(real(3, 2), axes=0),
    case(real(2, 2, 2), axes=[0, 2]),
    case(real(2, 3, 2), axes=1),
    case(real(), axes=[]),
    case(ints([1, 2, 4])),
    special(real(0, 2)),
    special(real(2, 0)),
    special(given(EDGES)),
    special(given(EDGES, "float32")),
    special(given([-INF, 0, 1])),
]

ROWS = [
    Row("sum", over_axes(np.sum), over_last(torch.sum), TOTALS + WRAPPING, either_zero=True),
    Row("mean", over_axes(np.mean), over_last(torch.mean), TOTALS + WRAPPING, either_zero=True),
    Row("prod", over_axes(np.prod), over_last(torch.prod), [*TOTALS, *WRAPPING, case(*ZEROS, axes=1)]),
    Row("max", over_axes(np.max), over_last(torch.amax), CHOICES + TIES, exact=True, either_zero=True),
    Row("min", over_axes(np.min), over_last(torch.amin), CHOICES + TIES, exact=True, either_zero=True),
    Row("argmax", over_last(np.argmax), None, CHOICES + TIES),
    Row("argmin", over_last(np.argmin), None, CHOICES + TIES),
    Row("any", over_axes(np.any), None, TOTALS),
    Row("all", over_axes(np.all), None, TOTALS),
    Row("var", over_axes(np.var), over_last(lambda x, d, correction=0: x.var(d, correction=correction)), SPREADS),
    Row(
        "stddev",
        over_axes(np.std),
        over_last(lambda x, d, correction=0: x.std(d, correction=correction)),
        [
            *SPREADS,
            kinked(given([[1.5, 1.5], [1, 2]]), axes=1),
        ],
    ),
    Row(
        "norm1",
        over_last(lambda x, d: magnitudes(x).sum(d)),
        over_last(lambda x, d: x.abs().sum(d)),
        [
            *TOTALS,
            kinked(*ZEROS, axes=1),
        ],
    ),
    Row(
        "norm2",
        in_floats(over_last(norm2)),
        over_last(lambda x, d: torch.linalg.vector_norm(x, dim=d)),
        [
            *TOTALS,
            kinked(*ZEROS, axes=1),
            special(given([[3e200, 4e200], [3e-200, 4e-200]]), axes=1),
            special(given([[3e30, 4e30], [3e-30, 4e-30]], "float32"), axes=1),
        ],
    ),
    Row(
        "normmax",
        over_last(lambda x, d: magnitudes(x).max(d)),
        over_last(lambda x, d: x.abs().amax(d)),
        [
            *FLOATS,
            *SINGLES,
            *INTEGERS,
            *COMPLEX,
            *TIES,
        ],
    ),
    Row(
        "logsumexp",
        in_floats(over_last(lambda x, d: torch.tensor(x).logsumexp(d).numpy())),
        over_last(torch.logsumexp),
        [
            *FLOATS,
            *SINGLES,
            *NOTHING,
            *INTEGERS,
        ],
    ),
    Row("softmax", softmax(scipy.softmax), normalised(in_logarithms=False), SOFTMAXES),
    Row("log_softmax", softmax(scipy.log_softmax), normalised(in_logarithms=True), SOFTMAXES, either_zero=True),
    Row(
        "cumsum",
        cumsum,
        cumsum,
        [
            case(real(4)),
            case(real(2, 3), axis=-1, exclusive=True),
            case(real(3, 2), reverse=True),
            case(real(2, 3, 2), axis=1, exclusive=True, reverse=True),
            case(real(2, 0), axis=1),
            case(cplx(3)),
            case(bools([True, False, True])),
            special(ints([127, 127, -1], "int8")),
            special(ints([255, 3], "uint8")),
            *WRAPPING,
            special(given(EDGES), axis=1),
            special(given(EDGES), axis=1, exclusive=True),
        ],
        either_zero=True,
    ),
]
