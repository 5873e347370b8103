"""A report as one web page, index.html."""

from chaos.report.page.writing import write_page

__all__ = ["write_page"]
