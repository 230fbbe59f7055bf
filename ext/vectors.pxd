# 3-vectors, passed by value, so that they stay in registers.

from libc.math cimport sqrt

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void*) noexcept nogil


cdef struct Vector:
    double x, y, z


cdef inline Vector load_row(const double* rows, Py_ssize_t index) noexcept nogil:
    return Vector(rows[3 * index], rows[3 * index + 1], rows[3 * index + 2])


cdef inline void store_row(double* rows, Py_ssize_t index, Vector a) noexcept nogil:
    rows[3 * index], rows[3 * index + 1], rows[3 * index + 2] = a.x, a.y, a.z


cdef inline Vector subtract(Vector a, Vector b) noexcept nogil:
    return Vector(a.x - b.x, a.y - b.y, a.z - b.z)


cdef inline Vector add_scaled(Vector a, double scale, Vector b) noexcept nogil:
    return Vector(a.x + scale * b.x, a.y + scale * b.y, a.z + scale * b.z)


cdef inline double dot(Vector a, Vector b) noexcept nogil:
    return a.x * b.x + a.y * b.y + a.z * b.z


cdef inline Vector cross(Vector a, Vector b) noexcept nogil:
    return Vector(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x)


cdef inline Vector compute_face_cross(const double* vertices, const int* corners) noexcept nogil:
    """Return the cross product of two edges: the normal, with a length of twice the area."""
    cdef Vector a = load_row(vertices, corners[0])
    return cross(
        subtract(load_row(vertices, corners[1]), a), subtract(load_row(vertices, corners[2]), a)
    )


cdef inline Vector normalise(Vector a) noexcept nogil:
    """Scale `a` to unit length. A zero vector stays zero."""
    return add_scaled(Vector(0, 0, 0), 1 / (sqrt(dot(a, a)) + 1e-300), a)
