"""Activations, normalisation, attention, recurrences and Adam's step."""

from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from .draws import fractions
from .table import INF, POSITIVE, Row, bools, case, given, in_torch, ints, real, special

WIDE = (-7.0, 7.0)
STATE = ints([7, 1], "uint64")


def gradient_of(function: Any) -> Any:
    return lambda a, x: torch.func.vjp(function, x)[1](a)[0]


def affine(y: Any, arrays: Any, shape: Any, has_weight: bool = False, has_bias: bool = False) -> Any:
    y = y * arrays[0].reshape(shape) if has_weight else y
    return y + arrays[-1].reshape(shape) if has_bias else y


def layer_norm(x: Any, *arrays: Any, function: Any, axes: Any = (-1,), epsilon: float = 1e-5, **has: bool) -> Any:
    last = list(range(-len(axes), 0))
    moved = x.movedim(list(axes), last)
    shape = moved.shape[-len(axes) :]
    return affine(function(moved, shape, eps=epsilon), arrays, shape, **has).movedim(last, list(axes))


def per_channel(function: Any) -> Any:
    def wrapped(
        x: Any,
        *arrays: Any,
        channels_last: bool = False,
        has_weight: bool = False,
        has_bias: bool = False,
        **attrs: Any,
    ) -> Any:
        x = x.movedim(-1, 1) if channels_last else x
        y, *more = function(x, *arrays[: len(arrays) - has_weight - has_bias], **attrs)
        y = affine(y, arrays[len(arrays) - has_weight - has_bias :], [-1] + [1] * (x.ndim - 2), has_weight, has_bias)
        return [y.movedim(1, -1) if channels_last else y, *more]

    return wrapped


def batch_norm_training(x: Any, deviation: bool = False) -> Any:
    others = [0, *range(2, x.ndim)]
    return F.batch_norm(x, None, None, training=True), x.mean(others), x.std(others) if deviation else x.var(others)


def normalize_rows(x: Any, epsilon: float = 0, centered: bool = True) -> Any:
    x = x - x.mean(1, keepdim=True) * centered
    scale = ((x * x).mean(1, keepdim=True) + epsilon).rsqrt()
    return x * scale, scale


def normalize_rows_gradient(a: Any, y: Any, scale: Any, centered: bool = True) -> Any:
    return (a - a.mean(1, keepdim=True) * centered - y * (a * y).mean(1, keepdim=True)) * scale


def normalize_channels(x: Any, weight: Any, bias: Any, epsilon: float = 1e-5, across_examples: bool = False) -> Any:
    variance, mean = torch.var_mean(x, (0, 2, 3) if across_examples else (2, 3), correction=0, keepdim=True)
    return (x - mean) * (variance + epsilon).rsqrt() * weight[..., None] + bias[..., None]


def normalize_channels_gradient(g: Any, x: Any, weight: Any, **attrs: Any) -> Any:
    return torch.func.vjp(partial(normalize_channels, **attrs), x, weight, torch.zeros_like(weight))[1](g)


def dropout(state: Any, x: Any, probability: float) -> Any:
    draws = fractions(state.numpy(), 32)
    kept = np.reshape([next(draws) >= probability for _ in range(x.numel())], x.shape)
    return x * torch.tensor(kept) / (1 - probability)


def attention(
    q: Any, k: Any, v: Any, mask: Any = None, heads: Any = None, causal: bool = False, scale: Any = None
) -> Any:
    if heads:
        q, k, v = (x.unflatten(-1, (heads, -1)).transpose(-3, -2) for x in (q, k, v))
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        y = F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=scale)
    return y.transpose(-3, -2).flatten(-2) if heads else y


def attend_gradient(g: Any, q: Any, k: Any, v: Any, *bias: Any, **attrs: Any) -> Any:
    return torch.func.vjp(lambda q, k, v: attention(q, k, v, *bias, **attrs), q, k, v)[1](g)


def random_attention(state: Any, q: Any, k: Any, v: Any, **attrs: Any) -> Any:
    return dropout(state, attention(q, k, torch.eye(len(k), dtype=k.dtype)), attrs["dropout"]) @ v


def recurrence(
    x: Any, w_ih: Any, w_hh: Any, *rest: Any, kind: str, reverse: bool = False, candidate: str = "tanh", **has: bool
) -> Any:
    """PyTorch's cell, on the steps that count of one sequence at a time."""
    arrays = dict(zip((name.removeprefix("has_") for name in has), rest, strict=True))
    cell = getattr(torch, f"rnn_{candidate}_cell" if kind == "rnn" else f"{kind}_cell")
    nothing = torch.zeros(len(x), w_hh.shape[1], dtype=x.dtype)
    results = []
    for n in range(len(x)):
        state = [arrays.get(name, nothing)[n : n + 1] for name in ["hidden", "cell"][: 1 + (kind == "lstm")]]
        outputs = [nothing[0]] * x.shape[1]
        for t in range(x.shape[1])[:: -1 if reverse else 1]:
            if ("lengths" in arrays and t >= arrays["lengths"][n]) or ("mask" in arrays and not arrays["mask"][n, t]):
                continue
            y = cell(
                x[n, t : t + 1],
                state if kind == "lstm" else state[0],
                w_ih,
                w_hh,
                arrays.get("bias_ih"),
                arrays.get("bias_hh"),
            )
            state = list(y) if kind == "lstm" else [y]
            outputs[t] = state[0][0]
        results.append([torch.stack(outputs), *(s[0] for s in state)])
    return [torch.stack(parts) for parts in zip(*results)]


