"""Runs a graph of stages through the cache. It knows nothing about detection."""
