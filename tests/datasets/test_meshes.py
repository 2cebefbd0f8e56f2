"""Mesh files as exporters write them, from a class's directory to its cut-outs."""

import hashlib
import io
import json
import struct

import numpy as np
import pytest
from PIL import Image

from balgap import BalgapError
from helpers import compute_cutouts, create_smoke_plan, write_file

RED, GREEN, BLUE = (200, 0, 0), (0, 200, 0), (0, 0, 200)
VERTICES = np.float32([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
FACES = np.array([[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])
RED_UV, BLUE_UV = (0.25, 0.25), (0.75, 0.25)
"""glTF coordinates in the atlas of `encode_atlas`."""


def encode_atlas(image_format="PNG", colour=RED):
    """Encode a texture whose top left quarter has `colour`, and whose other quarters are blue."""
    image = Image.new("RGB", (8, 8), BLUE)
    image.paste(colour, (0, 0, 4, 4))
    image.save(buffer := io.BytesIO(), image_format)
    return buffer.getvalue()


def write_obj(path, statements="mtllib scan.mtl\nusemtl skin", vertex_colour="", uv="0.25 0.75"):
    vertices = "".join(f"v {x} {y} {z} {vertex_colour}\n" for x, y, z in VERTICES)
    faces = "".join(f"f {a}/1 {b}/1 {c}/1\n" for a, b, c in FACES + 1)
    return write_file(path, f"{vertices}vt {uv}\n{statements}\n{faces}")


def write_gltf(path, material, attributes, image_uri=None, **members):
    """Write a tetrahedron, with one value of each of `attributes` at all vertices, as GLB or glTF by the suffix."""
    arrays = {"POSITION": VERTICES[FACES.ravel()]}
    arrays |= {name: np.tile(np.float32(value), (12, 1)) for name, value in attributes.items()}
    chunks = [*(array.tobytes() for array in arrays.values()), encode_atlas()]
    offsets = np.cumsum([0, *map(len, chunks)]).tolist()
    binary = b"".join(chunks).ljust(-(-offsets[-1] // 4) * 4, b"\0")
    primitive = {"attributes": {name: index for index, name in enumerate(arrays)}, "material": 0}
    document = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive]}],
        "materials": [{"pbrMetallicRoughness": material}],
        "textures": [{"source": 0}],
        "images": [{"uri": image_uri} if image_uri else {"bufferView": len(arrays), "mimeType": "image/png"}],
        "accessors": [
            {"bufferView": index, "componentType": 5126, "count": 12, "type": f"VEC{array.shape[1]}"}
            for index, array in enumerate(arrays.values())
        ],
        "bufferViews": [
            {"buffer": 0, "byteOffset": offsets[index], "byteLength": len(chunk)} for index, chunk in enumerate(chunks)
        ],
        "buffers": [{"byteLength": len(binary)}],
    } | members
    if path.suffix == ".gltf":
        document["buffers"][0]["uri"] = write_file(path.with_suffix(".bin"), binary).name
        return write_file(path, document)
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    body = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(binary), b"BIN") + binary
    return write_file(path, struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body)


def assert_rendered_colour(seeds_directory, expected, **flags):
    """Compare the ratios of the channels, which shading leaves unchanged."""
    views = compute_cutouts(seeds_directory, **flags)
    assert len(views) == 4
    mean = views[0].image[views[0].mask].mean(axis=0)
    assert mean / mean.sum() == pytest.approx(np.divide(expected, sum(expected)), abs=0.01)


@pytest.mark.parametrize(
    ("material", "attributes", "expected"),
    [
        ({}, {"COLOR_0": (1, 0, 0)}, RED),
        ({"baseColorFactor": [0.5, 0.05, 0.05, 1]}, {}, (188, 63, 63)),
        ({}, {"COLOR_0": (0.5, 0.05, 0.05)}, (188, 63, 63)),
        ({"baseColorFactor": [0.5, 0, 0.5, 1]}, {"COLOR_0": (1, 1, 0)}, RED),
        ({"baseColorTexture": {"index": 0}}, {"TEXCOORD_0": RED_UV}, RED),
        ({"baseColorTexture": {"index": 0, "texCoord": 1}}, {"TEXCOORD_0": BLUE_UV, "TEXCOORD_1": RED_UV}, RED),
    ],
)
def test_glb_has_the_srgb_colour_of_its_material_and_vertices(tmp_path, material, attributes, expected):
    write_gltf(tmp_path / "tin" / "scan.glb", material, attributes)
    assert_rendered_colour(tmp_path, expected)


