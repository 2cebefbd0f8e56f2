"""Tests against the data and plugins of the previous release."""
