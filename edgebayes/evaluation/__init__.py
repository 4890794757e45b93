"""Measures how good a model is, and how far its uncertainty can be believed."""
