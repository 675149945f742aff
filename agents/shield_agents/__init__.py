"""Fitting and evaluating shields."""
