"""Learning a shield from episodes as they arrive."""
