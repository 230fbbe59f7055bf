"""Closest points on a triangle mesh, using a bounding volume hierarchy in Morton order."""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from vectors cimport Vector, add_scaled, dot, load_row, store_row, subtract

cdef enum:
    MAX_LEAF_FACES = 6
    MAX_DEPTH = 128  # the depth is at most the key length: 30 bits of code and 32 of face index


cdef inline uint64_t spread_bits(uint64_t bits) noexcept nogil:
    """Insert two zero bits after each of the low ten bits, for a Morton code."""
    bits = (bits | bits << 16) & 0x030000FF
    bits = (bits | bits << 8) & 0x0300F00F
    bits = (bits | bits << 4) & 0x030C30C3
    return (bits | bits << 2) & 0x09249249


cdef int build_subtree(
    const double* vertices, const int* faces, const uint64_t* keys, int first, int end,
    int node, double* boxes, int* links,
) noexcept nogil:
    """Build the subtree for keys[first:end] with its root at `node`. Return the next unused node.

    A leaf's links are its range of faces. An internal node's links are -1 and its right child; its
    left child is the next node.
    """
    cdef double* box = boxes + 6 * <Py_ssize_t>node
    cdef const double* right_box
    cdef Vector p, box_min, box_max
    cdef bint is_left
    cdef int k, axis, low = first, high = end - 1, middle, right, next_node
    if end - first <= MAX_LEAF_FACES:
        links[2 * node], links[2 * node + 1] = first, end
        box_min = box_max = load_row(vertices, faces[3 * <Py_ssize_t><int>keys[first]])
        for k in range(first, end):
            for axis in range(3):
                p = load_row(vertices, faces[3 * <Py_ssize_t><int>keys[k] + axis])
                box_min = Vector(min(box_min.x, p.x), min(box_min.y, p.y), min(box_min.z, p.z))
                box_max = Vector(max(box_max.x, p.x), max(box_max.y, p.y), max(box_max.z, p.z))
        store_row(box, 0, box_min)
        store_row(box, 1, box_max)
        return node + 1
    while high - low > 1:  # binary search for where the highest differing bit becomes 1
        middle = (low + high) // 2
        is_left = (keys[middle] ^ keys[first]) < (keys[middle] ^ keys[end - 1])
        low, high = middle if is_left else low, high if is_left else middle
    right = build_subtree(vertices, faces, keys, first, high, node + 1, boxes, links)
    next_node = build_subtree(vertices, faces, keys, high, end, right, boxes, links)
    links[2 * node], links[2 * node + 1] = -1, right
    right_box = boxes + 6 * <Py_ssize_t>right
    for axis in range(3):
        box[axis] = min(box[6 + axis], right_box[axis])
        box[3 + axis] = max(box[9 + axis], right_box[3 + axis])
    return next_node


def build_tree(const double[:, ::1] vertices, const int[:, ::1] faces):
    """Return the boxes (B, 6), their links (B, 2) and the faces in tree order (F,)."""
    cdef Py_ssize_t vertex, face, face_count = len(faces)
    cdef int axis, node_count
    cdef uint64_t code
    cdef double centroid, extent = 1e-300
    cdef double[3] low = [INFINITY, INFINITY, INFINITY]
    sorted_keys = np.empty(face_count, np.uint64)
    boxes, links = np.empty((2 * face_count, 6)), np.empty((2 * face_count, 2), np.int32)
    cdef uint64_t[::1] keys = sorted_keys
    cdef double[:, ::1] box_view = boxes
    cdef int[:, ::1] link_view = links
    with nogil:
        for vertex in range(vertices.shape[0]):
            for axis in range(3):
                low[axis] = min(low[axis], vertices[vertex, axis])
        for vertex in range(vertices.shape[0]):
            for axis in range(3):
                extent = max(extent, vertices[vertex, axis] - low[axis])
        for face in range(face_count):
            code = 0
            for axis in range(3):
                centroid = (
                    vertices[faces[face, 0], axis]
                    + vertices[faces[face, 1], axis]
                    + vertices[faces[face, 2], axis]
                ) / 3
                code |= (
                    spread_bits(<uint64_t>max(1023 / extent * (centroid - low[axis]), 0)) << axis
                )
            keys[face] = code << 32 | <uint64_t>face
    sorted_keys.sort()
    with nogil:
        node_count = build_subtree(
            &vertices[0, 0], &faces[0, 0], &keys[0], 0, face_count,
            0, &box_view[0, 0], &link_view[0, 0],
        )
    return boxes[:node_count].copy(), links[:node_count].copy(), sorted_keys.astype(np.int32)


