import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import Delaunay

from balgap.imaging.meshes.rasterizer import rasterize_triangles
from balgap.imaging.meshes.renderer import CAMERA_DISTANCE, MeshRenderer
from balgap.imaging.meshes.surface import load_surface

SIZE = 120


def render_mask(path, elevation=0.0, azimuth=0.0, up_axis="z"):
    renderer = MeshRenderer(load_surface(path, up_axis), SIZE)
    return renderer.render_view(elevation, azimuth, np.random.default_rng(0))[1]


def export_mesh(mesh, path):
    mesh.export(path)
    return path


@pytest.mark.parametrize("suffix", ["ply", "obj", "glb", "stl"])
def test_cube_mask_equals_its_pinhole_projection_in_any_units(tmp_path, suffix):
    cube = trimesh.creation.box().apply_scale(700).apply_translation((5e3, -90, 3))
    path = export_mesh(cube, tmp_path / f"cube.{suffix}")
    elevation, azimuth = 0.5, 0.4
    rotation = trimesh.transformations.euler_matrix(0, -elevation, azimuth)[:3, :3]
    depth, x, y = (trimesh.creation.box().vertices / np.sqrt(0.75) @ rotation).T
    focal_length = SIZE / 2 / np.tan(np.arcsin(1 / CAMERA_DISTANCE))
    corners = SIZE / 2 + focal_length * np.stack([-y, x], axis=1) / (CAMERA_DISTANCE - depth)[:, None]
    expected = Delaunay(corners).find_simplex(np.moveaxis(np.mgrid[:SIZE, :SIZE], 0, 2) + 0.5) >= 0
    assert (render_mask(path, elevation, azimuth) != expected).sum() <= 4


@pytest.mark.parametrize("up_axis", ["x", "y", "z", "-y"])
def test_up_axis_is_rotated_onto_z_without_mirroring(tmp_path, up_axis):
    direction = np.eye(3)["xyz".index(up_axis[-1])] * (-1 if "-" in up_axis else 1)
    cone = trimesh.creation.cone(1, 5).apply_transform(trimesh.geometry.align_vectors((0, 0, 1), direction))
    path = export_mesh(cone, tmp_path / "cone.ply")
    row_widths = render_mask(path, up_axis=up_axis).sum(axis=1)
    assert row_widths[30] < row_widths[90]
    assert np.linalg.det(load_surface(path, up_axis).triangles).sum() > 0


def test_glb_parts_are_assembled_by_their_transforms(tmp_path):
    scene = trimesh.Scene()
    for height in (0, 3):
        scene.add_geometry(trimesh.creation.box(), transform=trimesh.transformations.translation_matrix((0, height, 0)))
    column = render_mask(export_mesh(scene, tmp_path / "two.glb"), up_axis="auto")[:, SIZE // 2]
    assert np.count_nonzero(np.diff(column.astype(int), prepend=0) == 1) == 2


def test_draco_glb_is_decoded(tmp_path):
    path = tmp_path / "compressed.glb"
    path.write_bytes(trimesh.creation.box().export(file_type="glb", extension_draco=True))
    assert b"KHR_draco_mesh_compression" in path.read_bytes()
    expected_area = render_mask(export_mesh(trimesh.creation.box(), tmp_path / "plain.ply")).sum()
    assert render_mask(path).sum() == pytest.approx(expected_area, rel=0.03)


@given(st.integers(0, 2**32))
def test_rasterizer_agrees_with_ray_triangle_intersection(random_seed):
    size = 16
    rng = np.random.default_rng(random_seed)
    x, y = rng.uniform(-5, size + 5, (2, 3, 6))
    depth = rng.uniform(1, 4, (3, 6))
    fragments = rasterize_triangles(x, y, depth, size)

    rows, columns = np.mgrid[:size, :size].reshape(2, -1)
    rays = np.stack([columns, rows, np.ones(size**2)])
    vertex_matrices = np.stack([x * depth, y * depth, depth]).transpose(2, 0, 1)
    coefficients = np.linalg.solve(vertex_matrices, rays)
    inverse_depths = np.where((coefficients >= 0).all(axis=1), coefficients.sum(axis=1), 0)
    is_hit = inverse_depths.any(axis=0)
    nearest_faces = inverse_depths.argmax(axis=0)[is_hit]
    weights = coefficients[nearest_faces, :, np.flatnonzero(is_hit)]
    np.testing.assert_array_equal(fragments.mask.ravel(), is_hit)
    np.testing.assert_array_equal(fragments.face_indices, nearest_faces)
    np.testing.assert_allclose(fragments.barycentric, weights / weights.sum(axis=1, keepdims=True), atol=1e-6)
