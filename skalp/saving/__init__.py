"""A fitted estimator in one versioned file, with no pickle inside."""

from .model_file import ModelFile, write_model_file

__all__ = ["ModelFile", "write_model_file"]
