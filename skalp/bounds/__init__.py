"""Bounds on the optimal cost, from a fitted model. ``evaluator.py`` is the entry point."""

from .result import Bounds

__all__ = ["Bounds"]
