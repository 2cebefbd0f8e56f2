"""The stage graph of a run, from seed images to scores."""
