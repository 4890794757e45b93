"""A tour of the whole pipeline on synthetic data."""