@pytest.mark.parametrize(
    ("transform", "uv"),
    [
        ({"offset": [-0.5, 0]}, BLUE_UV),
        ({"scale": [0.5, 0.5]}, (0.75, 0.75)),
        ({"offset": [0, 1], "rotation": np.pi / 2}, BLUE_UV),
    ],
)
def test_glb_texture_transform_is_applied(tmp_path, transform, uv):
    material = {"baseColorTexture": {"index": 0, "extensions": {"KHR_texture_transform": transform}}}
    write_gltf(tmp_path / "tin" / "scan.glb", material, {"TEXCOORD_0": uv})
    assert_rendered_colour(tmp_path, RED)


@pytest.mark.parametrize("wrap_mode", [33071, 33648], ids=["clamp", "mirror"])
def test_glb_sampler_wrap_mode_is_applied(tmp_path, wrap_mode):
    members = {"textures": [{"source": 0, "sampler": 0}], "samplers": [{"wrapS": wrap_mode}]}
    material = {"baseColorTexture": {"index": 0}}
    write_gltf(tmp_path / "tin" / "scan.glb", material, {"TEXCOORD_0": (-0.25, 0.25)}, **members)
    assert_rendered_colour(tmp_path, RED)


def test_gltf_texture_is_rendered_and_is_no_seed_image(tmp_path):
    write_file(tmp_path / "tin" / "textures" / "my atlas.png", encode_atlas())
    material = {"baseColorTexture": {"index": 0}}
    write_gltf(tmp_path / "tin" / "scan.gltf", material, {"TEXCOORD_0": RED_UV}, "textures/my%20atlas.png")
    assert not create_smoke_plan(seeds=tmp_path).task.seeds
    assert_rendered_colour(tmp_path, RED)


@pytest.mark.parametrize(
    ("statements", "reference"),
    [
        ("mtllib scan.mtl\nusemtl skin", "skin.png"),
        ("mtllib scan.mtl\nusemtl skin", r"C:\My scans\SKIN.PNG"),
        ("mtllib scan.mtl\nusemtl skin", "-s 1 1 1 -blendu on skin.png"),
        ("mtllib meshes\\scan.mtl\nusemtl skin", "skin.png"),
        ("mtllib renamed.mtl\nusemtl skin", "skin.png"),
        ("mtllib scan.mtl", "skin.png"),
    ],
)
def test_obj_texture_is_resolved_and_is_no_seed_image(tmp_path, statements, reference):
    write_obj(tmp_path / "tin" / "scan.obj", statements)
    write_file(tmp_path / "tin" / "scan.mtl", f"newmtl skin\r\nKd 0.8 0.8 0.8\r\nmap_Kd {reference}\r\nnorm normal.png")
    write_file(tmp_path / "tin" / "skin.png", encode_atlas())
    write_file(tmp_path / "tin" / "normal.png", encode_atlas(colour=GREEN))
    assert not create_smoke_plan(seeds=tmp_path).task.seeds
    assert_rendered_colour(tmp_path, RED)


def test_obj_texture_offset_is_applied(tmp_path):
    write_obj(tmp_path / "tin" / "scan.obj", uv="0.75 0.25")
    write_file(tmp_path / "tin" / "scan.mtl", "newmtl skin\nmap_Kd -o -0.5 0.5 skin.png")
    write_file(tmp_path / "tin" / "skin.png", encode_atlas())
    assert_rendered_colour(tmp_path, RED)


@pytest.mark.parametrize(("vertex_colour", "expected"), [("", GREEN), ("0.8 0 0", RED)])
def test_untextured_obj_has_its_vertex_colours_or_else_its_diffuse_colour(tmp_path, vertex_colour, expected):
    write_obj(tmp_path / "tin" / "scan.obj", vertex_colour=vertex_colour)
    write_file(tmp_path / "tin" / "scan.mtl", "newmtl skin\nKd 0 0.8 0")
    assert_rendered_colour(tmp_path, expected)


