"""Losses: PyTorch's unreduced ones, with the weights and reductions of docs/networks.md."""

from typing import Any

import torch
import torch.nn.functional as F

from .table import INF, NAN, POSITIVE, Row, bools, case, given, in_torch, ints, real, special

CHANCE = (0.1, 0.9)
MASK = bools([[1, 0, 1], [0, 1, 1]])


def reduced(losses: Any, weights: Any, kept: Any, reduction: str, axes: Any) -> Any:
    weights, kept = (torch.ones_like(losses) * x for x in (weights, kept))
    losses = torch.where(kept > 0, losses * weights, 0)
    if reduction == "none":
        return losses
    shares = {
        "sum": None,
        "mean": kept,
        "mean_by_weight": kept * weights,
        "mean_by_nonzero_weights": kept * (weights != 0),
    }
    divisor = shares[reduction]
    return losses.sum(axes) / (1 if divisor is None else torch.where(divisor.sum(axes) == 0, 1, divisor.sum(axes)))


def loss(unreduced: Any) -> Any:
    def function(p: Any, y: Any, *rest: Any, reduction: str = "mean", axes: Any = None, **attrs: Any) -> Any:
        names = [
            name for name in ("weights", "mask", "class_weights", "output_mask") if attrs.pop(f"has_{name}", False)
        ]
        arrays = dict(zip(names, rest, strict=True))
        weights, kept = (
            arrays.pop("weights", 1),
            arrays.pop("mask", 1) * (y != attrs["ignore_index"] if "ignore_index" in attrs else 1),
        )
        return reduced(unreduced(p, y, **arrays, **attrs), weights, kept, reduction, axes)

    return function


def each(function: Any) -> Any:
    return loss(lambda p, y, **attrs: function(p, y, reduction="none", **attrs))


def binary(p: Any, y: Any, from_probabilities: bool = False) -> Any:
    return (F.binary_cross_entropy if from_probabilities else F.binary_cross_entropy_with_logits)(
        p, y, reduction="none"
    )


def cross_entropy(
    p: Any, y: Any, class_weights: Any = None, output_mask: Any = None, class_axis: int = 1, **attrs: Any
) -> Any:
    p = (
        p.log()
        if attrs.pop("from_probabilities", False)
        else (p if output_mask is None else p.masked_fill(~output_mask, -INF))
    )
    if class_weights is not None:
        return -(p.log_softmax(1) * class_weights * (y if y.is_floating_point() else F.one_hot(y, p.shape[1]))).sum(1)
    return F.cross_entropy(p.movedim(class_axis, 1) if p.ndim > 1 else p, y, reduction="none", **attrs)


def softmax_loss(p: Any, y: Any, mean: bool = False) -> Any:
    return F.cross_entropy(p, y, reduction="mean" if mean else "none")


def softmax_loss_gradient(p: Any, y: Any, a: Any, mean: bool = False) -> Any:
    return torch.func.vjp(lambda p: softmax_loss(p, y, mean), p)[1](a)[0]


def pair(**where: Any) -> Any:
    return real(2, 3, **where), real(2, 3, **where)


def weighted(reduction: str) -> Any:
    return case(*pair(), real(3, within=POSITIVE), MASK, has_weights=True, has_mask=True, reduction=reduction)


ROWS: list[Row] = [
    in_torch(
        "mse_loss",
        each(F.mse_loss),
        *map(weighted, ("none", "sum", "mean", "mean_by_weight", "mean_by_nonzero_weights")),
        case(*pair(), axes=[1]),
        case(*pair(), ints([[2], [0]]), has_weights=True, reduction="mean_by_nonzero_weights", axes=[1]),
        special(given([1, NAN]), given([3, INF]), bools([1, 0]), has_mask=True),
        special(real(0), real(0)),
    ),
    in_torch("l1_loss", each(F.l1_loss), case(*pair()), weighted("sum")),
    in_torch("msle_loss", loss(lambda p, y: (p.log1p() - y.log1p()) ** 2), case(*pair(within=POSITIVE))),
    in_torch("hinge_loss", loss(lambda p, y: (1 - y * p).relu()), case(*pair())),
    in_torch("huber_loss", each(F.huber_loss), case(*pair()), case(*pair(), delta=0.5, reduction="none")),
    in_torch(
        "cosine_loss",
        loss(lambda p, y, vector_axis=-1: 1 - F.cosine_similarity(p, y, vector_axis)),
        case(*pair()),
        case(*pair(), bools([1, 0, 1]), vector_axis=0, has_mask=True),
    ),
    in_torch(
        "poisson_loss",
        loss(lambda p, y, from_rates=False: F.poisson_nll_loss(p, y, not from_rates, eps=0, reduction="none")),
        case(*pair()),
        case(*pair(within=POSITIVE), from_rates=True),
    ),
    in_torch(
        "binary_cross_entropy",
        loss(binary),
        case(real(2, 3), real(2, 3, within=CHANCE)),
        case(*pair(within=CHANCE), from_probabilities=True),
        special(given([1000, -1000]), given([0, 0]), reduction="none"),
    ),
    in_torch(
        "cross_entropy",
        loss(cross_entropy),
        case(real(3, 4), ints([1, 3, 1])),
        case(real(3), ints(2)),
        case(real(2, 3, 2), ints([[0, 2], [1, 1]]), reduction="none"),
        case(real(2, 2, 3), ints([[0, 2], [1, 1]]), class_axis=-1, label_smoothing=0.2),
        case(real(3, 2), ints([1, -100, 0]), ignore_index=-100),
        case(real(2, 3), real(2, 3, within=CHANCE), label_smoothing=0.1),
        case(real(2, 3), ints([2, 0]), real(3, within=POSITIVE), has_class_weights=True),
        case(real(2, 3), real(2, 3, within=CHANCE), real(3, within=POSITIVE), has_class_weights=True),
        case(real(2, 3), ints([2, 1]), MASK, has_output_mask=True),
        special(given([[0.25, 0.75]]), ints([1]), from_probabilities=True),
        special(real(0, 3), ints([])),
        special(given([[1000, -1000]], "float32"), ints([1], "uint8")),
        special(given([[-INF, 1]]), ints([0])),
    ),
    in_torch(
        "nll_loss",
        each(F.nll_loss),
        case(real(3, 2), ints([1, 0, 1])),
        case(real(2, 3, 2), ints([[0, 2], [1, 1]]), ignore_index=1),
    ),
    in_torch(
        "kl_divergence",
        loss(lambda p, y: F.kl_div(p, y, reduction="none").sum(1)),
        case(real(2, 3), real(2, 3, within=CHANCE)),
        special(given([[-1, -2]]), given([[0, 1]])),
    ),
    in_torch("mean_square", lambda x, axes=None: x.square().mean(axes), case(real(2, 3)), case(real(3, 2), axes=[0])),
    in_torch("softmax_loss", softmax_loss, *(case(real(2, 3), ints([2, 0]), mean=mean) for mean in (False, True))),
    in_torch(
        "softmax_loss_gradient",
        softmax_loss_gradient,
        case(real(2, 3), ints([2, 0]), real(2)),
        case(real(2, 3), ints([2, 0]), real(), mean=True),
    ),
]
