"""Sums and whole methods on any number of simulated ranks, down to one subject per rank."""

import math
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from shapekin.geometry.synthetic import bones
from shapekin.geometry.transforms import fit_transform
from shapekin.kernels.pairwise_sums import multiply_pairwise, sum_products, sum_rows
from shapekin.methods.dense import references
from shapekin.methods.dense.method import Dense
from shapekin.methods.em.method import EM
from shapekin.methods.particles.method import Particles
from shapekin.parallel.communicator import Communicator
from shapekin.parallel.team import Team
from shapekin.parallel.threads import Threads, open_thread_pool
from shapekin.plugins.protocol import Problem
from shapekin.testing.trial import prepare_shapes


class ThreadCommunicator(Communicator):
    def __init__(self, rank, buffers, barrier):
        self.rank, self.size, self.buffers, self.barrier = rank, len(buffers), buffers, barrier
        self.sent_bytes = 0

    def alltoall(self, outgoing):
        self.buffers[self.rank] = list(map(pickle.dumps, outgoing))
        self.sent_bytes += sum(map(len, self.buffers[self.rank]))
        self.barrier.wait(300)
        received = [pickle.loads(sent[self.rank]) for sent in self.buffers]
        self.barrier.wait(300)
        return received


def run_on_ranks(work, subject_count, rank_count, thread_count=1):
    """Return work(team) of each simulated rank."""
    buffers, barrier = [None] * rank_count, threading.Barrier(rank_count)

    def run_rank(rank):
        with ThreadPoolExecutor(thread_count) as executor:
            threads = Threads(thread_count)
            threads.map = lambda function, items: list(executor.map(function, items[::-1]))[::-1]
            try:
                return work(
                    Team(subject_count, threads, ThreadCommunicator(rank, buffers, barrier))
                )
            except Exception:
                barrier.abort()
                raise

    with ThreadPoolExecutor(rank_count) as executor:
        return list(executor.map(run_rank, range(rank_count)))


def add_pairwise(terms):
    """The reference: add neighbours level by level."""
    while len(terms) > 1:
        terms = [
            sum(terms[index + 1 : index + 2], terms[index]) for index in range(0, len(terms), 2)
        ]
    return np.asarray(terms[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(), (5, 3), (3001, 2)])
