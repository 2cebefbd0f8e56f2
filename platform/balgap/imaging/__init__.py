"""Decoding, transforming and rendering of images and meshes."""