def test_ply_texture_is_resolved(tmp_path):
    header = ["ply", "format ascii 1.0", r"comment TextureFile C:\scans\skin.png", "element vertex 4"]
    header += [f"property float {name}" for name in ("x", "y", "z", "texture_u", "texture_v")]
    header += ["element face 4", "property list uchar int vertex_indices", "end_header"]
    rows = [f"{x} {y} {z} 0.25 0.75" for x, y, z in VERTICES] + [f"3 {a} {b} {c}" for a, b, c in FACES]
    write_file(tmp_path / "tin" / "scan.ply", "\n".join([*header, *rows, ""]))
    write_file(tmp_path / "tin" / "skin.png", encode_atlas())
    assert_rendered_colour(tmp_path, RED)


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        ({}, r"scan\.mtl, which was not found"),
        ({"scan.mtl": "newmtl skin\nmap_Kd skin.tga"}, r"skin\.tga, which was not found"),
        ({"scan.mtl": "newmtl skin\nmap_Kd skin.tga", "skin.tga": "truncated"}, r"Cannot decode.*skin\.tga"),
        ({"scan.mtl": "newmtl skin\nmap_Kd skin.tga", "a/skin.tga": "1", "b/skin.tga": "2"}, r"skin\.tga and "),
        ({"scan.mtl": "newmtl lid\nmap_Kd lid.tga\nnewmtl side"}, "undefined material 'skin'"),
    ],
)
def test_unresolved_obj_material_is_an_error_that_names_it(tmp_path, files, expected_message):
    write_obj(tmp_path / "tin" / "scan.obj")
    for name, content in files.items():
        write_file(tmp_path / "tin" / name, content)
    with pytest.raises(BalgapError, match=expected_message):
        compute_cutouts(tmp_path)


def test_gray_look_needs_no_material(tmp_path):
    write_obj(tmp_path / "tin" / "scan.obj")
    assert_rendered_colour(tmp_path, (1, 1, 1), set={"meshes.look": "gray"})


def test_changing_a_tga_texture_changes_the_renders(tmp_path):
    write_obj(tmp_path / "tin" / "scan.obj")
    write_file(tmp_path / "tin" / "scan.mtl", "newmtl skin\nmap_Kd skin.tga")
    for colour in (RED, GREEN):
        write_file(tmp_path / "tin" / "skin.tga", encode_atlas("TGA", colour))
        assert_rendered_colour(tmp_path, colour)


def test_obj_digest_keeps_the_definition_that_stored_task_ids_have(tmp_path):
    def compute_digest(content):
        return hashlib.sha256(content).hexdigest()[:24]

    mesh_digest = compute_digest(write_obj(tmp_path / "tin" / "scan.obj").read_bytes())
    files = {"scan.mtl": b"newmtl skin\nmap_Kd skin.png", "skin.png": encode_atlas()}
    for name, content in files.items():
        write_file(tmp_path / "tin" / name, content)
    expected = compute_digest(json.dumps([mesh_digest, ".obj", list(map(compute_digest, files.values()))]).encode())
    assert create_smoke_plan(seeds=tmp_path).task.meshes[0].digest == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.ply", b""), ("a.glb", b"glTF??"), ("a.gltf", b"[]"), ("a.obj", b"v 0 0 0\n"), ("a.stl", b"")],
)
def test_empty_or_corrupt_mesh_is_an_error_that_names_it(tmp_path, name, content):
    write_file(tmp_path / "tin" / name, content)
    with pytest.raises(BalgapError, match=name):
        compute_cutouts(tmp_path)


def test_each_mesh_in_flat_directory_is_a_class(tmp_path):
    for name in ("obj_000005", "obj_000001"):
        write_obj(tmp_path / "models" / f"{name}.obj", f"mtllib {name}.mtl\nusemtl skin")
        write_file(tmp_path / "models" / f"{name}.mtl", f"newmtl skin\nmap_Kd {name}.png")
        write_file(tmp_path / "models" / f"{name}.png", encode_atlas())
    task = create_smoke_plan(seeds=tmp_path / "models").task
    assert task.classes == ("obj_000001", "obj_000005")
    assert [(mesh.label, mesh.path.stem) for mesh in task.meshes] == list(enumerate(task.classes))
    assert not task.seeds
    assert not task.notes
