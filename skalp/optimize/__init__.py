"""Numerical optimization routines, independent of the MDP."""
