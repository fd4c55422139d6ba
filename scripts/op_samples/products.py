"""Matrix products, and the losses."""

from typing import Any

import numpy as np
import torch
from scipy.special import log_softmax

from .table import INF, NAN, Array, Row, case, cplx, given, ints, real, special


def linear(x: Any, weight: Any, bias: Any = 0) -> Any:
    return x @ weight.T + bias


def cross_entropy(logits: Array, labels: Array) -> Any:
    axis = min(1, logits.ndim - 1)
    scores = log_softmax(logits, axis)
    if labels.dtype.kind == "f":
        losses = -np.where(labels == 0, 0, labels * scores).sum(axis)
    else:
        losses = -np.take_along_axis(scores, np.expand_dims(labels, axis), axis)
    return losses.sum() / max(losses.size, 1)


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
PROBABILITY = (0.1, 0.9)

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
    Row(
        "cross_entropy",
        cross_entropy,
        torch.nn.functional.cross_entropy,
        [
            case(real(3, 4), ints([1, 3, 1])),
            case(real(3), ints(2)),
            case(real(2, 3, 2), ints([[0, 2], [1, 1]])),
            case(real(2, 2, 2, 2), ints([[[0, 1], [1, 1]], [[1, 0], [0, 0]]])),
            case(real(2, 3), real(2, 3, within=PROBABILITY)),
            case(real(3), real(3, within=PROBABILITY)),
            case(real(2, 2, 2), real(2, 2, 2, within=PROBABILITY)),
            special(real(0, 3), ints([])),
            special(real(0, 3), real(0, 3)),
            special(given([[1000, -1000]], "float32"), ints([1], "uint8")),
            special(given([[-INF, 1, 2]]), given([[0, 0.5, 0.5]])),
            special(given([[-INF, 1]]), ints([0])),
        ],
        either_zero=True,
    ),
]
