"""Decimation of shapes, for figures and for metrics that are computed on every subject."""

import numpy as np

from shapekin.geometry.surface import Surface


def simplify_surface(surface: Surface, max_vertex_count: int) -> Surface:
    """Reduce `surface` to about `max_vertex_count` vertices. Contours are not reduced."""
    if len(surface.vertices) <= max_vertex_count or surface.kind == "contour":
        return Surface(surface.vertices, surface.faces, surface.lines)
    if surface.kind == "cloud":
        indices = np.random.default_rng(0).choice(
            len(surface.vertices), max_vertex_count, replace=False
        )
        return Surface(surface.vertices[np.sort(indices)])

    from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
    from vtkmodules.vtkCommonCore import vtkPoints
    from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData
    from vtkmodules.vtkFiltersCore import vtkQuadricDecimation

    # Normalise the coordinates, because VTK's tolerances are absolute.
    centre, scale = surface.vertices.mean(axis=0), np.ptp(surface.vertices, axis=0).max() / 100
    mesh, points, cells = vtkPolyData(), vtkPoints(), vtkCellArray()
    points.SetData(numpy_to_vtk((surface.vertices - centre) / scale, deep=True))
    cells.SetData(3, numpy_to_vtk(surface.faces.astype(np.int64).ravel(), deep=True))
    mesh.SetPoints(points)
    mesh.SetPolys(cells)
    decimation = vtkQuadricDecimation()
    decimation.SetInputData(mesh)
    decimation.SetTargetReduction(1 - max_vertex_count / len(surface.vertices))
    decimation.Update()
    result = decimation.GetOutput()
    decimated = Surface(vtk_to_numpy(result.GetPoints().GetData()) * scale + centre)
    return decimated.with_faces(
        vtk_to_numpy(result.GetPolys().GetConnectivityArray()).reshape(-1, 3)
    )
