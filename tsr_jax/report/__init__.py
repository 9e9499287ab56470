"""The report of a run. In a notebook: `figures.confusion_matrix(open_study(workdir))`."""

from tsr_jax.report import figures, tables
from tsr_jax.report.build import build_report
from tsr_jax.report.study import open_study

__all__ = ["build_report", "figures", "open_study", "tables"]
