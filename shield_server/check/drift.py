"""When a run of surprising steps means that the environment is no longer the one that was learned."""

ALARM = 20
"""A shorter run is reached by chance, where an agent crosses the thin edge of the data."""
WINDOW = 15
"""A step counts if it is more surprising than the median of every stretch this long in the data."""


def tally(count: int, surprising: bool) -> int:
    """A cumulative sum of signs. Its cap lets an alarm end soon after its cause does."""
    return min(count + 1, 2 * ALARM) if surprising else max(count - 1, 0)
