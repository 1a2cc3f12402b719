"""Real programs on a real GPU: replayed from tests/data/captures, and where there is a GPU, run again."""

import numpy as np
import pytest

from kctl.api.validator import Validator
from kctl_core.dtypes import DTYPES
from kctl_core.errors import EntryError, WorkerCrashError

pytestmark = pytest.mark.usefixtures("pretend_gpu")
X = np.arange(1000) % 100 + 1


@pytest.fixture(params=["recorded", pytest.param("live", marks=pytest.mark.gpu)])
def replay(request):
    """The command of a program that leaves what the shim left in that recording."""
    folder = request.getfixturevalue(request.param)
    return lambda name: ["sh", "-c", 'cp "$0"/* "$KCTL_CAPTURE_FOLDER"', str(folder / name)]


@pytest.fixture
def snapshot(replay):
    def take(name, entry=None, kernel_args=None, dispatch_id=None):
        validator = Validator(replay(name), entry or name.split("-")[0], kernel_args)
        return validator.capture_snapshot(dispatch_id=dispatch_id)

    return take


@pytest.fixture
def validate(replay, snapshot):
    """Compares a variant with the plain run."""

    def run(name, variant=None, **options):
        snapshots = snapshot(name, **options), snapshot(f"{name}-{variant}" if variant else name, **options)
        return Validator(replay(name), "unused").compare_snapshots(*snapshots)

    return run


def places(result):
    return [(m.dispatch_index, m.arg_name, m.first_index, m.count) for m in result.mismatches]


def test_every_dispatch_is_kept_with_its_shape_and_time(snapshot):
    taken = snapshot("scale-static-repeated")
    assert taken.manifest.kernel == "demo::scale<float>"
    assert [argument.type for argument in taken.manifest.arguments] == [
        "int",
        "float const*",
        "float*",
        "float",
    ]
    assert np.array_equal(taken.dispatch_arrays, [[2 * X], [3 * X], [4 * X]])
    assert np.array_equal(taken.arrays, [2 * X])
    assert (taken.grid_size, taken.block_size) == ({"x": 8, "y": 1, "z": 1}, {"x": 128, "y": 1, "z": 1})
    assert all(dispatch.time_us > 0 for dispatch in taken.manifest.dispatches)
    assert "dispatch 2: grid (8, 1, 1)" in taken.summary()


@pytest.mark.parametrize("variant", ["retuned", "reset", "abrupt_exit"])
def test_correct_variants_pass(validate, variant):
    result = validate("scale-static-repeated", variant)
    assert result.is_valid, result.summary()
    assert list(result.matched_arrays) == ["dispatch_0:arg2", "dispatch_1:arg2", "dispatch_2:arg2"]
    assert [dispatch.inputs_match for dispatch in result.dispatches] == [True] * 3
    times = result.execution_time_ms
    assert result.speedup == pytest.approx(times["reference"] / times["optimized"])


@pytest.mark.parametrize(
    ("variant", "status", "kind", "message"),
    [
        ("wrong", "failed", "mismatch", "first at index 777 (got 0, want 234)"),
        ("nan", "failed", "nan", "worst at index 777 (by nan)"),
        ("skip_tail", "failed", "mismatch", "first at index 999"),
        ("overrun", "failed", "out_of_bounds", "past the end, at index 1000"),
        ("clobber", "failed", "input_mutated", "first at index 777"),
        ("other_input", "failed", "inputs_differ", "given different inputs in arg1"),
        ("fewer", "failed", "mismatch", "the reference has 3, the candidate 2"),
        ("stray", "undecided", "not_analysed", "dispatch 1 changed memory outside"),
        ("variable", "undecided", "not_analysed", "dispatch 1 changed memory outside"),
    ],
)
def test_planted_faults_do_not_pass(validate, variant, status, kind, message):
    result = validate("scale-static-repeated", variant)
    assert (result.status, result.findings[0].kind) == (status, kind)
    assert message in result.error_message


def test_scratch_space_may_be_ignored(validate):
    result = validate("scale-static-repeated", "variable", kernel_args="...:ignore")
    assert result.is_valid
    assert "ignored, as asked" in result.warnings[0]


def test_a_fault_on_the_device_is_reported_though_the_program_ignores_it(snapshot):
    with pytest.raises(WorkerCrashError, match="faulted on the device"):
        snapshot("scale-static-repeated-trap")


