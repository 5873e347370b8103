"""Renders a report as one web page, index.html."""

from chaos.report.html.page import write_page

__all__ = ["write_page"]
