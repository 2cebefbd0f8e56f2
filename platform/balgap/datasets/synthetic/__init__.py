"""Procedural images: default backgrounds, and the task of the demo."""