def test_one_dispatch_can_be_chosen(snapshot):
    assert np.array_equal(snapshot("scale-static-repeated-1", dispatch_id=1).dispatch_arrays, [[3 * X]])
    assert snapshot("scale-static-repeated-wrong-1", dispatch_id=1).arrays[0][777] == 0


@pytest.mark.parametrize(
    ("entry", "dtype"), [("scale<__half>", "float16"), ("demo::scale<double>", "float64")]
)
def test_template_instances(validate, entry, dtype):
    assert validate("scale-static-templates", "retuned", entry=entry).is_valid
    result = validate("scale-static-templates", "wrong", entry=entry)
    assert (places(result), result.mismatches[0].dtype) == ([(0, "arg2", 777, 1)], dtype)


def test_a_name_that_fits_several_kernels_or_none_lists_them(snapshot):
    listed = "demo::scale<__half>, demo::scale<double>"
    with pytest.raises(EntryError, match=f"names 2 kernels; write one of: {listed}$"):
        snapshot("scale-static-templates")
    with pytest.raises(EntryError, match=f"no kernel is named 'shift'; the kernels are: {listed}$"):
        snapshot("scale-static-templates", "shift")


def test_interior_pointers(snapshot, validate):
    assert np.array_equal(snapshot("scale-static-interior").arrays, [3 * np.roll(X, -3)])
    assert validate("scale-static-interior", "retuned").is_valid
    assert places(validate("scale-static-interior", "wrong")) == [(0, "arg2", 777, 1)]


@pytest.mark.parametrize(
    ("name", "count"), [("static-launches", 6), ("shared-launches", 6), ("static-memory", 2)]
)
def test_every_way_to_launch_and_allocate(validate, name, count):
    result = validate(f"scale-{name}")
    assert result.is_valid, result.summary()
    assert all(dispatch.reference.time_us for dispatch in result.dispatches)
    assert places(validate(f"scale-{name}", "wrong")) == [(index, "arg2", 777, 1) for index in range(count)]


@pytest.mark.parametrize("variant", [None, "only", "reset", "abrupt_exit"])
def test_launches_inside_a_graph_are_never_passed_over(validate, variant):
    result = validate(f"scale-static-graph-{variant}" if variant else "scale-static-graph")
    assert result.status == "undecided"
    assert "graph" in result.error_message


@pytest.mark.parametrize("replay", [pytest.param("live", marks=pytest.mark.gpu)], indirect=True)
def test_a_surface_is_not_passed_over(validate):
    result = validate("paints-static-surface")
    assert result.status == "undecided"
    assert "arg0 holds a surface" in result.error_message
    assert validate("paints-static-surface", kernel_args="canvas:ignore").is_valid


def test_pointers_inside_a_struct(validate):
    assert validate("from_struct-static-struct").is_valid
    result = validate("from_struct-static-struct", "wrong", kernel_args="*:float*")
    assert places(result) == [(0, "arg0+16", 777, 1)]


def test_every_dtype(validate):
    assert validate("every_dtype-static-dtypes").is_valid
    found = validate("every_dtype-static-dtypes", "wrong").mismatches
    assert [(m.dtype, m.first_index, m.size) for m in found] == [(name, 5, 32) for name in DTYPES]


def test_nothing_compared_is_a_failure(validate):
    result = validate("reads_only-static-no_output")
    assert result.status == "failed"
    assert "nothing was compared" in result.error_message


@pytest.mark.parametrize(
    ("entry", "dtype"),
    [("double", "bfloat16"), ("vectorized_elementwise_kernel", "bfloat16"), ("triple", "int32")],
)
def test_tensors_in_a_pool(validate, entry, dtype):
    result = validate(f"{entry}-tensors.py", None if entry == "triple" else "retuned")
    assert result.is_valid, result.summary()
    assert {(array["dtype"], array["size"]) for array in result.matched_arrays.values()} == {(dtype, 1000)}
    (mismatch,) = validate(f"{entry}-tensors.py", "wrong").mismatches
    assert (mismatch.first_index, mismatch.count) == (777, 1)


def test_tensors_in_memory_that_is_mapped_piece_by_piece(validate):
    result = validate("double-tensors.py", "expandable")
    assert result.is_valid, result.summary()
