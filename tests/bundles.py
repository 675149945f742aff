"""Models and bundles with untrained weights, for tests that need no learning."""

from dataclasses import replace

import torch

from shield_client.rules import RuleSet
from shield_server.bundle import save_bundle
from shield_server.check.settings import CheckSettings
from shield_server.model.neural import Blueprint, NeuralModel
from shield_server.model.observations import Observations
from shield_server.model.readings import Normalisation
from shield_server.model.scans import Digest
from shield_server.model.sizes import choose_size


def blank_model(observation_space, action_space, rule="!crashed", seed=0, safe=False, size=None, scans=()):
    """Untrained, it refuses everything. With `safe` it believes that no atom ever holds."""
    rules, layout = RuleSet.of(rule), Observations(observation_space)
    readings = Digest(scans)(torch.zeros(layout.vector_size)).numel()
    normalisation = replace(Normalisation.identity(readings), scans=scans)
    blueprint = Blueprint(
        observation_space, action_space, rules, rules.atoms, choose_size(size, layout), normalisation
    )
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        model = NeuralModel(blueprint)
        if safe:
            model.event_head[-1].bias[rules.letter(frozenset())] = 5
            for critic in model.critics:
                critic[-1].bias.fill_(-5)
    return model


def blank_bundle(path, observation_space, action_space, rule="!crashed", seed=0, safe=False, **settings):
    save_bundle(
        path, blank_model(observation_space, action_space, rule, seed, safe), CheckSettings(**settings)
    )
    return path
