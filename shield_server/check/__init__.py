"""The check: imagined traces, the stopping rule and the choice of override."""
