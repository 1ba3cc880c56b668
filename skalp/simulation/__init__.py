"""Rollouts of policies and plans, and the statistics of their costs."""
