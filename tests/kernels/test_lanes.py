"""Compare SIMD operations with NumPy, for row lengths below, at and above the SIMD width."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numba.core.errors import TypingError

from shapekin.api import kernel, lanes

COUNTS = [1, 15, 16, 17, 50]


@kernel
def compute_arithmetic(first, second, scale, out, rows):
    total, mask_bits = 0.0, 0
    for i in range(0, len(scale), lanes.LANES):
        a, b, s = lanes.load(first, i), lanes.load(second, 1, i), lanes.load(scale, i)
        lanes.store(max(min(2 * a - s * b, b), -0.5) / 3 + lanes.vectors(1, s, 3), out, i)
        lanes.store(lanes.only_where(s > 0.5, lanes.root(lanes.dot(a, a))), rows, 0, i)
        total += lanes.total(s * lanes.filled(2))
        mask_bits |= lanes.bits(0 - s < -0.5) << i
    return total, mask_bits


@kernel
def gather_and_sum(records, table, weights, out, sums):
    for i in range(0, table.shape[1], lanes.LANES):
        xyz, w = lanes.gather(records, table, 1, i)
        lanes.store(xyz, out, i)
        lanes.store(w, out, 3, i)
        weight = lanes.load(weights, i)
        lanes.add_totals(weight * xyz, weight * w, sums, 1)


@pytest.mark.parametrize("count", COUNTS)
def test_arithmetic_matches_numpy(count):
    random = np.random.default_rng(count)
    a, stacked, s = (
        random.random((3, count), np.float32),
        random.random((2, 3, count), np.float32),
        random.random(count, np.float32),
    )
    out, rows = np.full((4, count), 9, np.float32), np.full((2, count), 9, np.float32)
    total, mask_bits = compute_arithmetic(a, stacked, s, out, rows)
    offsets = np.broadcast_arrays(1, s, 3)
    assert np.allclose(
        out[:3], np.minimum(2 * a - s * stacked[1], stacked[1]).clip(-0.5) / 3 + offsets
    )
    assert np.allclose(rows[0], np.where(s > 0.5, np.linalg.norm(a, axis=0), 0))
    assert (out[3] == 9).all()
    assert (rows[1] == 9).all()
    assert total == pytest.approx(2 * s.sum())
    assert mask_bits == sum(1 << int(i) for i in np.flatnonzero(s > 0.5))


@pytest.mark.parametrize("count", COUNTS)
def test_gather_and_add_totals_match_numpy(count):
    random = np.random.default_rng(count)
    records, table = (
        random.random((30, 4), np.float32),
        random.integers(30, size=(2, count), dtype="u4"),
    )
    weights, out, sums = (
        random.random(count, np.float32),
        np.empty((4, count), np.float32),
        np.ones((3, 4), np.float32),
    )
    gather_and_sum(records, table, weights, out, sums)
    assert np.array_equal(out.T, records[table[1]])
    assert np.allclose(sums, 1 + np.outer([0, 1, 0], weights @ out.T))


@pytest.mark.parametrize(
    "array", [np.zeros(40), np.zeros(40, np.float32)[::2], np.zeros((3, 3, 3), np.float32)]
)
def test_load_rejects_wrong_dtype_layout_or_ndim(array):
    with pytest.raises(TypingError):
        kernel(lambda values: lanes.total(lanes.load(values, 0)))(array)


def test_overloads_do_not_affect_scalars_or_arrays():
    compute_builtins = kernel(
        lambda values: (min(values), max(1, 5, 2), min(2, 0.5), (values + 1 > 2).sum())
    )
    assert compute_builtins(np.array([3.0, 1, 2])) == (1, 5, 0.5, 2)


def test_generic_cpu_without_avx512_gives_same_results(tmp_path):
    overrides = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "match_numpy or matches_numpy"]
    process = subprocess.run(
        command, env=os.environ | overrides, capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stdout