def recurrence_row(kind: str, gates: int, *more: Any) -> Row:
    def weights() -> Any:
        return real(2, 3, 1), real(2 * gates, 1), real(2 * gates, 2)

    return in_torch(
        kind,
        partial(recurrence, kind=kind),
        case(
            *weights(),
            real(2 * gates),
            real(2 * gates),
            real(2, 2),
            has_bias_ih=True,
            has_bias_hh=True,
            has_hidden=True,
        ),
        case(*weights(), ints([2, 0]), has_lengths=True, reverse=True),
        case(*weights(), bools([[1, 0, 1], [0, 1, 1]]), has_mask=True),
        *more,
    )


def last_time_step(x: Any, mask: Any = None, time_axis: int = 1) -> Any:
    x = x.movedim(time_axis, 1)
    return (
        x[:, -1]
        if mask is None
        else torch.stack([row[max([0, *kept.nonzero().flatten().tolist()])] for row, kept in zip(x, mask)])
    )


def adam_step(
    x: Any, m: Any, v: Any, g: Any, rate: Any, t: Any, weight_decay: float = 0, decoupled: bool = False
) -> Any:
    x, g = (x * (1 - rate * weight_decay), g) if decoupled else (x, g + weight_decay * x)
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return x - rate * m / (1 - 0.9**t) / ((v / (1 - 0.999**t)).sqrt() + 1e-8), m, v


def squares_step(total: Any, g: Any, forget: float = 0, share: float = 1) -> Any:
    total = (1 - forget) * total + share * g * g
    return total, total.sqrt()


GATED = {"gelu": F.gelu, "gelu_tanh": partial(F.gelu, approximate="tanh"), "silu": F.silu}
PLAIN = {
    "mish": F.mish,
    "selu": F.selu,
    "log_sigmoid": F.logsigmoid,
    "softsign": F.softsign,
    "hard_swish": lambda x: x * (x / 6 + 0.5).clamp(0, 1),
    "hard_tanh": F.hardtanh,
    "relu6": F.relu6,
}
BOTH = {"has_weight": True, "has_bias": True}
ADAM = (real(3), real(3), real(3, within=POSITIVE), real(3), real(within=(0.1, 0.5)), real(within=(2.0, 4.0)))

