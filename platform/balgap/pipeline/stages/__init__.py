"""One module for each step from seed image to score. The plan connects them."""
