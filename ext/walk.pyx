"""Geodesic tracing on a triangle mesh. Unlike projection, it cannot cross a thin plate."""

from libc.math cimport fabs, sqrt

from vectors cimport Vector, dot, load_row, prefetch, subtract

cdef enum:
    MAX_CROSSINGS = 4096
    BATCH_SIZE = 128

# Lower bound on (height / base)² of a triangle, so that slivers cause no division by zero.
cdef double MIN_SQUARED_HEIGHT = 1e-14


cdef struct Walker:
    double* position  # position and velocity are barycentric
    double velocity[3]
    double remaining  # the fraction of the velocity that is not yet travelled
    int face, exit_corner, twin


cdef inline int get_next_corner(int corner) noexcept nogil:
    return (1 << corner) & 3  # maps 0, 1, 2 to 1, 2, 0


cdef inline double clamp_to_positive(double value) noexcept nogil:
    return 0.5 * (value + fabs(value))  # max(value, 0) would compile to a branch


cdef inline void set_velocity(
    Walker* walker, const double* vertices, const int* corners, Vector move
) noexcept nogil:
    cdef Vector origin = load_row(vertices, corners[0])
    cdef Vector edge = subtract(load_row(vertices, corners[1]), origin)
    cdef Vector apex = subtract(load_row(vertices, corners[2]), origin)
    cdef double ee = dot(edge, edge), ea = dot(edge, apex), aa = dot(apex, apex)
    cdef double me = dot(move, edge), ma = dot(move, apex)
    cdef double inverse = 1 / max(ee * aa - ea * ea, MIN_SQUARED_HEIGHT * ee * aa + 1e-300)
    walker.velocity[1] = (aa * me - ea * ma) * inverse
    walker.velocity[2] = (ee * ma - ea * me) * inverse
    walker.velocity[0] = -walker.velocity[1] - walker.velocity[2]


cdef inline bint advance_to_edge(Walker* walker) noexcept nogil:
    """Advance within the current face, and return whether an edge was hit before the move ended."""
    cdef double times[3]
    cdef double hit_time
    cdef int k
    for k in range(3):
        times[k] = (walker.position[k] + 1e-200) / (clamp_to_positive(-walker.velocity[k]) + 1e-250)
    hit_time = min(min(times[0], times[1]), min(times[2], 1.))
    walker.exit_corner = (
        (times[1] == hit_time) + 2 * ((times[2] == hit_time) & (times[1] != hit_time))
    )
    walker.remaining = 1 - hit_time
    for k in range(3):
        walker.position[k] = clamp_to_positive(walker.position[k] + hit_time * walker.velocity[k])
    return hit_time < 1


cdef inline bint cross_edge(
    Walker* walker, const double* vertices, const int* faces
) noexcept nogil:
    """Unfold the remaining move into the adjacent face, and return True.

    At a boundary edge, slide along the edge instead, and return False.
    """
    cdef double* position = walker.position
    cdef double* velocity = walker.velocity
    cdef int exit_corner = walker.exit_corner
    cdef int i = get_next_corner(exit_corner), j = get_next_corner(i)
    cdef const int* corners = faces + 3 * <Py_ssize_t>walker.face
    cdef int start_vertex = corners[i]
    cdef Vector origin = load_row(vertices, start_vertex)
    cdef Vector edge = subtract(load_row(vertices, corners[j]), origin)
    cdef Vector apex = subtract(load_row(vertices, corners[exit_corner]), origin)
    # Decompose the remaining move into components parallel and perpendicular to the edge.
    cdef double inverse = 1 / (dot(edge, edge) + 1e-300), apex_offset = dot(apex, edge) * inverse
    cdef double parallel = walker.remaining * (velocity[j] + velocity[exit_corner] * apex_offset)
    cdef double edge_fraction = position[j]
    if walker.twin < 0:
        position[j] = min(max(edge_fraction + parallel, 0), 1)
        position[i], position[exit_corner] = 1 - position[j], 0
        return False
    cdef double squared_height = max(
        dot(apex, apex) * inverse - apex_offset * apex_offset, MIN_SQUARED_HEIGHT
    )
    cdef double perpendicular = -walker.remaining * velocity[exit_corner]

    cdef int entry_corner = <unsigned>walker.twin % 3
    walker.face = <unsigned>walker.twin // 3
    corners = faces + 3 * <Py_ssize_t>walker.face
    apex = subtract(load_row(vertices, corners[entry_corner]), origin)
    apex_offset = dot(apex, edge) * inverse
    perpendicular *= sqrt(
        squared_height
        / max(dot(apex, apex) * inverse - apex_offset * apex_offset, MIN_SQUARED_HEIGHT)
    )
    j = get_next_corner(entry_corner)
    i = get_next_corner(j)
    cdef int swap_mask = (i ^ j) * (corners[i] != start_vertex)
    i, j = i ^ swap_mask, j ^ swap_mask
    position[entry_corner] = 0
    position[i], position[j] = clamp_to_positive(1 - edge_fraction), edge_fraction
    parallel -= perpendicular * apex_offset
    velocity[entry_corner] = perpendicular
    velocity[i], velocity[j] = -perpendicular - parallel, parallel
    return True


cdef api void walk(
    const double* vertices, const int* faces, const int* twins,
    Py_ssize_t count, const float* moves, int* face_indices, double* weights,
) noexcept nogil:
    """Move `count` points in place. `moves` is (3, count); `weights` is (count, 3), barycentric.

    The points of a batch advance in lockstep, one edge per iteration. Their memory latencies then
    overlap, and no branch depends on a point's path.
    """
    cdef Walker walkers[BATCH_SIZE]
    cdef Walker* active[BATCH_SIZE]
    cdef Walker* walker
    cdef Py_ssize_t batch, point
    cdef int n, walker_count, active_count, hit_count
    cdef double* position
    cdef double scale
    for batch in range((count + BATCH_SIZE - 1) // BATCH_SIZE):
        walker_count = min(BATCH_SIZE, count - batch * BATCH_SIZE)
        for n in range(walker_count):
            point = batch * BATCH_SIZE + n
            active[n] = walker = &walkers[n]
            walker.position, walker.face = weights + 3 * point, face_indices[point]
            prefetch(twins + 3 * <Py_ssize_t>walker.face)
            set_velocity(
                walker, vertices, faces + 3 * <Py_ssize_t>walker.face,
                Vector(moves[point], moves[count + point], moves[2 * count + point]),
            )
        active_count = walker_count
        for _ in range(MAX_CROSSINGS):
            hit_count = 0
            for n in range(active_count):
                active[hit_count] = walker = active[n]
                hit_count += advance_to_edge(walker)
            if not hit_count:
                break
            for n in range(hit_count):
                walker = active[n]
                walker.twin = twins[3 * <Py_ssize_t>walker.face + walker.exit_corner]
                prefetch(faces + walker.twin)
                prefetch(twins + walker.twin)
            for n in range(hit_count):
                prefetch(vertices + 3 * <Py_ssize_t>faces[max(active[n].twin, 0)])
            active_count = 0
            for n in range(hit_count):
                active[active_count] = walker = active[n]
                active_count += cross_edge(walker, vertices, faces)
        for n in range(walker_count):
            position = walkers[n].position
            face_indices[batch * BATCH_SIZE + n] = walkers[n].face
            scale = 1 / (position[0] + position[1] + position[2])
            position[0] *= scale
            position[1] *= scale
            position[2] *= scale
