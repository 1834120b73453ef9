"""Path tracing with Mitsuba: the only module that imports it."""

from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from forno.render.camera import View
from forno.render.lighting import Light
from forno.render.mesh import Material, Part

SAMPLES_PER_PIXEL = 4
MAX_DEPTH = 3

_BSDFS: WeakKeyDictionary[Material, Any] = WeakKeyDictionary()


@cache
def _load_mitsuba() -> Any:
    import drjit
    import mitsuba

    mitsuba.set_variant("scalar_rgb")
    mitsuba.set_log_level(mitsuba.LogLevel.Error)
    drjit.set_thread_count(1)  # small images parallelize better over processes than over threads
    return mitsuba


def trace_scene(parts: list[Part], light: Light, view: View, size: int, seed: int) -> np.ndarray:
    """Return linear radiance, size × size × 3."""
    mi = _load_mitsuba()
    pose = mi.ScalarTransform4f
    scene = {
        "type": "scene",
        "integrator": {"type": "path", "max_depth": MAX_DEPTH, "block_size": 32},
        "camera": {
            "type": "perspective",
            "fov": view.field_of_view,
            "to_world": pose().look_at(view.eye, (0, 0, 0), view.up),
            # The principal point moves, not the camera, so crops compose exactly with the labels.
            "principal_point_offset_x": -view.dx,
            "principal_point_offset_y": -view.dy,
            "film": {"type": "hdrfilm", "width": size, "height": size, "rfilter": {"type": "tent"}},
            "sampler": {"type": "ldsampler", "sample_count": SAMPLES_PER_PIXEL},
        },
        "room": {
            "type": "envmap",
            "bitmap": mi.Bitmap(np.ascontiguousarray(light.environment, np.float32)),
            "to_world": pose().rotate((1, 0, 0), 90),
            # BSDF sampling suits a nearly uniform map, so the shadow rays go to the lamp.
            "sampling_weight": 1e-6,
        },
        "lamp": {
            "type": "directional",
            "direction": (-light.direction).tolist(),
            "irradiance": {"type": "rgb", "value": light.irradiance.tolist()},
        },
        **{f"part{i}": _build_mesh(part) for i, part in enumerate(parts)},
    }
    return np.nan_to_num(np.array(mi.render(mi.load_dict(scene, parallel=False), seed=seed)))


def _build_mesh(part: Part) -> Any:
    mi = _load_mitsuba()
    if part.material not in _BSDFS:
        _BSDFS[part.material] = _build_bsdf(part.material)
    mesh = mi.Mesh(
        "part",
        faces=np.ascontiguousarray(part.faces, np.uint32),
        positions=np.ascontiguousarray(part.vertices, np.float32),
        texcoords=np.ascontiguousarray(part.uv, np.float32),
        face_normals=not part.smooth,
    )
    mesh.set_bsdf(_BSDFS[part.material])
    return mesh


def _build_bsdf(material: Material) -> Any:
    mi = _load_mitsuba()
    color: dict[str, Any]
    if material.color.ndim == 1:
        color = {"type": "rgb", "value": material.color.tolist()}
    else:
        texels = np.ascontiguousarray(material.color, np.float32)
        color = {"type": "bitmap", "bitmap": mi.Bitmap(texels), "raw": True}
    surface: dict[str, Any] = {"type": "diffuse", "reflectance": color}
    if material.roughness < 1:
        surface = {"type": "principled", "base_color": color, "specular": 0.25}
        # Highlights come from the lamp's shadow rays.
        surface |= {"roughness": float(material.roughness), "main_specular_sampling_rate": 0.15}
    return mi.load_dict({"type": "twosided", "surface": surface}, parallel=False)
