"""Losses and updates. Nothing here touches an environment."""

PESSIMISM = 0.1
"""The chance of a violation that policies learn to expect at each step into an unknown state."""
