"""The learned shield and the service that hosts it."""
