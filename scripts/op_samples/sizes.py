"""Ops that take or give sizes as arrays."""

from typing import Any

import numpy as np
import torch

from .gather import put
from .table import Row, case, cplx, exact, ints, real


def reshape_by(x: Any, shape: Any) -> Any:
    return x.reshape(shape.tolist())


def broadcast_by(x: Any, shape: Any) -> Any:
    return (torch if torch.is_tensor(x) else np).broadcast_to(x, shape.tolist())


def slice_by(x: Any, begin: Any, size: Any) -> Any:
    return x[tuple(slice(b, None if n == -1 else b + n) for b, n in zip(begin.tolist(), size.tolist(), strict=True))]


def overwrite(x: Any, values: Any, positions: Any) -> Any:
    return put(x.flatten(), values, positions).reshape(x.shape)


ROWS = exact(
    Row("shape_of", lambda x: ints(x.shape), None, [case(real(2, 3)), case(real()), case(real(0, 4))]),
    Row("positions", lambda x: np.arange(x.size).reshape(x.shape), None, [case(real(2, 3)), case(real())]),
    Row("reshape_by", reshape_by, reshape_by, [case(real(2, 3), ints([3, -1])), case(cplx(1), ints([], "int32"))]),
    Row("broadcast_by", broadcast_by, broadcast_by, [case(real(3, 1), ints([2, 3, 2])), case(real(), ints([2]))]),
    Row("slice_by", slice_by, slice_by, [case(real(3, 4), ints([1, 0]), ints([-1, 2]))]),
    Row("overwrite", overwrite, overwrite, [case(real(2, 3), real(2), ints([[5, 0], [1, 3]]))]),
)
