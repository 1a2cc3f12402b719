"""kctl's own kernels against NumPy, on the CPU."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kctl_agent.node import Node
from kctl_core.bench.comparisons import compare, compare_bits, find_nonfinite
from kctl_core.bench.memory import DeviceArray
from kctl_core.bench.operations import Operations
from kctl_core.calls import Generated, ResolvedTolerance
from kctl_core.dtypes import DTYPES
from kctl_core.plugins import discover_devices, get_plugin
from tests.helpers import cpu

FLOATS = [name for name, dtype in DTYPES.items() if dtype.is_float]
SEEDS = st.integers(0, 2**32)


@pytest.fixture(scope="module")
def operations():
    with Node() as node:
        yield Operations(get_plugin("cpu").open(cpu()), lambda request: node.compile(request).result())


@pytest.fixture(scope="module", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def on_any_device(request):
    device = next(each for each in discover_devices() if (each.vendor == "cpu") == (request.param == "cpu"))
    with Node() as node:
        yield Operations(get_plugin(device.vendor).open(device), lambda built: node.compile(built).result())


def upload(operations, *arrays):
    return [DeviceArray.from_host(operations.device, array) for array in arrays]


def any_bits(random, dtype, size):
    return random.integers(0, 256, size * dtype.itemsize, np.uint8).view(dtype)


@pytest.mark.parametrize("name", FLOATS)
@settings(max_examples=150)
@given(
    seed=SEEDS,
    size=st.integers(0, 200),
    atol=st.sampled_from([0, 1e-40, 1e-5, 0.3, 1e35]),
    rtol=st.sampled_from([0, 1e-8, 1e-3, 0.2, 3]),
    equal_nan=st.booleans(),
    wide=st.booleans(),
)
def test_floats_compare_by_the_stated_rule(on_any_device, name, seed, size, atol, rtol, equal_nan, wide):
    random, dtype = np.random.default_rng(seed), DTYPES[name].numpy
    with np.errstate(all="ignore"):
        got = np.where(
            random.random(size) < 0.5, any_bits(random, dtype, size), random.normal(size=size).astype(dtype)
        )
        g = got.astype(np.float64)
        # Most references lie just inside or just outside the tolerance.
        edge = random.choice([0, 0.9, 0.9999999, 1.0000001, 1.1, -0.9999999, -1.0000001], size)
        want = np.where(random.random(size) < 0.1, random.permutation(g), g + edge * (atol + rtol * abs(g)))
        want = want if wide else want.astype(dtype)
        w = want.astype(np.float64)
        error, bound = abs(g - w), atol + rtol * abs(w)
        nans = (np.isnan(g) | np.isnan(w)) & ~(equal_nan & np.isnan(g) & np.isnan(w))
        wrong = ~((error <= bound) & np.isfinite(error) | (g == w) | np.isnan(g) | np.isnan(w))
        # The device rounds the bound once, and NumPy twice.
        if np.any(np.isclose(error, bound, rtol=1e-15, atol=0) & (error > 0)):
            return
    found = compare(
        on_any_device, *upload(on_any_device, got, want), ResolvedTolerance(atol, rtol, equal_nan)
    )
    assert (found.wrong.count, found.nan.count) == (wrong.sum(), nans.sum())
    if wrong.any():
        assert found.wrong.first == wrong.argmax()
        assert found.worst == np.where(wrong, error, -1).argmax()


@pytest.mark.parametrize("name", ["int8", "uint32", "int64"])
@given(seed=SEEDS, size=st.integers(1, 100))
def test_integers_compare_exactly_whatever_the_tolerance(operations, name, seed, size):
    random = np.random.default_rng(seed)
    got = any_bits(random, DTYPES[name].numpy, size)
    changed = random.random(size) < 0.1
    found = compare(operations, *upload(operations, got, got ^ changed), ResolvedTolerance(atol=10, rtol=10))
    assert found.wrong.count == changed.sum()
    assert found.wrong.first == changed.argmax()


def test_bits_tell_the_zeros_apart_and_count_ulps(operations):
    got = np.array([0.0, 1.0, 2.0], np.float32)
    want = np.array([-0.0, 1.0, 2.0 + 3 * 2.0**-22], np.float32)
    found = compare_bits(operations, *upload(operations, got, want))
    assert (found.wrong.count, found.worst, found.worst_distance) == (2, 2, 3)


def test_only_declared_infinities_are_allowed(operations):
    (array,) = upload(operations, np.array([1, np.inf, -np.inf, np.nan, -np.inf], np.float16))
    nans, infinities = find_nonfinite(operations, array, "-")
    assert (nans.count, nans.first, infinities.count, infinities.first) == (1, 3, 1, 1)


@given(data=st.binary(min_size=1, max_size=200), choose=st.randoms())
def test_a_digest_changes_with_any_bit_and_with_the_length(operations, data, choose):
    values = np.frombuffer(data, np.uint8)
    flipped = values.copy()
    flipped[choose.randrange(len(data))] ^= 1 << choose.randrange(8)
    arrays = upload(operations, values, values.copy(), flipped, np.append(values, np.uint8(0)))
    original, copy, *others = map(operations.digest, arrays)
    assert original == copy
    assert original not in others


def test_a_digest_does_not_depend_on_alignment(operations):
    values = np.arange(100, dtype=np.uint8)
    aligned, shifted = upload(operations, values[3:], values)
    assert operations.digest(aligned) == operations.digest(shifted.window(3, (97,)))


def generated(operations, dtype, init, seed=1):
    array = DeviceArray.empty(operations.device, dtype, (100_000,))
    operations.generate(array, init, seed)
    return array.to_host().astype(np.float64)


@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_normal_inputs_are_normal_and_follow_their_seed(operations, name):
    values = generated(operations, name, Generated("normal"))
    assert (values.mean(), values.std()) == pytest.approx((0, 1), abs=0.02)
    assert np.mean(abs(values) > 2) == pytest.approx(0.0455, abs=0.005)
    assert abs(np.corrcoef(values, generated(operations, name, Generated("normal"), seed=2))[0, 1]) < 0.02


def test_uniform_integers_cover_their_range_and_no_more(operations):
    assert set(generated(operations, "int8", Generated("uniform", -3, 4))) == set(range(-3, 4))
