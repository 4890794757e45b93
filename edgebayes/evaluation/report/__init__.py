"""One self-contained HTML page about an evaluation. Importing it needs matplotlib and jinja2."""

from edgebayes.evaluation.report.page import write_report

__all__ = ["write_report"]
