"""Analyses from the DANN and MHAN papers, and the HTML report."""

from hf_dann.analysis.charts import scatter_svg
from hf_dann.analysis.distances import directed_hausdorff, hausdorff, separation
from hf_dann.analysis.gains import label_gains
from hf_dann.analysis.projection import word_vectors
from hf_dann.analysis.report.page import report_html, write_report
from hf_dann.analysis.tsne import joint_tsne
from hf_dann.inference.explanation import Explanation

__all__ = [
    "Explanation",
    "directed_hausdorff",
    "hausdorff",
    "joint_tsne",
    "label_gains",
    "report_html",
    "scatter_svg",
    "separation",
    "word_vectors",
    "write_report",
]
