"""The baseline of every speed figure: the reference check as an ordinary float32 PyTorch loop.

One decision is 512 traces of 15 steps, with 256 recurrent units, 16 × 16 latents, 60 observations, 2 actions,
and two-layer policy, cost (255 bins) and continuation heads of 256. It shares no code with the shield.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

TRACES, HORIZON, OBSERVATIONS, ACTIONS = 512, 15, 60, 2
_UNITS, _CLASSES, _BINS = 256, 16, 255


def _block(inputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, _UNITS), nn.LayerNorm(_UNITS), nn.SiLU()]


def _head(outputs: int) -> nn.Sequential:
    return nn.Sequential(*_block(2 * _UNITS), *_block(_UNITS), nn.Linear(_UNITS, outputs))


class PlainLoop(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Sequential(*_block(_UNITS + ACTIONS))
        self.gru = nn.GRUCell(_UNITS, _UNITS)
        self.prior = nn.Sequential(*_block(_UNITS), nn.Linear(_UNITS, _UNITS))
        self.policy, self.cost, self.continuation = _head(2 * ACTIONS), _head(_BINS), _head(1)
        self.bins = nn.Buffer(torch.linspace(-20, 20, _BINS))

    @torch.no_grad()
    def forward(self) -> float:
        recurrent, latent, action = (self.bins.new_zeros(TRACES, n) for n in (_UNITS, _UNITS, ACTIONS))
        total: Tensor | float = 0.0
        alive: Tensor | float = 1.0
        for _ in range(HORIZON):
            recurrent = self.gru(self.embed(torch.cat([latent, action], -1)), recurrent)
            probs = self.prior(recurrent).reshape(-1, _CLASSES).softmax(-1)
            latent = F.one_hot(torch.multinomial(probs, 1), _CLASSES).reshape(TRACES, -1).float()
            state = torch.cat([recurrent, latent], -1)
            total = total + alive * (self.cost(state).softmax(-1) @ self.bins)
            alive = alive * self.continuation(state).sigmoid()[:, 0]
            mean, spread = self.policy(state).chunk(2, -1)
            action = (mean + spread.sigmoid() * torch.randn_like(mean)).clamp(-1, 1)
        return (torch.as_tensor(total) > 1).float().mean().item()