ROWS = [
    *(in_torch(op, f, case(real(8, within=WIDE)), case(real(2, 2))) for op, f in (GATED | PLAIN).items()),
    *(
        in_torch(f"{op}_gradient", gradient_of(f), case(real(6), real(6, within=(-4.0, 4.0))))
        for op, f in GATED.items()
    ),
    in_torch("elu", F.elu, case(real(6)), case(real(4), alpha=0.5), special(given([-INF, 1e3, INF]))),
    in_torch("leaky_relu", lambda x, slope=0.01: F.leaky_relu(x, slope), case(real(6)), case(real(4), slope=2.0)),
    in_torch("prelu", F.prelu, case(real(2, 2, 2), real(2)), case(real(4), real(1))),
    in_torch("softplus", F.softplus, case(real(4)), case(real(4), beta=3.0), special(given([-700, 1e3, INF]))),
    in_torch(
        "hard_sigmoid",
        lambda x, slope=1 / 6, offset=0.5: (x * slope + offset).clamp(0, 1),
        case(real(8, within=WIDE)),
        case(real(4), slope=0.2, offset=0.1),
    ),
    in_torch("relu_layer", lambda x, w, b: (x @ w + b).relu(), case(real(2, 3), real(3, 2), real(2))),
    in_torch("random_dropout", dropout, case(STATE, real(2, 4), probability=0.4)),
    in_torch("normalize_rows", normalize_rows, case(real(2, 5), epsilon=0.1), case(real(1, 3), centered=False)),
    in_torch(
        "normalize_rows_gradient",
        normalize_rows_gradient,
        *(case(real(2, 3), real(2, 3), real(2, 1), centered=centered) for centered in (True, False)),
    ),
    in_torch(
        "normalize_channels",
        normalize_channels,
        case(real(2, 2, 2, 2), real(2, 2), real(2, 2)),
        case(real(2, 2, 1, 3), real(2, 1), real(2, 1), epsilon=0.1, across_examples=True),
    ),
    in_torch(
        "normalize_channels_gradient",
        normalize_channels_gradient,
        case(real(2, 1, 2, 3), real(2, 1, 2, 3), real(1, 2)),
        case(real(2, 2, 1, 3), real(2, 2, 1, 3), real(2, 1), epsilon=0.1, across_examples=True),
    ),
    in_torch(
        "logit_loss",
        partial(F.binary_cross_entropy_with_logits, reduction="none"),
        case(real(5), real(5, within=(0.1, 0.9))),
        special(given([1000, -1000, 1000]), given([0, 0, 1])),
    ),
    in_torch(
        "layer_norm",
        partial(layer_norm, function=F.layer_norm),
        case(real(2, 4), real(4), real(4), **BOTH),
        case(real(2, 2, 3), real(2, 3), axes=[0, 2], epsilon=0.5, has_bias=True),
        case(real(0, 2)),
    ),
    in_torch(
        "rms_norm",
        partial(layer_norm, function=F.rms_norm),
        case(real(2, 3), real(3), has_weight=True),
        case(real(3, 2), axes=[0]),
    ),
    in_torch(
        "group_norm",
        per_channel(lambda x, groups: [F.group_norm(x, groups)]),
        case(real(2, 4, 2), real(4), real(4), groups=2, **BOTH),
        case(real(1, 4, 2), groups=2, channels_last=True),
    ),
    in_torch(
        "batch_norm",
        per_channel(lambda x, mean, variance: [((x.mT - mean) / (variance + 1e-5).sqrt()).mT]),
        case(real(2, 2, 3), real(2), real(2, within=POSITIVE), real(2), real(2), **BOTH),
        case(real(1, 2, 3), real(3), real(3, within=POSITIVE), channels_last=True),
    ),
    in_torch(
        "batch_norm_training",
        per_channel(batch_norm_training),
        case(real(5, 2), real(2), real(2), **BOTH),
        case(real(2, 3, 2), channels_last=True),
        case(real(4, 2), deviation=True),
    ),
    in_torch(
        "standardize",
        lambda x, axes: (x - x.mean(axes, keepdim=True)) / x.std(axes, correction=0, keepdim=True),
        case(real(2, 4), axes=[1]),
        case(real(2, 2, 2), axes=[0, 2]),
    ),
    in_torch(
        "attention",
        attention,
        case(real(2, 2, 2), real(3, 2), real(2, 3, 1)),
        case(real(3, 4), real(2, 4), real(2, 2), heads=2, causal=True),
        case(real(2, 2), real(3, 2), real(3, 2), bools([[1, 0, 1], [0, 0, 0]]), scale=0.3),
        case(real(2, 2), real(3, 2), real(3, 2), real(3)),
    ),
    in_torch(
        "attend",
        attention,
        case(real(2, 2, 2), real(2, 3, 2), real(2, 3, 1), scale=0.5, causal=True),
        case(real(2, 2), real(3, 2), real(3, 2), real(2, 3), scale=0.5),
    ),
    in_torch(
        "attend_gradient",
        attend_gradient,
        case(real(2, 2, 1), real(2, 2, 2), real(2, 3, 2), real(2, 3, 1), scale=0.5, causal=True),
        case(real(2, 2), real(2, 2), real(3, 2), real(3, 2), real(2, 3), scale=0.5),
    ),
    in_torch("masked_matmul", torch.matmul, case(real(2, 3), real(3, 2)), case(real(2, 1, 2), real(2, 2, 3))),
    in_torch("random_attention", random_attention, case(STATE, real(2, 2), real(3, 2), real(3, 2), dropout=0.4)),
    in_torch(
        "embedding",
        lambda i, w, padding_index=-1: F.embedding(i, w) * (i != padding_index)[..., None],
        case(ints([[2, 0], [2, 1]]), real(3, 2)),
        case(ints([1, 0, 1]), real(2, 2), padding_index=0),
    ),
    recurrence_row("rnn", 1, case(real(1, 2, 2), real(2, 2), real(2, 2), candidate="relu")),
    recurrence_row("gru", 3),
    recurrence_row("lstm", 4, case(real(1, 2, 1), real(4, 1), real(4, 1), real(1, 1), has_cell=True)),
    in_torch("length_mask", lambda n, steps: torch.arange(steps) < n[:, None], case(ints([2, 0, 3]), steps=3)),
    in_torch(
        "last_time_step",
        last_time_step,
        case(real(2, 3, 2)),
        case(real(3, 1, 3), ints([[1, 0, 1], [0, 0, 0], [0, 1, 0]]), time_axis=2),
    ),
    in_torch(
        "adam_step",
        adam_step,
        case(*ADAM),
        case(*ADAM, weight_decay=0.1),
        case(*ADAM, weight_decay=0.1, decoupled=True),
        epsilons=256,
    ),
    in_torch("squares_step", squares_step, case(*ADAM[2:4]), case(*ADAM[2:4], forget=0.01, share=0.01)),
]
