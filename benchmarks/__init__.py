"""Times balgap beside its baselines, in one run."""
