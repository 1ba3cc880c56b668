"""Searches for the pairs of minimum slack."""
