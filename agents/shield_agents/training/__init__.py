"""Training an agent from nothing: one loop, and the algorithms that run on it."""
