"""Users' 3D models and the Pizza3D directory."""

import json

import numpy as np
import pytest
from PIL import Image, ImageDraw

from forno.errors import FornoError
from forno.render import render
from forno.render.alignment import align_model
from forno.render.camera import View
from forno.render.lighting import Light
from forno.render.model_file import read_model
from forno.render.tracer import trace_scene

trimesh = pytest.importorskip("trimesh")
pytest.importorskip("mitsuba")

SQUARE = """mtllib skin.mtl
usemtl skin
v -1 -1 0\nv 1 -1 0\nv 1 1 0\nv -1 1 0
vt 0 0\nvt 1 0\nvt 1 1\nvt 0 1
f 1/1 2/2 3/3\nf 1/1 3/3 4/4
"""


def write_textured_obj(directory, texture="skin.png"):
    """Write a square that is red towards +Y and blue towards −Y."""
    directory.mkdir(exist_ok=True)
    skin = Image.new("RGB", (8, 8), "blue")
    skin.paste("red", (0, 0, 8, 4))
    skin.save(directory / "skin.png")
    (directory / "skin.mtl").write_text(f"newmtl skin\nmap_Kd {texture}\n")
    (directory / "square.obj").write_text(SQUARE)
    return directory / "square.obj"


def write_green_disc(path):
    disc = trimesh.creation.cylinder(radius=3, height=0.05, sections=48)
    disc.visual.vertex_colors = (0, 255, 0, 255)
    scene = trimesh.Scene()
    pose = trimesh.transformations.rotation_matrix(1.0, (1, 2, 0), (5, 0, 7))
    scene.add_geometry(disc, transform=pose)
    scene.export(path)
    return path


@pytest.mark.parametrize("kind", ["obj", "glb"])
def test_a_texture_lies_the_right_way_up(tmp_path, kind):
    path = write_textured_obj(tmp_path)
    if kind == "glb":
        trimesh.load(path).export(path := tmp_path / "square.glb")
    room = Light(np.ones((4, 8, 3)), np.zeros(3), np.array([0.0, 0, 1]))
    parts = list(read_model(path, 64)[0].values())
    image = trace_scene(parts, room, View(0, 2, 0, 0, 4), 16, seed=0)
    assert (image[4].mean(0).argmax(), image[12].mean(0).argmax()) == (0, 2)


def test_node_transforms_assemble_the_slices(tmp_path):
    corners = [(0, 0, 0), *[(np.cos(t), 0, np.sin(t)) for t in np.linspace(0, np.pi / 4, 9)]]
    one = trimesh.Trimesh(corners, [(0, i + 1, i) for i in range(1, 9)])
    scene = trimesh.Scene()
    for i in range(8):
        angles = trimesh.transformations.rotation_matrix(i * np.pi / 4, (0, 1, 0))
        scene.add_geometry(one, transform=angles @ np.diag([5.0, 5, 5, 1]))
    scene.export(tmp_path / "slices.glb")
    parts, _ = align_model(read_model(tmp_path / "slices.glb", 2)[0])
    points = np.concatenate([part.vertices for part in parts])
    assert points.min(0) == pytest.approx([-1, -1, 0], abs=0.01)
    assert points.max(0) == pytest.approx([1, 1, 0], abs=0.01)


@pytest.mark.slow
def test_a_directory_of_models_gets_view_labels_only(tmp_path):
    square = write_textured_obj(tmp_path / "models")
    disc = write_green_disc(tmp_path / "models/disc.glb")
    options = {"count": 6, "size": 32, "models": [tmp_path / "models", disc], "workers": 1}
    dataset = render(tmp_path / "out", **options)
    assert [a.name for a in dataset.attributes] == ["angle", "scale", "dx", "dy"]
    assert dataset.held_out.tolist() == [False, True] * 3
    for image, (_, _, dx, dy) in zip(dataset.pixels()[::2], dataset.labels[::2], strict=True):
        assert image[int((dy + 0.5) * 32), int((dx + 0.5) * 32)].argmax() == 1
    Image.new("RGB", (8, 8)).save(square.with_name("skin.png"))
    with pytest.raises(FornoError, match="other settings: models"):
        render(tmp_path / "out", **options)


