"""What a row of the table holds, and how it becomes lines of JSON. tests/support/samples.cpp reads them."""

import json
import math
import re
import warnings
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Function = Callable[..., Any]
Interval = tuple[float, float]

NAN, INF = math.nan, math.inf
ANYWHERE = (-2.0, 2.0)
POSITIVE = (0.4, 2.5)
NEGATIVE = (-2.5, -0.4)
DTYPE = re.compile(r"bool|boolean|(u?int|b?float|complex)\d+")


@dataclass(frozen=True)
class Drawn:
    """A float64 input drawn from an interval, or a complex128 one drawn from a rectangle."""

    shape: tuple[int, ...]
    real: Interval
    imaginary: Interval | None = None


def real(*shape: int, within: Interval = ANYWHERE) -> Drawn:
    return Drawn(shape, within)


def cplx(*shape: int, within: Interval = ANYWHERE, imaginary: Interval = (0.2, 0.8)) -> Drawn:
    """The default rectangle keeps clear of the real axis and of i, and so of all the usual cuts and poles."""
    return Drawn(shape, within, imaginary)


@dataclass(frozen=True)
class Near:
    """An input that is redrawn close to these values, for ops that most values would not suit."""

    values: Array


def near(values: Any) -> Near:
    return Near(np.asarray(values) * 1.0)


def given(values: Any, dtype: str = "float64") -> Array:
    return np.array(values, dtype=dtype)


def ints(values: Any, dtype: str = "int64") -> Array:
    return given(values, dtype)


def bools(values: Any) -> Array:
    return given(values, "bool")


@dataclass(frozen=True)
class Case:
    inputs: tuple[Drawn | Near | Array, ...]
    attrs: dict[str, Any] = field(default_factory=dict)
    special: bool = False
    kinked: bool = False


def case(*inputs: Drawn | Near | Array, **attrs: Any) -> Case:
    """An ordinary sample. Floating inputs that are given, not drawn, are redrawn from ANYWHERE."""
    return Case(inputs, attrs)


def special(*inputs: Drawn | Near | Array, **attrs: Any) -> Case:
    """A sample of edge values or narrow floats, of which only the outputs are checked."""
    return Case(inputs, attrs, special=True)


def kinked(*inputs: Drawn | Near | Array, **attrs: Any) -> Case:
    """A sample on a tie or a corner, where the gradient is a convention."""
    return Case(inputs, attrs, kinked=True)


@dataclass(frozen=True)
class Row:
    """`forward` and `differentiable` take the inputs, as arrays and as tensors, and the attributes by name."""

    op: str
    forward: Function
    differentiable: Function | None
    cases: Sequence[Case]
    # The outputs allow no rounding error.
    exact: bool = False
    # Either sign of a zero result will do.
    either_zero: bool = False
    # The outputs' shapes depend on the inputs' values.
    sized_by_data: bool = False
    # The rounding error that the outputs allow, where 16 epsilons are too few.
    epsilons: int | None = None


def encode_number(value: Any) -> Any:
    if not isinstance(value, np.floating):
        return int(value)
    if not np.isfinite(value):
        return str(value)
    short = float(str(value))
    return int(short) if short.is_integer() and abs(short) < 1e9 and str(short) != "-0.0" else short


def encode_array(array: Array) -> list[Any]:
    """[dtype, shape, elements], with a complex number as two elements."""
    flat = array.ravel()
    parts = flat.view(flat.real.dtype) if np.iscomplexobj(flat) else flat
    return [array.dtype.name, list(array.shape), [encode_number(part) for part in parts]]


def encode_attr(value: Any) -> Any:
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return {"dtype": value} if isinstance(value, str) and DTYPE.fullmatch(value) else value


def is_inexact(array: Array) -> bool:
    return array.dtype.kind in "fc"


def as_list(outputs: Any) -> list[Any]:
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def draw_inputs(inputs: Iterable[Drawn | Near | Array], rng: np.random.Generator) -> list[Array]:
    """Hundredths that are no multiple of 0.05 and differ in magnitude, so that nothing lies on a tie or a step."""
    used: set[int] = set()

    def draw(shape: tuple[int, ...], interval: Interval) -> Array:
        hundredths: list[int] = []
        for _ in range(math.prod(shape)):
            candidates = range(round(interval[0] * 100), round(interval[1] * 100))
            hundredths.append(int(rng.choice([n for n in candidates if n % 5 and abs(n) not in used])))
            used.add(abs(hundredths[-1]))
        return given([n / 100 for n in hundredths]).reshape(shape)

    def make(spec: Drawn) -> Array:
        part = draw(spec.shape, spec.real)
        return part if spec.imaginary is None else np.asarray(part + 1j * draw(spec.shape, spec.imaginary))

    return [
        make(spec) if isinstance(spec, Drawn) else spec.values if isinstance(spec, Near) else spec for spec in inputs
    ]


