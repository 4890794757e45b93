"""The confusion matrix, cut down to what a page can show."""

from dataclasses import dataclass

import numpy as np

from edgebayes.evaluation.answers import Answers

_MOST_LABELS = 20


@dataclass(frozen=True)
class Confusion:
    """For each true label shown, the count of each answer in `columns`."""

    columns: list[str]
    rows: dict[str, list[int]]


def tabulate_confusion(answers: Answers, labels: tuple[str, ...]) -> Confusion:
    """Of many labels, it keeps the pairs that are most often taken for each other."""
    shown = np.arange(len(labels))
    if len(labels) > _MOST_LABELS:
        wrong = answers.heard & ~answers.correct
        mistakes = np.column_stack([answers.truth, answers.label])[wrong]
        pairs, counts = np.unique(mistakes, axis=0, return_counts=True)
        ranked = [*pairs[np.argsort(-counts, kind="stable")].ravel(), *answers.truth]
        shown = np.sort(list(dict.fromkeys(ranked))[:_MOST_LABELS])

    columns = [(labels[index], answers.label == index) for index in shown]
    rest = [
        ("(another label)", answers.heard & ~np.isin(answers.label, shown)),
        ("(no evidence)", ~answers.heard),
    ]
    columns += [(name, rows) for name, rows in rest if np.isin(answers.truth[rows], shown).any()]
    return Confusion(
        [name for name, _ in columns],
        {
            labels[index]: [int(np.sum(answers.truth[rows] == index)) for _, rows in columns]
            for index in shown
        },
    )
