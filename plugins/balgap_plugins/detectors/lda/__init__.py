"""Closed-form templates, after Hariharan et al. and Sun and Saenko."""
