#!/usr/bin/env python3
"""Writes tests/fixtures/training.safetensors from PyTorch: small models' weights, their inputs and what they give."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import nn, optim
from torch.nn.functional import cross_entropy, mse_loss
from torch.optim import lr_scheduler

arrays: dict[str, Any] = {}


def keep(case: str, **named: Any) -> None:
    arrays.update({f"{case}/{name}": x.detach().clone().contiguous() for name, x in named.items()})


def train(case: str, model: Any, optimizer: Any, loss: Callable[[], Any]) -> None:
    keep(f"{case}/start", **model.state_dict())
    losses = []
    for _ in range(20):
        optimizer.zero_grad()
        losses.append(loss())
        losses[-1].backward()
        optimizer.step()
    keep(case, losses=torch.stack(losses))


def cnn() -> None:
    features = [nn.Conv2d(2, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)]
    model = nn.Sequential(*features, nn.Conv2d(4, 6, 3, 2, 1, groups=2), nn.GELU(), nn.Flatten(), nn.Linear(24, 3))
    x, y = torch.randn(6, 2, 8, 8), torch.randint(3, [6])
    train("cnn", model, optim.Adam(model.parameters(), 0.01), lambda: cross_entropy(model(x), y))
    keep("cnn", x=x, y=y, evaluated=model.eval()(x))


def transformer() -> None:
    model = nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", batch_first=True, norm_first=True)
    x, y, kept = torch.randn(3, 5, 8), torch.randn(3, 5, 8), torch.arange(5) < torch.tensor([[5], [2], [4]])
    later = torch.ones(5, 5).triu(1).bool()
    optimizer = optim.SGD(model.parameters(), 0.1, momentum=0.9)
    train("transformer", model, optimizer, lambda: mse_loss(model(x, later, ~kept), y))
    keep("transformer", x=x, y=y, kept=kept)


def recurrences() -> None:
    x, lengths = torch.randn(2, 4, 3), torch.tensor([4, 2])
    keep("recurrent", x=x, lengths=lengths)
    for name in ("RNN", "GRU", "LSTM"):
        model = getattr(nn, name)(3, 2, 2, batch_first=True, bidirectional=True)
        output, state = model(nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True))
        keep(f"{name}/start", **model.state_dict())
        output = nn.utils.rnn.pad_packed_sequence(output, batch_first=True)[0]
        keep(name, output=output, hidden=state[0] if name == "LSTM" else state)


def other_layers() -> None:
    layers = [nn.Embedding(5, 4, 0), nn.ConvTranspose1d(3, 4, 2, 2), nn.GroupNorm(2, 4), nn.PReLU(4), nn.AvgPool1d(2)]
    model, x = nn.Sequential(*layers, nn.RMSNorm(4, 1e-5), nn.LayerNorm([4, 4])), torch.tensor([[1, 0, 4], [2, 2, 3]])
    for parameter in list(model.parameters())[1:]:
        nn.init.normal_(parameter)
    keep("others/start", **model.state_dict())
    keep("others", x=x, output=model(x))


def descend(case: str, make: Callable[[Any, Any], Any], schedule: Any = None, norm: Any = None) -> None:
    a, b = (torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in ([1.0, -2.0], [0.5]))
    optimizer = make(a, b)
    scheduler = schedule and schedule(optimizer)
    for _ in range(8):
        optimizer.zero_grad()
        ((a - b) ** 2 * a**2).sum().backward()
        if norm:
            nn.utils.clip_grad_norm_([a, b], norm)
        optimizer.step()
        if scheduler:
            scheduler.step()
    keep("descent", **{case: torch.cat([a, b])})


def optimisers() -> None:
    descend("AdamW", lambda *p: optim.AdamW(p, 0.1, weight_decay=0.2))
    descend("RMSprop", lambda *p: optim.RMSprop(p))
    descend("centered", lambda *p: optim.RMSprop(p, alpha=0.9, weight_decay=0.1, momentum=0.5, centered=True))
    descend("Adagrad", lambda *p: optim.Adagrad(p, 0.1, initial_accumulator_value=0.3))
    descend("groups", lambda a, b: optim.AdamW([{"params": a}, {"params": b, "lr": 0.01, "weight_decay": 0}], 0.1))
    descend("clipped", lambda *p: optim.SGD(p, 0.05), norm=2)
    descend("step", lambda *p: optim.SGD(p, 0.01), lambda o: lr_scheduler.StepLR(o, 3, 0.5))
    descend("linear", lambda *p: optim.SGD(p, 0.01), lambda o: lr_scheduler.LinearLR(o, 1, 0.2, 5))
    descend("cosine", lambda *p: optim.SGD(p, 0.01), lambda o: lr_scheduler.CosineAnnealingLR(o, 8, 0.001))


if __name__ == "__main__":
    for part in (cnn, transformer, recurrences, other_layers, optimisers):
        torch.manual_seed(0)
        part()
    save_file(arrays, Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "training.safetensors")