@pytest.mark.parametrize("name", ["../skin.png", "{}/skin.png", "link.png", "file://{}/skin.png"])
def test_a_texture_outside_the_directory_is_rejected(tmp_path, name):
    write_textured_obj(tmp_path)
    path = write_textured_obj(tmp_path / "model", name.format(tmp_path))
    (tmp_path / "model/link.png").symlink_to(tmp_path / "skin.png")
    with pytest.raises(FornoError, match="outside its directory"):
        render(tmp_path / "out", models=path)
    assert not (tmp_path / "out").exists()


def test_a_gltf_buffer_outside_the_directory_is_rejected(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "data.bin").write_bytes(bytes(4))
    gltf = {"asset": {"version": "2.0"}, "buffers": [{"uri": "%2e%2e/data.bin", "byteLength": 4}]}
    (tmp_path / "model/scene.gltf").write_text(json.dumps(gltf))
    with pytest.raises(FornoError, match="outside its directory"):
        render(tmp_path / "out", models=[tmp_path / "model"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.glb", "not a model", "cannot be used"),
        ("a.obj", "v 0 0 0", "no triangles"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 2 0 0\nf 1 2 3", "no surface"),
        ("a.obj", SQUARE, r"skin\.mtl.*missing"),
        ("a.stl", "", "no glTF, GLB or OBJ"),
    ],
)
def test_a_invalid_model_is_rejected_by_name(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(FornoError, match=f"{name}.*{message}"):
        render(tmp_path / "out", models=[tmp_path / name])


@pytest.fixture
def pizza3d(tmp_path):
    directory = tmp_path / "Pizza3D"
    (directory / "images").mkdir(parents=True)
    (directory / "categories10.txt").write_text("Pepperoni\nFresh basil\n")
    (directory / "labels10.txt").write_text("1 0\n0 1\n")
    for model, angle in ((1, 0), (2, 60)):
        image, half = Image.new("RGB", (200, 200)), 80 * np.cos(np.radians(angle))
        ImageDraw.Draw(image).ellipse((20, 100 - half, 179, 99 + half), "#00ff00")
        ImageDraw.Draw(image).ellipse((90, 90, 109, 109), "black")  # an olive
        image.save(directory / f"images/{model}_{angle}_0.jpg", quality=95)
    return directory


def test_pizza3d_images_move_with_their_labels(pizza3d, tmp_path):
    dataset = render(tmp_path / "out", count=8, size=64, models=[pizza3d], workers=1)
    assert [a.name for a in dataset.attributes[:3]] == ["pepperoni", "fresh_basil", "angle"]
    assert {tuple(row[:3]) for row in dataset.labels} == {(1, 0, 0), (0, 1, 60)}
    assert (dataset.held_out == (dataset.labels[:, 2] == 60)).all()
    y, x = (np.indices((64, 64)) + 0.5) / 64 - 0.5
    for image, (*_, angle, scale, dx, dy) in zip(dataset.pixels(), dataset.labels, strict=True):
        across = np.hypot(x - dx, (y - dy) / np.cos(np.radians(angle))) / (scale / 4)
        green = image[..., 1].astype(int) - image[..., ::2].max(-1) > 170
        assert green[(across > 0.35) & (across < 0.93)].all()
        assert not green[across > 1.07].any()
        assert image[across < 0.06].max(initial=0) < 60


def test_a_corrupt_pizza3d_is_rejected(pizza3d, tmp_path):
    (pizza3d / "images/1_0_0.jpg").write_text("not a image")
    with pytest.raises(FornoError, match=r"1_0_0\.jpg cannot be read"):
        render(tmp_path / "out", count=2, models=[pizza3d], workers=1)
    (pizza3d / "labels10.txt").write_text("1 0\n")
    with pytest.raises(FornoError, match=r"2_60_0\.jpg"):
        render(tmp_path / "other", models=[pizza3d])
