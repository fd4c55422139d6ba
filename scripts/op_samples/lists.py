"""Lists. A sample holds no elements, so here a list is a length; tests/ops/lists_test.cpp has more."""

import numpy as np

from .table import Row, case, exact, ints, real, sized_by_data

ELEMENTS = {"dtype": "float64", "shape": [3]}

ROWS = [
    *exact(
        Row("list_length", lambda n: n, None, [case(ints(2))]),
        Row("list_set", lambda n, i, _: max(n, i + 1), None, [case(ints(2), ints(i), real(3)) for i in (0, 4)]),
        Row("list_insert", lambda n, *_: n + 1, None, [case(ints(2), ints(-1), real(3))]),
        Row("list_erase", lambda n, _: n - 1, None, [case(ints(2), ints(0))]),
        Row("list_scatter", lambda n, i, _: max(n, i.max() + 1), None, [case(ints(1), ints([2, 0]), real(2, 3))]),
        Row("list_split", lambda x, axis: ints(x.shape[axis]), None, [case(real(2, 3), axis=1)]),
        Row("list_get", lambda *_, dtype, shape: np.zeros(shape, dtype), None, [case(ints(2), ints(1), **ELEMENTS)]),
    ),
    *sized_by_data(
        Row("list_stack", lambda n, dtype, shape: np.zeros([n, *shape], dtype), None, [case(ints(2), **ELEMENTS)]),
        Row("list_concat", lambda n, dtype, shape: np.zeros(n * shape[0], dtype), None, [case(ints(2), **ELEMENTS)]),
    ),
]