cdef inline double measure_box_distance(const double* box, Vector p) noexcept nogil:
    """Return the squared distance from `p` to `box`."""
    cdef double x = p.x - min(max(p.x, box[0]), box[3])
    cdef double y = p.y - min(max(p.y, box[1]), box[4])
    cdef double z = p.z - min(max(p.z, box[2]), box[5])
    return x * x + y * y + z * z


cdef inline double clamp_to_unit(double value) noexcept nogil:
    return min(max(value, 0), 1)


cdef inline double measure_face_distance(
    const double* vertices, const int* corners, Vector p, Vector* weights
) noexcept nogil:
    """Return the squared distance from `p` to a triangle, which may be degenerate.

    `weights` receives the barycentric coordinates of the closest point.
    """
    cdef Vector origin = load_row(vertices, corners[0])
    cdef Vector edge_u = subtract(load_row(vertices, corners[1]), origin)
    cdef Vector edge_v = subtract(load_row(vertices, corners[2]), origin)
    cdef Vector offset = subtract(p, origin)
    cdef double a = dot(edge_u, edge_u), b = dot(edge_u, edge_v), c = dot(edge_v, edge_v)
    cdef double d = dot(edge_u, offset), e = dot(edge_v, offset)
    cdef double determinant = a * c - b * b, u = c * d - b * e, v = a * e - b * d
    cdef double t, min_cost, cost
    if u >= 0 and v >= 0 and u + v <= determinant and determinant > 1e-14 * a * c:
        u, v = u / determinant, v / determinant
    else:  # the closest point is on one of the three edges
        u, v = clamp_to_unit(d / (a + 1e-300)), 0
        min_cost = u * (a * u - 2 * d)
        t = clamp_to_unit(e / (c + 1e-300))
        cost = t * (c * t - 2 * e)
        if cost < min_cost:
            min_cost, u, v = cost, 0, t
        t = clamp_to_unit((a - b - d + e) / (max(a - 2 * b + c, 0) + 1e-300))
        cost = a - 2 * d + t * ((a - 2 * b + c) * t - 2 * (a - b - d + e))
        if cost < min_cost:
            u, v = 1 - t, t
    weights[0] = Vector(max(1 - u - v, 0), u, v)
    offset = add_scaled(add_scaled(offset, -u, edge_u), -v, edge_v)
    return dot(offset, offset)


cdef api void closest(
    const double* vertices, const int* faces, const double* boxes, const int* links,
    const int* order, Py_ssize_t query_count, const double* queries,
    int* face_indices, double* weights,
) noexcept nogil:
    """Find the face and barycentric weights of the closest surface point to each query."""
    cdef int stack[MAX_DEPTH]
    cdef double bounds[MAX_DEPTH]
    cdef int depth, node, left, right, k, best_face
    cdef double min_distance, distance, bound, right_bound
    cdef Vector p, face_weights, best_weights
    cdef Py_ssize_t query
    for query in range(query_count):
        p = load_row(queries, query)
        min_distance, best_face, best_weights = INFINITY, 0, Vector(1, 0, 0)
        stack[0], bounds[0], depth = 0, 0, 1
        while depth:
            depth -= 1
            node, bound = stack[depth], bounds[depth]
            while bound < min_distance and links[2 * node] < 0:
                left, right = node + 1, links[2 * node + 1]
                bound = measure_box_distance(boxes + 6 * <Py_ssize_t>left, p)
                right_bound = measure_box_distance(boxes + 6 * <Py_ssize_t>right, p)
                node = left if bound <= right_bound else right
                stack[depth], bounds[depth] = left + right - node, max(bound, right_bound)
                depth += bounds[depth] < min_distance
                bound = min(bound, right_bound)
            if not bound < min_distance:
                continue
            for k in range(links[2 * node], links[2 * node + 1]):
                distance = measure_face_distance(
                    vertices, faces + 3 * <Py_ssize_t>order[k], p, &face_weights
                )
                if distance < min_distance:
                    min_distance, best_face, best_weights = distance, order[k], face_weights
        face_indices[query] = best_face
        store_row(weights, query, best_weights)


def query_tree(
    const double[:, ::1] vertices, const int[:, ::1] faces, const double[:, ::1] boxes,
    const int[:, ::1] links, const int[::1] order, const double[:, ::1] queries,
):
    """Return the nearest face (Q,) and the barycentric weights (Q, 3) on it."""
    face_indices, weights = np.empty(len(queries), np.int32), np.empty((len(queries), 3))
    cdef int[::1] face_view = face_indices
    cdef double[:, ::1] weight_view = weights
    with nogil:
        closest(
            &vertices[0, 0], &faces[0, 0], &boxes[0, 0], &links[0, 0], &order[0],
            queries.shape[0], &queries[0, 0], &face_view[0], &weight_view[0, 0],
        )
    return face_indices, weights
