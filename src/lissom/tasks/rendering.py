"""Draw a scene's cameras with no display, as fast as a CPU can."""

import atexit
import copy
import math
import os
import sys
import threading
from functools import cache, lru_cache
from importlib import import_module, util
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from lissom.errors import TaskError, one_line
from lissom.tasks.decimation import decimate_meshes
from lissom.tasks.variations import SceneVariation

Size = tuple[int, int]
"""Height and width, in pixels."""

_COSTLY = ("SHADOW", "REFLECTION", "SKYBOX", "HAZE")
_HIDDEN = 5  # A group of geoms that is not drawn.


class Renderer:
    """Renders one model's frames at one size. It serves one thread.

    Args:
        size: Height and width of a frame, in pixels.
        mesh_resolution: If positive, meshes are decimated to cells of this many metres.
        asset_model: A model whose meshes and textures are drawn in place of those of `model`.
            Its renderers share one upload of them, which outlives `close`.
        full_quality: Keep the model's meshes, shadows, reflections, skybox and multisampling.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        size: Size,
        mesh_resolution: float = 0.0,
        asset_model: mujoco.MjModel | None = None,
        full_quality: bool = False,
    ) -> None:
        height, width = self._size = size
        self._model, self._owns_context, self._full_quality = model, not asset_model, full_quality
        self._gl = _gl_context(threading.get_ident())
        self._gl.make_current()
        if asset_model:
            self._context = _get_shared_context(
                threading.get_ident(), asset_model, size, mesh_resolution, full_quality
            )
        else:
            self._context = _create_context(model, size, mesh_resolution, full_quality)
        self._option = mujoco.MjvOption()
        self.set_variation(None)
        self._camera = mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self._rectangle = mujoco.MjrRect(0, 0, width, height)

    def set_variation(self, variation: SceneVariation | None) -> None:
        model, self._variation = self._model, variation
        added_count = len(variation.geoms) if variation else 0
        self._scene = mujoco.MjvScene(model, model.ngeom + model.nsite + added_count)
        for effect in () if self._full_quality else _COSTLY:
            self._scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{effect}")] = False

    def draw(
        self, data: mujoco.MjData, camera: str, depth: bool = False
    ) -> tuple[NDArray[np.uint8], NDArray[np.float32] | None]:
        """An RGB frame and, if asked, metres along the camera's axis."""
        colours = np.empty((*self._size, 3), np.uint8)
        self._render(data, camera, shaded=True)
        mujoco.mjr_readPixels(colours, None, self._rectangle, self._context)
        return colours[::-1].copy(), self._read_depth() if depth else None

    def depth(self, data: mujoco.MjData, camera: str) -> NDArray[np.float32]:
        """The depth alone, which needs no light or texture."""
        self._render(data, camera, shaded=False)
        return self._read_depth()

    def close(self) -> None:
        if self._owns_context:
            self._gl.make_current()
            self._context.free()

    def _render(self, data: mujoco.MjData, camera: str, shaded: bool) -> None:
        model, everything = self._model, mujoco.mjtCatBit.mjCAT_ALL
        self._camera.fixedcamid = number = model.camera(camera).id
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SEGMENT] = not shaded
        self._gl.make_current()
        mujoco.mjr_restoreBuffer(self._context)  # Another scene's may be bound.
        groups, camera_positions = model.geom_group.copy(), data.cam_xpos.copy()
        if self._variation:
            data.cam_xpos += self._variation.camera_offsets
        # Mesa transforms every vertex that it is given, in view or not.
        if not self._full_quality:  # A mesh outside the view can cast a shadow into it.
            model.geom_group[self._out_of_view(data, number)] = _HIDDEN
        mujoco.mjv_updateScene(
            model, data, self._option, None, self._camera, everything, self._scene
        )
        model.geom_group[:], data.cam_xpos[:] = groups, camera_positions
        if self._variation:
            self._variation.apply_to_scene(self._scene)
        mujoco.mjr_render(self._rectangle, self._scene, self._context)

    def _out_of_view(self, data: mujoco.MjData, camera: int) -> NDArray[np.bool_]:
        """The meshes whose bounding spheres lie beyond an edge of the frame."""
        model, (height, width) = self._model, self._size
        slope = math.tan(math.radians(model.cam_fovy[camera]) / 2)
        half_angles = np.arctan([slope * width / height, slope])
        centers = (data.geom_xpos - data.cam_xpos[camera]) @ data.cam_xmat[camera].reshape(3, 3)
        distances = abs(centers[:, :2]) * np.cos(half_angles) + centers[:, 2:] * np.sin(half_angles)
        return (distances.max(1) > model.geom_rbound) & (
            model.geom_type == mujoco.mjtGeom.mjGEOM_MESH
        )

    def _read_depth(self) -> NDArray[np.float32]:
        model, buffer = self._model, np.empty(self._size, np.float32)
        mujoco.mjr_readPixels(None, buffer, self._rectangle, self._context)
        near, far = model.vis.map.znear * model.stat.extent, model.vis.map.zfar * model.stat.extent
        return near / (1 - buffer[::-1] * (1 - near / far))


