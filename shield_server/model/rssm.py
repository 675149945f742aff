"""The recurrent state-space model. A state is [recurrent | categorical latent | readings]."""

import torch
from torch import Tensor, nn

from shield_server.model.actions import Actions
from shield_server.model.layers import SHARP, GatedUnit, image_decoder, image_encoder, image_features, mlp
from shield_server.model.observations import Observation, Observations
from shield_server.model.readings import Normalisation, Readings
from shield_server.model.sampling import Categoricals, NoiseBank
from shield_server.model.sizes import Size

_MEMORY_GAIN = 0.2  # Heads learn from the exact readings first, and from memory where those fall short.


def brightness(image: Tensor) -> Tensor:
    return image.float() / 255 - 0.5


class RSSM(nn.Module):
    def __init__(
        self, observations: Observations, actions: Actions, size: Size, normalisation: Normalisation
    ):
        super().__init__()
        self.readings = Readings(observations, actions, normalisation)
        self.latent = Categoricals([size.classes] * size.groups)
        self.noise = NoiseBank(gumbel=self.latent.size)
        self.widths = [size.recurrent, self.latent.size, self.readings.size]
        self.state_size = sum(self.widths)
        self.feature_size = self.state_size - (0 if observations.channels else self.latent.size)
        self.core = GatedUnit(self.state_size - size.recurrent + actions.size, size)
        self.prior = mlp(size.recurrent, self.latent.size, size, layers=1)
        evidence = self.readings.size + self.readings.vector_size
        self.decoder = self.image_encoder = self.image_decoder = None
        if self.readings.size:
            gain = SHARP if self.readings.codes else 1
            self.decoder = mlp(self.state_size + actions.size, self.readings.outputs, size, gain=gain)
        if observations.channels:
            self.image_encoder = image_encoder(observations.channels, size)
            self.image_decoder = image_decoder(self.state_size, observations.channels, size)
            evidence += image_features(size)
        self.posterior = mlp(size.recurrent + evidence, self.latent.size, size, layers=1)

    def features(self, state: Tensor) -> Tensor:
        """What heads and policies read. Without images the latent is only the noise behind the readings."""
        if self.image_encoder:
            return state
        recurrent, _, readings = state.split(self.widths, -1)
        return torch.cat([_MEMORY_GAIN * recurrent, readings], -1)

    def vector(self, features: Tensor) -> Tensor:
        """The vector readings."""
        start = self.feature_size - self.readings.size
        return features[..., start : start + self.readings.vector_size]

    def evidence(self, before: Tensor, readings: Tensor, first: Tensor, image: Tensor) -> Tensor:
        """All that the posterior learns from an observation. It needs no recurrent state."""
        parts = (
            [readings, (1 - first) * self.readings.movement(before, readings)] if self.readings.size else []
        )
        if self.image_encoder:
            parts.append(self.image_encoder(brightness(image)))
        return torch.cat(parts, -1)

    def absorb(
        self, recurrent: Tensor, inputs: Tensor, first: Tensor, evidence: Tensor, draw: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The next recurrent state, posterior logits and latent. `inputs` is [latent | readings | action]."""
        recurrent = (1 - first) * self.core(recurrent, inputs)
        logits = self.posterior(torch.cat([recurrent, evidence], -1))
        return recurrent, logits, self.latent.pick(logits + self.noise(draw))

    def observe(
        self, state: Tensor, action: Tensor, first: Tensor, observation: Observation[Tensor], draw: Tensor
    ) -> Tensor:
        recurrent, latent, before = state.split(self.widths, -1)
        readings = self.readings.encode(observation)
        evidence = self.evidence(before, readings, first, observation.image)
        inputs = torch.cat([latent, before, action], -1)
        recurrent, _, latent = self.absorb(recurrent, inputs, first, evidence, draw)
        return torch.cat([recurrent, latent, readings], -1)

    def surprise(self, before: Tensor, action: Tensor, after: Tensor) -> Tensor:
        """Minus the log-likelihood of the belief `after`, up to a constant."""
        recurrent, latent, readings = after.split(self.widths, -1)
        surprise = -self.latent.log_likelihood(self.prior(recurrent).float(), latent)
        if not self.decoder:
            return surprise
        earlier = before.split(self.widths, -1)[2]
        outputs = self.decoder(torch.cat([recurrent, latent, earlier, action], -1))
        return surprise + self.readings.loss(earlier, outputs.float(), readings)

    def imagine(self, state: Tensor, action: Tensor, draw: Tensor) -> Tensor:
        recurrent, latent, before = state.split(self.widths, -1)
        recurrent = self.core(recurrent, torch.cat([latent, before, action], -1))
        latent = self.latent.pick(self.prior(recurrent) + self.noise(draw))
        if not self.decoder:
            return torch.cat([recurrent, latent], -1)
        outputs = self.decoder(torch.cat([recurrent, latent, before, action], -1))
        # The draw's low bits chose the latent; its high bits are independent of them.
        rest = torch.div(draw, 2**16, rounding_mode="trunc")
        return torch.cat([recurrent, latent, *self.readings.sample(before, action, outputs, rest)], -1)
