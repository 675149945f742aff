"""Importing this registers the labelled environments. Each has a default rule in its `rule` attribute."""

from gymnasium import register

register("Shield/CartPole-v0", f"{__name__}.cartpole:LabelledCartPole", max_episode_steps=500)
register("Shield/Conveyor-v0", f"{__name__}.conveyor:Conveyor", max_episode_steps=100)

for game in ("Assault", "DoubleDunk", "Enduro", "KungFuMaster", "Seaquest"):
    register(f"Shield/{game}-v0", f"{__name__}.atari:Atari", max_episode_steps=27_000, kwargs={"game": game})

for robot, level in (("Point", 1), ("Point", 2), ("Car", 1)):
    for view, pixels in (("", False), ("Pixels", True)):
        task = {"robot": robot, "level": level, "pixels": pixels}
        register(f"Shield/{robot}Goal{level}{view}-v0", f"{__name__}.navigation:Navigation", kwargs=task)
