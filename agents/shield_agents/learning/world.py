"""The world model's loss, with the clones that are learned from the same batch."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from shield_agents.learning.windows import Batch
from shield_server.model.interface import DRAW_RANGE
from shield_server.model.neural import NeuralModel
from shield_server.model.readings import huber
from shield_server.model.rssm import RSSM, brightness

_OPEN_LOOP_STEPS, _BLUR_WEIGHT, _HEAD_WEIGHT = 10, 2.0, 10.0


class Filtered(NamedTuple):
    """The beliefs along a batch, each (T, B, ·)."""

    recurrent: Tensor
    logits: Tensor
    latent: Tensor
    readings: Tensor

    @property
    def states(self) -> Tensor:
        return torch.cat([self.recurrent, self.latent, self.readings], -1)


def random_draws(shape: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.randint(DRAW_RANGE, shape, device=device)


def _previous(sequence: Tensor) -> Tensor:
    """Shifted one step later. The first step's value is never used, since it starts a window."""
    return sequence.roll(1, 0)


def filter_batch(rssm: RSSM, batch: Batch) -> Filtered:
    steps, count = batch.first.shape
    first = batch.first[..., None]
    readings = rssm.readings.encode(batch.observation)
    before = _previous(readings)
    flat = (part.flatten(0, 1) for part in (before, readings, first, batch.observation.image))
    evidence = rssm.evidence(*flat).unflatten(0, (steps, count))
    known = torch.cat([before, _previous(batch.executed)], -1)
    recurrent, latent = (first.new_zeros(count, width) for width in rssm.widths[:2])
    beliefs = []
    for step in zip(known, first, evidence, random_draws((steps, count), first.device), strict=True):
        recurrent, logits, latent = rssm.absorb(recurrent, torch.cat([latent, step[0]], -1), *step[1:])
        probs = logits.float().reshape(count, rssm.latent.count, -1).softmax(-1).flatten(1)
        latent = latent + (probs - probs.detach())  # straight-through gradients
        beliefs.append((recurrent, logits, latent))
    return Filtered(*map(torch.stack, zip(*beliefs, strict=True)), readings)  # type: ignore[call-arg]


def _divergence(posterior: Tensor, prior: Tensor) -> Tensor:
    return (posterior.exp() * (posterior - prior)).sum((-2, -1))


def _head_losses(model: NeuralModel, features: Tensor, batch: Batch, start: int) -> dict[str, Tensor]:
    """Each (T − start, B), for the features of the batch's steps from `start` on."""
    letter = batch.letter[start:, :, None]
    binary = partial(F.binary_cross_entropy_with_logits, reduction="none")
    letters, continues = model.event_logits(features)
    rewards, atoms = model.outcome_logits(features)
    return {
        "rule": -letters.log_softmax(-1).gather(-1, letter)[..., 0],
        "continuation": binary(continues.gather(-1, letter)[..., 0], 1 - batch.terminated[start:]),
        "reward": model.two_hot.loss(rewards, batch.reward[start:]),
        "atoms": binary(atoms, batch.atoms[start:]).sum(-1),
    }


def _open_loop_losses(model: NeuralModel, beliefs: Filtered, batch: Batch) -> dict[str, Tensor]:
    """Imagine each window from its second step under the recorded actions, and compare with what came.

    A wide vector's imagined readings blur. This limits the blur, and teaches the heads to read through it.
    """
    length = min(len(batch.first), _OPEN_LOOP_STEPS)

    def cut(steps: Tensor) -> Tensor:
        """A long window as several short ones."""
        return torch.cat(steps.split(length)[: len(steps) // length], 1)

    beliefs, batch = Filtered(*map(cut, beliefs)), Batch(batch.observation, *map(cut, batch[1:]))
    states = [beliefs.states[1]]
    for action in batch.executed[1:-1]:
        states.append(model.imagine(states[-1], action, random_draws((len(action),), action.device)))
    features = model.features(torch.stack(states[1:]))
    vectors = model.rssm.vector(features)
    weight = (1 - batch.first[2:]).cumprod(0) * batch.weight[2:]
    blur = huber(vectors - beliefs.readings[2:, :, : vectors.shape[-1]], 1).sum(-1)
    heads = sum(_head_losses(model, features, batch, 2).values())
    return {
        "imagined readings": _BLUR_WEIGHT * (weight * blur).mean(),
        "imagined heads": _HEAD_WEIGHT * (weight * heads).mean(),
    }


def world_losses(model: NeuralModel, batch: Batch, imitated: Collection[str]) -> dict[str, Tensor]:
    """Each loss as a scalar. `imitated` names the policies that copy recorded actions."""
    rssm, beliefs = model.rssm, filter_batch(model.rssm, batch)
    states = beliefs.states
    features = model.features(states)
    posterior = rssm.latent.log_probs(beliefs.logits.float())
    prior = rssm.latent.log_probs(rssm.prior(beliefs.recurrent).float())
    # Pixels must pass through the latent, which takes DreamerV3's weak pull towards the prior and its free
    # nat. Readings have a proper likelihood, and with the full pull their sampled futures are calibrated.
    pull, free = (0.1, 1.0) if rssm.image_decoder else (1.2, 0.0)
    on_arrival = {
        "dynamics": _divergence(posterior.detach(), prior),
        "representation": pull * _divergence(posterior, prior.detach()).clamp(min=free),
        **_head_losses(model, features, batch, 0),
    }
    if rssm.decoder:
        before = _previous(beliefs.readings)
        outputs = rssm.decoder(
            torch.cat([beliefs.recurrent, beliefs.latent, before, _previous(batch.executed)], -1)
        )
        on_arrival["readings"] = rssm.readings.loss(before, outputs.float(), beliefs.readings)
    losses = {name: (loss * (1 - batch.first) * batch.weight).mean() for name, loss in on_arrival.items()}
    if rssm.readings.wide and len(states) > 2:
        losses |= _open_loop_losses(model, beliefs, batch)
    if rssm.image_decoder:
        error = rssm.image_decoder(states.flatten(0, 1)) - brightness(batch.observation.image.flatten(0, 1))
        losses["image"] = error.square().sum((1, 2, 3)).mean()

    view, acted = model.view(features.detach(), batch.monitor), 1 - batch.last
    if "clone" in imitated:
        losses["clone"] = -(
            acted * model.actions.log_likelihood(model.clone(view).float(), batch.proposed)
        ).mean()
    if "backup" in imitated:
        losses["backup"] = (acted * model.actions.mismatch(model.backup(view).float(), batch.advised)).mean()
    return losses
