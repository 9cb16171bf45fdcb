"""The old name of early_stopping.py, until study/ has moved."""

from corral_nb.results.early_stopping import Looks, plan_looks

__all__ = ["Looks", "plan_looks"]
