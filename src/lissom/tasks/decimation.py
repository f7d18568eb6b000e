"""Mesh decimation for rendering. A software rasterizer's time is proportional to the triangles."""

import mujoco
import numpy as np


def decimate_meshes(model: mujoco.MjModel, cell_size: float) -> None:
    """Simplify the meshes of `model` in place, by vertex clustering.

    The vertices in each cubic cell of `cell_size` metres are merged, and the triangles that
    become degenerate are dropped. Normals and texture coordinates are unchanged.
    """
    for index in range(model.nmesh):
        vertices = model.mesh_vert[model.mesh_vertadr[index] :][: model.mesh_vertnum[index]]
        first_face = model.mesh_faceadr[index]
        faces = slice(first_face, first_face + model.mesh_facenum[index])
        cells = ((vertices - vertices.min(0)) / cell_size).astype(np.int64)
        cell_indices = np.ravel_multi_index(tuple(cells.T), cells.max(0) + 1)
        _, representatives, clusters = np.unique(
            cell_indices, return_index=True, return_inverse=True
        )
        corners = representatives[clusters][model.mesh_face[faces]]
        kept = (corners != np.roll(corners, 1, axis=1)).all(1)
        model.mesh_face[faces] = corners
        for array in (model.mesh_face, model.mesh_facenormal, model.mesh_facetexcoord):
            array[faces][: kept.sum()] = array[faces][kept]
        model.mesh_facenum[index] = kept.sum()
