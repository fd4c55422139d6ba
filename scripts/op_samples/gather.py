"""Ops that read and write by index."""

from typing import Any

import numpy as np
import torch

from .table import INF, NAN, Array, Row, bools, case, cplx, exact, given, ints, real, special


def take(x: Any, *indices: Any, axis: int = 0, wrap: bool = True) -> Any:
    whole = [index.long() if torch.is_tensor(index) else index for index in indices]
    return x[(slice(None),) * (axis % x.ndim) + tuple(whole)]


def put(x: Any, values: Any, *indices: Any, accumulate: bool = False, **where: Any) -> Any:
    """One write at a time, because neither library promises an order for duplicate indices."""
    xp: Any = torch if torch.is_tensor(x) else np
    positions = take(xp.arange(int(np.prod(x.shape))).reshape(x.shape), *indices, **where)
    y = x.flatten() * 1
    dtype = y.dtype
    if xp is np and dtype.kind == "f":
        # A sum is rounded once.
        y = y.astype(np.longdouble)
    for position, value in zip(positions.flatten(), xp.broadcast_to(values, positions.shape).flatten(), strict=True):
        y[position] = y[position] + value if accumulate else value
    return (y.astype(dtype) if xp is np else y).reshape(x.shape)


NO_INDEX: Array = ints([])
ROWS = exact(
    Row(
        "take",
        take,
        take,
        [
            case(real(4), ints([2, -1, 2, 0])),
            case(real(2, 3), ints([[2, 0], [-3, 1]], "int8"), axis=-1),
            case(real(3, 2), ints(1, "uint8"), wrap=False),
            case(real(2, 3, 2), ints([2, 2]), axis=1),
            case(real(2, 3), ints([[1], [0]]), ints([2, 0, 2], "int32")),
            case(real(2, 2, 2), ints([1, 0]), ints(-1), axis=1),
            case(real(3, 2), NO_INDEX),
            case(real(0), NO_INDEX),
            case(cplx(2), ints([1, 1])),
            case(bools([True, False]), ints([1, 0, 1], "uint64")),
            case(ints([5, 6, 7]), ints([2, 0])),
        ],
    ),
    Row(
        "put",
        put,
        put,
        [
            case(real(4), real(3), ints([2, -1, 2])),
            case(real(4), real(3), ints([2, -1, -2]), accumulate=True),
            case(real(2, 3), real(2, 1), ints([0, 2, 0], "int8"), axis=1),
            case(real(3, 2), real(2), ints([1, 1]), accumulate=True),
            case(real(3, 2), real(3, 2), ints([1, 0, 1]), wrap=False),
            case(real(2, 3), real(), ints([[1], [0]]), ints([2, 2])),
            case(real(2), real(0), NO_INDEX),
            case(cplx(2), cplx(), ints(1)),
            case(ints([1, 2]), ints([5, 6]), ints([0, 0])),
            special(ints([127], "int8"), ints([1, 1], "int8"), ints([0, 0]), accumulate=True),
        ],
    ),
    Row(
        "argwhere",
        np.argwhere,
        None,
        [
            case(bools([[True, False, True], [False, False, True]])),
            case(ints([0, 3, 0, -1])),
            case(ints([[0, 0]])),
            case(real()),
            case(ints(0)),
            case(real(0, 2)),
            special(given([0, -0.0, NAN, INF])),
            special(given([0, 1j], "complex64")),
        ],
    ),
)
