"""Renders a surface from a viewpoint, under a random light."""

import numpy as np
from numpy.random import Generator

from balgap.imaging.meshes.rasterizer import Fragments, rasterize_triangles
from balgap.imaging.meshes.source import FloatArray
from balgap.imaging.meshes.surface import Surface, interpolate_vertices
from balgap.structures import Image, Mask

CAMERA_DISTANCE = 6.0
"""From the camera to the object's centre, in radii of its bounding sphere."""


class MeshRenderer:
    """A pinhole camera that faces the origin, with the unit sphere just filling its image of `size` x `size` pixels."""

    def __init__(self, surface: Surface, size: int) -> None:
        self._surface = surface
        self._size = size
        self._coordinates = np.ascontiguousarray(surface.triangles.T).reshape(3, -1)
        edges = surface.triangles[:, 1:] - surface.triangles[:, :1]
        normals = np.cross(edges[:, 0], edges[:, 1])
        self._normals = normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-30)

    def render_view(
        self, elevation: float, azimuth: float, rng: Generator, projected_texture: Image | None = None
    ) -> tuple[Image, Mask]:
        """Return the RGB image and the mask of one view. Angles are in radians, and `rng` draws the light.

        `projected_texture` replaces the surface's own colours.
        """
        back = np.array([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
        right = np.array([-np.sin(azimuth), np.cos(azimuth), 0])
        up = np.cross(back, right)
        fragments = self._rasterize_view(np.stack([right, -up, -back]))
        normals = self._normals[fragments.face_indices]
        normals *= np.sign(normals @ back)[:, None]  # whichever way the file winds its faces

        if projected_texture is None:
            colours = self._surface.sample_colours(fragments.face_indices, fragments.barycentric)
        else:
            points = interpolate_vertices(self._surface.triangles[fragments.face_indices], fragments.barycentric)
            colours = _sample_triplanar(projected_texture, points, normals)

        light = back + rng.uniform(-1, 1) * right + rng.uniform(0, 1.2) * up
        ambient = rng.uniform(0.35, 0.8)
        diffuse = (normals @ light / np.linalg.norm(light)).clip(0)
        shading = ambient + (1.2 - ambient) * diffuse
        image = np.zeros((self._size, self._size, 3), np.uint8)
        image[fragments.mask] = (colours * shading[:, None]).clip(0, 255)
        return image, fragments.mask

    def _rasterize_view(self, rotation: FloatArray) -> Fragments:
        """Project and rasterise the surface. The rows of `rotation` are the camera's right, down and forward axes."""
        x, y, depth = (rotation @ self._coordinates).reshape(3, 3, -1)
        depth += CAMERA_DISTANCE
        focal_length = self._size / 2 * np.sqrt(CAMERA_DISTANCE**2 - 1)
        principal_point = (self._size - 1) / 2
        scale = focal_length / depth
        return rasterize_triangles(x * scale + principal_point, y * scale + principal_point, depth, self._size)


def _sample_triplanar(texture: Image, points: FloatArray, normals: FloatArray) -> FloatArray:
    """Return the colours of `texture` projected onto N x 3 `points`, each along the dominant axis of its normal."""
    plane_axes = (np.abs(normals).argmax(axis=1)[:, None] + (1, 2)) % 3
    coordinates = (np.take_along_axis(points, plane_axes, 1) + 1) / 2
    rows, columns = (coordinates * np.subtract(texture.shape[:2], 1)).astype(int).T
    return texture[rows, columns].astype(float)
