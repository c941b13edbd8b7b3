"""Rendering of the report model as HTML, Markdown, PDF and CSV."""
