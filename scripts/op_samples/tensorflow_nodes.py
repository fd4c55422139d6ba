"""The op that stands for a TensorFlow node whose mapping waits for the run."""

import numpy as np

from .table import Row, case, ints, real, sized_by_data

ROWS = sized_by_data(
    Row(
        "tensorflow_node",
        lambda x, order, **_: np.transpose(x, order),
        lambda x, order, **_: x.permute(order.tolist()),
        [case(real(2, 3), ints([1, 0]), **{"op": "Transpose", "dtype.0": "float64"})],
    ),
)
