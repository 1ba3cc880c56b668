"""From a solver's iterates to a fitted model."""
