"""Loading and rendering of meshes."""
