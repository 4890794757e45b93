"""Labelled clips: listing them, computing their features and splitting them."""

from edgebayes.dataset.listing import Example, files_under, list_clips
from edgebayes.dataset.observing import Observed, observe_clips, was_trained_on
from edgebayes.dataset.table import Column, Table, label_indices, tabulate, with_evidence

__all__ = [
    "Column",
    "Example",
    "Observed",
    "Table",
    "files_under",
    "label_indices",
    "list_clips",
    "observe_clips",
    "tabulate",
    "was_trained_on",
    "with_evidence",
]