def domain_of(spec: Drawn | Near | Array) -> list[float] | None:
    if isinstance(spec, Near):
        return [0.05]
    if not isinstance(spec, Drawn):
        if not is_inexact(spec):
            return None
        spec = cplx() if np.iscomplexobj(spec) else real()
    return [*spec.real, *(spec.imaginary or ())]


def gradients_of(
    function: Function, inputs: list[Array], attrs: dict[str, Any], outputs: list[Array], rng: np.random.Generator
) -> dict[str, Any]:
    def weights(shape: tuple[int, ...]) -> Any:
        return rng.integers(5, 16, shape) * rng.choice([-1, 1], shape) / 10

    upstream = [
        np.asarray(weights(y.shape) + (1j * weights(y.shape) if np.iscomplexobj(y) else 0), y.dtype) for y in outputs
    ]
    tensors = [torch.tensor(x, requires_grad=is_inexact(x)) for x in inputs]
    for result, output, weight in zip(as_list(function(*tensors, **attrs)), outputs, upstream, strict=True):
        # The row's two expressions must be the same function.
        np.testing.assert_allclose(result.numpy(force=True), output, rtol=1e-10, atol=1e-13, strict=True)
        if result.requires_grad:
            result.backward(torch.tensor(weight), retain_graph=True)
    gradients = [(torch.zeros_like(x) if x.grad is None else x.grad).numpy(force=True) for x in tensors]
    return {
        "upstream": [encode_array(weight) for weight in upstream],
        "gradients": [encode_array(gradient) if is_inexact(gradient) else None for gradient in gradients],
    }


def sample_of(row: Row, index: int) -> dict[str, Any]:
    # A seed of its own, so that a new row or a last case changes no other line.
    rng = np.random.default_rng([zlib.crc32(row.op.encode()), index])
    sample = row.cases[index]
    inputs = draw_inputs(sample.inputs, rng)
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        outputs = [np.asarray(y) for y in as_list(row.forward(*inputs, **sample.attrs))]
    line: dict[str, Any] = {"op": row.op, "inputs": [encode_array(x) for x in inputs]}
    if sample.attrs:
        line["attrs"] = {name: encode_attr(value) for name, value in sample.attrs.items()}
    line["outputs"] = [encode_array(y) for y in outputs]
    flags = {"special": sample.special, "kinked": sample.kinked, "exact": row.exact, "either_zero": row.either_zero}
    line |= {name: 1 for name, holds in flags.items() if holds}
    if row.sized_by_data:
        line["sized_by_data"] = 1
    if row.epsilons:
        line["epsilons"] = row.epsilons
    if sample.special:
        return line
    if not all(np.isfinite(array).all() for array in inputs + outputs):
        raise ValueError(f"case {index} of {row.op} is not finite, so it must be special")
    if any(map(is_inexact, inputs)):
        line["domains"] = [domain_of(spec) for spec in sample.inputs]
        if row.differentiable and any(map(is_inexact, outputs)):
            line |= gradients_of(row.differentiable, inputs, sample.attrs, outputs, rng)
    return line


def samples_of(row: Row) -> list[dict[str, Any]]:
    samples = []
    for index in range(len(row.cases)):
        try:
            samples.append(sample_of(row, index))
        except Exception as error:
            error.add_note(f"in case {index} of {row.op}")
            raise
    return samples


def in_torch(op: str, function: Function, *cases: Case, epsilons: int | None = None) -> Row:
    """A row whose values come from PyTorch too."""

    def forward(*inputs: Array, **attrs: Any) -> Any:
        return [y.numpy(force=True) for y in as_list(function(*map(torch.tensor, inputs), **attrs))]

    return Row(op, forward, function, cases, either_zero=True, epsilons=epsilons)


def exact(*rows: Row) -> list[Row]:
    return [replace(row, exact=True) for row in rows]


def sized_by_data(*rows: Row) -> list[Row]:
    return [replace(row, sized_by_data=True) for row in rows]


def in_floats(function: Function) -> Function:
    """ndtape computes in float64 where integers need a float; NumPy picks the smallest float that holds them."""

    def widened(*inputs: Array, **attrs: Any) -> Any:
        return function(*(x if is_inexact(x) else x.astype("float64") for x in inputs), **attrs)

    return widened


def write_lines(path: Path, lines: Iterable[Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(line, separators=(",", ":"), allow_nan=False) + "\n" for line in lines))