@pytest.mark.parametrize(
    ("subject_count", "rank_count", "thread_count"),
    [(1, 1, 1), (16, 1, 3), (77, 1, 5), (50, 2, 2), (50, 3, 1), (64, 5, 1), (13, 13, 2)],
)
def test_sums_are_bit_identical_for_any_partition(
    subject_count, rank_count, thread_count, shape, dtype
):
    rng = np.random.default_rng(subject_count)
    values = rng.standard_normal((subject_count, *shape)).astype(dtype)
    weights = rng.standard_normal((subject_count, 3)).astype(dtype)

    def compute_sums(team):
        local_values, local_weights = values[team.mine], weights[team.mine]
        assert team.gather(list(team.mine)) == list(range(subject_count))
        assert team.broadcast(subject_count // 2, team.mine.__getitem__) == subject_count // 2
        return [
            team.sum(lambda rows: local_values[rows].sum(axis=0)),
            sum_rows(team, local_values),
            team.sum(lambda rows: np.tensordot(local_weights[rows].T, local_values[rows], 1)),
            sum_products(team, local_weights, local_values),
        ]

    total, products = (
        add_pairwise(values),
        add_pairwise(list(map(np.multiply.outer, weights, values, strict=True))),
    )
    np.testing.assert_allclose(products, np.tensordot(weights.T, values, 1), atol=1e-4)
    for results in run_on_ranks(compute_sums, subject_count, rank_count, thread_count):
        for result, expected in zip(results, [total, total, products, products], strict=True):
            assert (result.shape, result.tobytes()) == (expected.shape, expected.tobytes())


@pytest.mark.parametrize("inner_size", [0, 1, 8, 43])
def test_product_rows_do_not_depend_on_each_other(inner_size):
    rng = np.random.default_rng(0)
    left, right = rng.standard_normal((7, inner_size)), rng.standard_normal((inner_size, 300))
    product = multiply_pairwise(left, right)
    np.testing.assert_allclose(product, left @ right, atol=1e-12)
    assert np.array_equal(product, [multiply_pairwise(row[None], right)[0] for row in left])


@pytest.mark.parametrize("subject_count", [1, 17])
def test_sum_neither_modifies_nor_returns_its_terms(subject_count):
    terms = np.ones((subject_count, 2))
    total = Team(subject_count, Threads(1)).sum(lambda rows: terms[rows.start])
    assert total.tolist() == [subject_count] * 2
    assert (terms == 1).all() and not np.shares_memory(total, terms)


def test_traffic_and_live_terms_are_logarithmic_in_subject_count():
    subject_count, term_size = 1500, 20_000

    def measure_sum(team):
        live_terms, live_counts = weakref.WeakValueDictionary(), []

        def make_term(rows):
            live_counts.append(len(live_terms))
            live_terms[rows.start] = term = np.ones(term_size, np.float32)
            return term

        assert (team.sum(make_term) == subject_count).all()
        return max(live_counts), team.ranks.sent_bytes / (4 * term_size)

    assert np.max(run_on_ranks(measure_sum, subject_count, 3)) < 2 * math.log2(subject_count)


def test_sums_have_a_task_for_each_of_64_threads():
    task_counts, threads = [], Threads(64)

    def count_tasks(work, items):
        task_counts.append(len(items))
        return list(map(work, items))

    threads.map = count_tasks
    Team(100, threads).sum(lambda _: 1.0)
    Team(100, threads).map_slices(lambda _: None)
    sum_products(Team(40, threads), np.ones((40, 32)), np.ones((40, 16384)))
    assert task_counts == [100, 64, 64]


@pytest.mark.parametrize(
    ("method_type", "align", "options"),
    [
        (Dense, "rigid", {}),
        (Particles, "similarity", {"regress": "age"}),
        (EM, "similarity", {}),
        (EM, "affine", {"smooth": False}),
    ],
    ids=["dense", "particles", "em", "em-unsmoothed"],
)
def test_methods_are_bit_identical_with_one_subject_per_rank(method_type, align, options):
    cohort = prepare_shapes(bones(5, vertices=300))
    subjects = [
        replace(subject, covariates={"age": str(index**2)})
        for index, subject in enumerate(cohort.subjects)
    ]

    def run_method(team):
        local_cohort = replace(cohort, subjects=tuple(subjects[index] for index in team.mine))
        problem = Problem(local_cohort, team, {"shape": 100}, align)
        method = method_type(problem, method_type.options_type(**options))
        state = method.start(None)
        while method.step(state).fraction < 1:
            pass
        result = method.result(state)
        transforms = () if result.transforms is None else result.transforms
        return [
            [row.tobytes() for row in team.gather(list(rows))]
            for rows in (result.points, transforms)
        ]

    with open_thread_pool(1):
        assert run_on_ranks(run_method, 5, 5)[0] == run_on_ranks(run_method, 5, 1)[0]


@pytest.mark.parametrize("align", ["rigid", "similarity", "affine"])
def test_fitted_transform_does_not_depend_on_other_rows(align):
    """3,000 points exceed NumPy's buffer size, at which `einsum` splits some of its sums."""
    points = np.random.default_rng(0).standard_normal((9, 3, 3000)).mT
    for shapes in (points, points.copy()):
        expected = [fit_transform(shape[None], shapes[0], align)[0] for shape in shapes]
        assert np.array_equal(fit_transform(shapes, shapes[0], align), expected)


@pytest.mark.parametrize("length", [3, 20_000])
def test_means_of_references_allow_ranks_without_any(monkeypatch, length):
    monkeypatch.setattr(references, "MAX_REFERENCE_COUNT", 3)
    values = np.random.default_rng(0).standard_normal((7, length, 2)).astype(np.float32)

    def compute_means(team):
        subjects, local_values = references.ReferenceSubjects(team), values[team.mine]
        means = subjects.compute_means(lambda row: [local_values[row], local_values[row, 0, 0]])
        return [team.mine[row] for row in subjects.rows], means

    ((indices, expected),) = run_on_ranks(compute_means, 7, 1)
    np.testing.assert_allclose(expected[0], values[indices].mean(axis=0), atol=1e-6)
    assert len(indices) == 3 and expected[1] == expected[0][0, 0]
    results = run_on_ranks(compute_means, 7, 5, 2)
    assert not all(local_indices for local_indices, _ in results)
    for _, means in results:
        assert [mean.tobytes() for mean in means] == [mean.tobytes() for mean in expected]
