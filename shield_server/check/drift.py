"""When a run of surprising steps means that the environment is no longer the one that was learned."""

ALARM = 10
WINDOW = 15
"""A step is surprising if it is more so than the median of any stretch this long that the model learned from."""


def tally(count: int, surprising: bool) -> int:
    """A cumulative sum of signs. Its cap lets an alarm end soon after its cause does."""
    return min(count + 1, 2 * ALARM) if surprising else max(count - 1, 0)
