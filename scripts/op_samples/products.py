"""Matrix products."""

from typing import Any

import numpy as np
import torch

from .table import INF, NAN, Row, case, cplx, given, ints, real, special


def linear(x: Any, weight: Any, bias: Any = 0) -> Any:
    return x @ weight.T + bias


MATMUL_SHAPES = [
    ((3,), (3,)),
    ((3,), (3, 2)),
    ((2, 3), (3,)),
    ((2, 3), (3, 4)),
    ((2,), (2, 2, 3)),
    ((2, 2, 3), (3,)),
    ((2, 2, 3), (3, 2)),
    ((3, 2), (2, 2, 2)),
    ((2, 1, 3), (2, 3, 2)),
    ((2, 1, 1, 2), (3, 2, 2)),
    ((2, 1), (1, 2)),
    ((2, 0), (0, 3)),
    ((0, 2), (2, 3)),
    ((0, 2, 2), (2, 1)),
    ((0,), (0,)),
]

ROWS = [
    Row(
        "matmul",
        np.matmul,
        torch.matmul,
        [
            *(case(real(*a), real(*b)) for a, b in MATMUL_SHAPES),
            case(cplx(2, 2), cplx(2, 1)),
            case(cplx(2), cplx(2)),
            case(ints([[1, -2], [3, 4]], "int32"), ints([5, 6], "uint8")),
            special(ints([[127, 127]], "int8"), ints([2, 3], "int8")),
            special(given([[INF, 1], [NAN, 0], [0, 1]]), given([[0, 1, INF], [1, -INF, 1]])),
            special(given([[0.5, 2]], "float16"), given([[3], [0.25]], "float16")),
        ],
        either_zero=True,
    ),
    Row(
        "byte_matmul",
        lambda a, b: a.astype(np.float64) @ b,
        lambda a, b: a @ b.double(),
        [
            case(real(2, 3), ints([[1, -2], [127, 4], [-128, 0]], "int8")),
            case(real(2, 1, 2), ints([[255], [3]], "uint8")),
            case(real(2), ints([[5, 6], [7, 8]], "int8")),
            case(real(2, 0), np.zeros((0, 3), "int8")),
            special(given([[-100, 155], [3, 0]], "float32"), ints([[-128, 1], [127, 2]], "int8")),
            special(given([[0.5, 300], [NAN, 0]], "float32"), ints([[255, 1], [128, 0]], "uint8")),
        ],
        either_zero=True,
    ),
    Row(
        "linear",
        linear,
        linear,
        [
            case(real(2, 3), real(2, 3), real(2)),
            case(real(3), real(2, 3)),
            case(real(2, 2, 2), real(3, 2), real(3)),
            case(real(0, 2), real(3, 2), real(3)),
            case(real(2, 0), real(3, 0), real()),
            case(cplx(2), cplx(1, 2), cplx(1)),
            case(ints([[1, 2]]), ints([[3, 4], [5, 6]]), ints([7, 8])),
        ],
    ),
]
