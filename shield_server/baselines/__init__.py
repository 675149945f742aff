"""The earlier shield that needs a learned model."""
