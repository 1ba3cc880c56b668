"""A problem with finitely many states and actions, as factored tables."""

from .factorization import Factorization
from .iteration import iterate_values
from .tables import Tables
from .tabulation import tabulate

__all__ = ["Factorization", "Tables", "iterate_values", "tabulate"]
