"""The op that stands for an ONNX node whose mapping needs what only a run knows."""

import numpy as np

from .table import Row, case, ints, real, sized_by_data

ROWS = sized_by_data(
    Row(
        "onnx_node",
        lambda x, shape, **_: np.reshape(x, shape),
        lambda x, shape, **_: x.reshape(shape.tolist()),
        [case(real(2, 3), ints([3, -1]), **{"op": "Reshape", "version": 14, "dtype.0": "float64"})],
    ),
)
