"""The HTTP service, which hosts any `Shield`."""
