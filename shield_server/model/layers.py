"""Building blocks shared by the networks."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shield_server.model.observations import IMAGE_SIDE
from shield_server.model.sizes import Size

SHARP = 3.0
"""The gain for logits of rare events. Small errors add up along a trace, so "never" must reach 1e-6."""
UNLIKELY = -5.0
"""The logit that a critic starts from. Risk spreads back from violations far faster than it drains away."""

_STAGES = 4
_SMALLEST_SIDE = IMAGE_SIDE >> _STAGES


def hidden_layers(inputs: int, size: Size, layers: int) -> list[nn.Module]:
    stack: list[nn.Module] = []
    for width in [inputs] + [size.hidden] * (layers - 1):
        stack += [nn.Linear(width, size.hidden), nn.LayerNorm(size.hidden), nn.SiLU()]
    return stack


class Output(nn.Linear):
    """A last layer that starts near `start`, and learns `gain` times faster than a plain one."""

    def __init__(self, inputs: int, outputs: int, gain: float, start: float) -> None:
        super().__init__(inputs, outputs)
        self.gain = gain
        with torch.no_grad():
            self.weight.mul_(0.1)
            self.bias.fill_(start / gain)

    def forward(self, input: Tensor) -> Tensor:
        if self.gain == 1:
            return super().forward(input)
        return F.linear(input, self.gain * self.weight, self.gain * self.bias)


def mlp(
    inputs: int, outputs: int, size: Size, layers: int | None = None, gain: float = 1, start: float = 0
) -> nn.Sequential:
    return nn.Sequential(
        *hidden_layers(inputs, size, layers or size.layers), Output(size.hidden, outputs, gain, start)
    )


class GatedUnit(nn.Module):
    """DreamerV3's GRU: one matrix product for all three gates, biased to keep its state."""

    def __init__(self, inputs: int, size: Size) -> None:
        super().__init__()
        self.embed = nn.Sequential(*hidden_layers(inputs, size, 1))
        self.gates = nn.Linear(size.hidden + size.recurrent, 3 * size.recurrent)
        with torch.no_grad():
            self.gates.bias[2 * size.recurrent :] -= 1

    def forward(self, recurrent: Tensor, inputs: Tensor) -> Tensor:
        embedded = self.embed(inputs)
        recurrent = recurrent.to(embedded.dtype)  # Mixed precisions would take PyTorch's slow paths.
        gates = self.gates(torch.cat([embedded, recurrent], -1))
        reset, candidate, update = gates.split(self.gates.out_features // 3, -1)
        candidate = torch.tanh(torch.sigmoid(reset) * candidate)
        return (recurrent + torch.sigmoid(update) * (candidate - recurrent)).float()


def image_features(size: Size) -> int:
    return (size.depth << (_STAGES - 1)) * _SMALLEST_SIDE**2


def image_encoder(channels: int, size: Size) -> nn.Sequential:
    stack: list[nn.Module] = []
    for stage in range(_STAGES):
        outputs = size.depth << stage
        stack += [nn.Conv2d(channels, outputs, 4, 2, 1), nn.GroupNorm(1, outputs), nn.SiLU()]
        channels = outputs
    return nn.Sequential(*stack, nn.Flatten())


def image_decoder(inputs: int, channels: int, size: Size) -> nn.Sequential:
    stack: list[nn.Module] = [
        nn.Linear(inputs, image_features(size)),
        nn.Unflatten(1, (-1, _SMALLEST_SIDE, _SMALLEST_SIDE)),
    ]
    for stage in reversed(range(_STAGES)):
        width = size.depth << stage
        stack += [nn.GroupNorm(1, width), nn.SiLU()]
        stack.append(nn.ConvTranspose2d(width, width // 2 if stage else channels, 4, 2, 1))
    return nn.Sequential(*stack)


class TwoHot(nn.Module):
    """A scalar of any scale as a distribution over evenly spaced bins of its symmetric logarithm."""

    BINS = 49
    bins: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("bins", torch.linspace(-12, 12, self.BINS), persistent=False)

    def mean(self, logits: Tensor) -> Tensor:
        squashed = (logits.float().softmax(-1) * self.bins).sum(-1)
        return squashed.sign() * squashed.abs().expm1()

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        squashed = (target.sign() * target.abs().log1p()).clamp(self.bins[0], self.bins[-1])
        weights = (1 - (squashed[..., None] - self.bins).abs() / (self.bins[1] - self.bins[0])).relu()
        return -(weights * logits.float().log_softmax(-1)).sum(-1)
