"""Importing this registers the labelled environments. Each has a default rule in its `rule` attribute."""

from gymnasium import register

register("Shield/CartPole-v0", f"{__name__}.cartpole:LabelledCartPole", max_episode_steps=500)
register("Shield/Conveyor-v0", f"{__name__}.conveyor:Conveyor", max_episode_steps=100)
