"""Losses and updates. Nothing here touches an environment."""
