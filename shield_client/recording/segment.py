"""An episode, or a stretch of one, as it is uploaded and stored."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gymnasium import Space
from gymnasium.spaces import Box

from shield_client import fields, wire
from shield_client.errors import InvalidRequest
from shield_client.spaces import conform

MAX_STEPS = 1024
_REWARD = Box(0, 1, ())


class Moment(NamedTuple):
    """A state, the labels and the reward that came with it, and what was done next."""

    observation: Any
    labels: frozenset[str]
    reward: float = 0.0
    action: Any = None
    """What was executed. The last moment has none."""
    proposal: Any = None
    """What the agent asked for, if it was something else."""


class Segment(NamedTuple):
    steps: Sequence[Moment]
    terminated: bool = False
    """The last state ends the task. A time limit or a cut does not."""

    def to_wire(self) -> dict[str, Any]:
        steps = [step._asdict() | {"labels": sorted(step.labels)} for step in self.steps]
        return {"steps": wire.value_to_wire(steps), "terminated": self.terminated}

    @classmethod
    def from_wire(cls, form: Any, observation_space: Space[Any], action_space: Space[Any]) -> "Segment":
        """Raises `InvalidRequest`, naming the field."""
        fields.require_fields(form, frozenset(cls._fields), "episode")
        forms = fields.listed(form.get("steps"), MAX_STEPS, "steps")
        if len(forms) < 2:
            raise InvalidRequest("steps: an episode needs at least two")

        def moment(index: int, step: Any) -> Moment:
            def value(name: str, space: Space[Any], required: bool) -> Any:
                field = f"steps[{index}].{name}"
                if step.get(name) is None and not required:
                    return None
                return conform(space, wire.required_value(step.get(name), field), field)

            fields.require_fields(step, frozenset(Moment._fields), f"steps[{index}]")
            labels = wire.labels_from_wire(step.get("labels"), f"steps[{index}].labels")
            if labels is None:
                raise InvalidRequest(f"steps[{index}].labels: missing; send [] where no atom holds")
            return Moment(
                value("observation", observation_space, True),
                labels,
                float(value("reward", _REWARD, False) or 0),
                value("action", action_space, index < len(forms) - 1),
                value("proposal", action_space, False),
            )

        return cls(
            [moment(*pair) for pair in enumerate(forms)], fields.flag(form.get("terminated"), "terminated")
        )