class Renderers:
    """The renderers of one model. Each is created on first use; see `Renderer`."""

    def __init__(
        self,
        model: mujoco.MjModel,
        mesh_resolution: float = 0.0,
        asset_model: mujoco.MjModel | None = None,
    ) -> None:
        self._model, self._asset_model = model, asset_model
        self._mesh_resolution = mesh_resolution
        self._renderers: dict[tuple[Size, bool], Renderer] = {}
        self._variation: SceneVariation | None = None

    def set_variation(self, variation: SceneVariation) -> None:
        self._variation = variation
        for renderer in self._renderers.values():
            renderer.set_variation(variation)

    def get_renderer(self, size: Size, full_quality: bool = False) -> Renderer:
        if (size, full_quality) not in self._renderers:
            self._renderers[size, full_quality] = Renderer(
                self._model, size, self._mesh_resolution, self._asset_model, full_quality
            )
            if self._variation:
                self._renderers[size, full_quality].set_variation(self._variation)
        return self._renderers[size, full_quality]

    def close(self) -> None:
        while self._renderers:
            self._renderers.popitem()[1].close()


def _create_context(
    model: mujoco.MjModel, size: Size, mesh_resolution: float, full_quality: bool
) -> mujoco.MjrContext:
    """Upload the assets of `model` to the current OpenGL context, with a framebuffer of `size`."""
    model = copy.copy(model)
    model.vis.global_.offheight, model.vis.global_.offwidth = size
    if not full_quality:
        quality = model.vis.quality
        quality.shadowsize, quality.offsamples = 0, 0
        quality.numslices, quality.numstacks, quality.numquads = 12, 4, 1
        if mesh_resolution:
            decimate_meshes(model, mesh_resolution)
    context = mujoco.MjrContext(model, 50)
    mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
    context.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZERONEAR
    return context


@lru_cache(4)
def _get_shared_context(
    thread: int, model: mujoco.MjModel, size: Size, mesh_resolution: float, full_quality: bool
) -> mujoco.MjrContext:
    """`thread` is part of the cache key, since each thread has its own OpenGL context."""
    return _create_context(model, size, mesh_resolution, full_quality)


@cache
def _gl_context(thread: int) -> Any:
    """One for all scenes: a new one compiles its shaders again."""
    # On frames this small, Mesa's threads cost more than they save.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    # Training imports Triton, which crashes if Mesa has loaded another LLVM before it.
    if util.find_spec("triton"):
        import_module("triton")
    try:
        if sys.platform == "linux" and not os.environ.get("MUJOCO_GL"):
            from mujoco.egl import GLContext  # MuJoCo's default needs a display.
        else:
            GLContext = mujoco.GLContext
        context = GLContext.__new__(GLContext)
        context._context = None  # MuJoCo 3.3 frees this even if it could not be made.
        context.__init__(1, 1)
    except Exception as error:  # Each binding fails in its own way.
        raise TaskError(
            f"MuJoCo cannot render here ({one_line(error):.200}). Leave MUJOCO_GL "
            "unset and, on Debian or Ubuntu: sudo apt install libegl1 libopengl0 libgl1-mesa-dri"
        ) from None
    atexit.register(context.free)  # While its library is still loaded.
    atexit.register(_get_shared_context.cache_clear)
    return context
