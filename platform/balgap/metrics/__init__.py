"""Average precision and the H-divergence."""
