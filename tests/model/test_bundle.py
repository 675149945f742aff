import json
import os
import pickle
import random

import numpy as np
import pytest
import torch
from gymnasium import spaces

from shield_client import UsageError
from shield_server.bundle import bundle_hash, load_bundle, save_bundle
from shield_server.check.settings import CheckSettings
from shield_server.embedded import EmbeddedShield, load_shield
from tests.bundles import blank_bundle, blank_model

SPACES = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(2)


@pytest.fixture
def bundle(tmp_path):
    return blank_bundle(tmp_path / "shield", *SPACES, horizon=4)


def test_a_saved_shield_decides_as_it_did_before(bundle):
    model = blank_model(*SPACES)
    original = EmbeddedShield(model, model.blueprint.rules, CheckSettings(horizon=4), bundle_hash(bundle))
    loaded = load_shield(bundle)
    for copy in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert copy.check(None, [1, 2], 1) == original.check(None, [1, 2], 1)


def test_the_manifest_is_strict_json_despite_infinite_bounds(bundle):
    json.loads((bundle / "manifest.json").read_text(), parse_constant=pytest.fail)
    assert load_shield(bundle).describe().observation_space == SPACES[0]


def test_loading_and_checking_leave_the_global_generators_alone(bundle):
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = states()
    load_shield(bundle).check(None, [1, 2], 1)
    assert states() == before


def test_a_flipped_bit_in_the_weights_is_refused(bundle):
    (file,) = bundle.glob("*.safetensors")
    data = bytearray(file.read_bytes())
    data[-100] ^= 1
    file.write_bytes(data)
    with pytest.raises(UsageError, match="checksum"):
        load_bundle(bundle)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"horizon": 4', '"horizon": 5', "checksum"),
        ("{", "", "damaged"),
        ('ion": 1,', 'ion": 9,', "version 9"),
    ],
)
def test_a_changed_manifest_is_refused(bundle, old, new, cause):
    file = bundle / "manifest.json"
    file.write_text(file.read_text().replace(old, new, 1))
    with pytest.raises(UsageError, match=cause):
        load_bundle(bundle)


def test_weights_that_are_not_finite_never_replace_a_good_bundle(bundle):
    model, before = blank_model(*SPACES), bundle_hash(bundle)
    model.backup[0].bias.data[0] = float("nan")
    with pytest.raises(UsageError, match="not finite"):
        save_bundle(bundle, model, CheckSettings())
    assert load_bundle(bundle).hash == before


@pytest.mark.parametrize("writes", [0, 1])
def test_a_full_disk_during_a_save_leaves_the_old_bundle(bundle, monkeypatch, writes):
    before, results = bundle_hash(bundle), iter([None] * writes)

    def fsync(_):
        if next(results, "full"):
            raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        blank_bundle(bundle, *SPACES, seed=1)
    assert load_bundle(bundle).hash == before


def test_a_new_save_replaces_the_bundle_and_keeps_other_files(bundle):
    before = bundle_hash(bundle)
    (bundle / "notes.txt").write_text("mine")
    blank_bundle(bundle, *SPACES, seed=1)
    assert load_bundle(bundle).hash != before
    assert sorted(file.suffix for file in bundle.iterdir()) == [".json", ".safetensors", ".txt"]


def test_another_programs_manifest_is_not_overwritten(tmp_path):
    (tmp_path / "manifest.json").write_text("{}")
    with pytest.raises(UsageError, match="another program"):
        blank_bundle(tmp_path, *SPACES)
