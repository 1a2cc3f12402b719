"""The real shim in programs that nvcc built: on a stand-in for the driver, and on any GPU."""

import json
import re
import subprocess
import sys

import psutil
import pytest

from tests.helpers import is_alive, wait_until

EVERYTHING = ("basics", "steps", "indirect", "outside", "graph", "scratch", "oddities", "tensor_map")


@pytest.fixture(scope="module")
def scan(kctl, rig):
    def run(*scenarios, flags=(), program=("./scenarios",), **variables):
        arguments = ["scan", "--format", "json", *flags, "--", *program, *scenarios]
        done = kctl(*arguments, cwd=rig.folder, env=rig.environment | variables)
        done.kernels = {each["name"]: each for each in done.json["kernels"]} if done.stdout else {}
        return done

    return run


@pytest.fixture(scope="module")
def whole(scan):
    files = ("-o", "scan.json", "--sarif", "scan.sarif", "--html", "scan.html")
    return scan(*EVERYTHING, flags=("--budget", "600", *files))


def told(kernel):
    return {finding["kind"]: finding["message"] for finding in kernel["findings"]}


def programs_fault(done):
    (case,) = (case for case in done.json["cases"] if case["id"] == "the program")
    return told(case)


def test_the_program_goes_on_with_true_results(whole):
    assert "all results are right" in whole.stderr
    assert whole.returncode == 1 and not whole.json["notes"]


def test_kernels_come_by_time_and_replays_are_not_counted(whole):
    times = [kernel["time_us"] or 0 for kernel in whole.json["kernels"]]
    assert times == sorted(times, reverse=True) and times[0] > 0
    launches = {name: whole.kernels[name]["launches"] for name in ("tally", "step", "in_a_graph")}
    assert launches == {"tally": 20, "step": 10, "in_a_graph": 3}
    shapes = whole.kernels["step"]["shapes"]
    assert [(shape["grid"][0], shape["block"][0]) for shape in shapes] == [(1024, 64), (512, 128)]
    assert all(shape["replays"] >= 4 and shape["resources"]["registers"] for shape in shapes)
    assert not {"compete", "kctl_page_sums"} & set(whole.kernels)


def test_a_kernel_that_only_receives_varying_input_is_not_blamed(whole):
    assert whole.kernels["tally"]["repeatable"] is False
    assert re.search(
        r"in argument 1 \(element \d was [\d.e+]+, then", told(whole.kernels["tally"])["not_repeatable"]
    )
    for name in ("fill", "after_tally", "step"):
        kernel = whole.kernels[name]
        assert (kernel["repeatable"], kernel["verdict"], kernel["findings"]) == (True, "verified", [])


def test_a_race_that_only_later_arguments_reach_is_proved(whole):
    assert whole.kernels["smooth"]["verdict"] == "failed"
    assert "kernels.cuh:" in told(whole.kernels["smooth"])["race"]


def test_memory_behind_stored_pointers_and_variables_is_replayed(whole):
    held = {name: whole.kernels[name]["repeatable"] for name in ("step_rows", "count_calls", "tally_rows")}
    assert held == {"step_rows": True, "count_calls": True, "tally_rows": False}


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("step_hidden", "its arguments do not lead to"),
        ("for_the_host", "points to host memory"),
        ("for_a_peer", "shared with another process"),
        ("ncclDevKernel_Sum", "communicates with other processes"),
        ("in_a_graph", "inside a graph"),
        ("too_wide", "no launch of it ran"),
    ],
)
def test_what_is_not_replayed_does_not_pass(whole, name, reason):
    kernel = whole.kernels[name]
    assert (kernel["repeatable"], kernel["status"]) == (None, "undecided")
    assert reason in told(kernel)["not_analysed"]


def test_only_memory_that_was_freed_unread_is_scratch(whole):
    freed = whole.kernels["order_freed"]
    assert freed["repeatable"] and "scratch space" in freed["warnings"][0]
    for name in ("order_read", "order_kept", "nothing_read"):
        assert "if it is only scratch space" in told(whole.kernels[name])["not_repeatable"]


def test_a_weak_pass_says_so(whole):
    assert "replays of a launch that changes memory" in whole.kernels["idle"]["not_checked"]
    assert any("floating-point atomics" in gap for gap in whole.kernels["add_ones"]["not_checked"])


def test_retries_leave_room_for_other_arguments(whole):
    assert whole.kernels["idle_at_first"]["not_checked"] == []


def test_a_pointer_to_ordinary_memory_hinders_only_if_it_may_be_written(scan):
    done = scan("pageable", flags=("--no-verify",))
    assert "all results are right" in done.stderr and done.kernels["by_reference"]["repeatable"]
    is_reachable = "kernels reach pageable memory" in done.stderr
    assert any("host memory" in gap for gap in done.kernels["by_reference"]["not_checked"]) == is_reachable
    for name in ("step_both", "step_further") * is_reachable:
        assert "host memory, which it may write" in told(done.kernels[name])["not_analysed"]


def test_long_names_are_short_and_distinct(whole):
    names = [name for name in whole.kernels if name.startswith("Kernel<")]
    assert len(names) == 3 and max(map(len, names)) < 70
    assert all(whole.kernels[name]["full_name"].startswith("library::detail::Kernel<") for name in names)


def test_a_tensor_map_comes_from_the_launch(whole):
    (case,) = (case for case in whole.json["cases"] if case["id"] == "load_box")
    assert case["details"]["saved_launches"]["launches"][0][1]["boxes"] == [[0, 0, 128]]
    assert whole.kernels["load_box"]["verdict"] == "verified"


def test_the_saved_scan_is_verified_with_no_gpu(whole, rig, kctl):
    wanted = ("--kernel", "smooth", "--kernel", "load_box", "--kernel", "in_a_graph")
    done = kctl("verify", rig.folder / "scan.json", *wanted, "--format", "json")
    verdicts = sorted((kernel["name"].split()[0], kernel["verdict"]) for kernel in done.json["kernels"])
    expected = [
        ("in_a_graph", "unknown"),
        ("load_box", "verified"),
        ("smooth", "failed"),
        ("smooth", "verified"),
    ]
    assert (done.returncode, verdicts) == (1, expected)


def test_sarif_and_the_page(whole, rig):
    (run,) = json.loads((rig.folder / "scan.sarif").read_text())["runs"]
    (race,) = (each for each in run["results"] if each["ruleId"] == "race")
    assert race["locations"][0]["physicalLocation"]["artifactLocation"]["uri"].endswith("kernels.cuh")
    assert {each["ruleId"] for each in run["results"]} <= {
        rule["id"] for rule in run["tool"]["driver"]["rules"]
    }
    page = (rig.folder / "scan.html").read_text()
    assert "not repeatable" in page and "after_tally" in page and "Kernel<integer" not in page


def test_other_threads_work_is_not_undone_and_kernel_narrows(scan):
    done = scan("threads", "basics", flags=("--kernel", "step", "--no-verify", "--budget", "600"))
    assert (done.returncode, list(done.kernels)) == (0, ["step"]), done.stderr
    assert done.kernels["step"]["launches"] == 64 and done.kernels["step"]["verdict"] == "unknown"
    assert done.json["notes"] == ["Not asked for, and so not checked: 4 kernels."]


def test_a_name_that_fits_no_kernel_lists_them(scan):
    done = scan("steps", flags=("--kernel", "ste"))
    assert done.returncode == 2 and "the kernels are: step" in done.stderr


def test_a_kernel_that_waits_for_the_program_does_not_hang_it(scan):
    done = scan("handshake", flags=("--budget", "6", "--no-verify"))
    assert done.returncode == 3 and "all results are right" in done.stderr
    assert "may be waiting" in told(done.kernels["step"])["not_analysed"]


def test_with_no_budget_nothing_passes_and_a_fault_keeps_what_was_seen(scan):
    done = scan("steps", "abort", flags=("--budget", "0"))
    assert done.returncode == 1 and "signal 6" in programs_fault(done)["crash"]
    assert "the budget was spent" in told(done.kernels["step"])["not_analysed"]
    assert done.kernels["step"]["repeatable"] is None and "missing from the counts" in done.json["notes"][0]


def test_a_full_device_is_copied_to_the_host_and_a_fault_names_its_kernel(scan):
    done = scan("steps", "fault", flags=("--no-verify", "--budget", "600"), STAND_IN_LARGEST="0")
    assert done.kernels["step"]["repeatable"] and "wrong result" not in done.stderr
    assert "crash" in told(done.kernels["broken"]) and "status 8" in programs_fault(done)["crash"]


def test_a_python_program_has_its_lines(scan, rig):
    (rig.folder / "train.py").write_text(
        "import ctypes\n\n\ndef forward():\n"
        "    ctypes.CDLL('./scenarios.so', ctypes.RTLD_GLOBAL).play(b'basics')\n\n\nforward()\n"
    )
    tally = scan(program=(sys.executable, "train.py"), flags=("--kernel", "tally", "--no-verify")).kernels[
        "tally"
    ]
    assert tally["lines"] == [{"file": "train.py", "line": 5, "function": "forward", "operation": ""}]
    assert "launched at train.py:5" in told(tally)["not_repeatable"]


def test_a_hung_program_gives_what_was_seen_and_leaves_nothing(rig, tmp_path):
    command = [sys.executable, "-m", "kctl", "scan", "--no-verify", "--", "./scenarios", "steps", "hang"]
    options = {"cwd": rig.folder, "env": rig.environment | {"TMPDIR": str(tmp_path)}, "text": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as running:
        hanging = [psutil.Process(int(running.stderr.readline().split()[-1])) for _ in range(2)]
        running.terminate()
        output = running.stdout.read()
    assert running.returncode == 3 and "interrupted" in output and re.search(r"step .* yes ", output)
    wait_until(lambda: not any(map(is_alive, hanging)))
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_job_takes_its_program_along(kctl, rig, tmp_path):
    (job := rig.folder / "job.yaml").write_text(
        "kind: scan\nname: nightly\ncommand: ./scenarios steps hang\ntimeout: 6\nverify: false\n"
    )
    done = kctl("run", job, "--format", "json", cwd=tmp_path, env=rig.environment)
    assert [case["id"] for case in done.json["cases"]] == ["step", "the program"]
    assert done.returncode == 1 and "timeout of 6 s" in programs_fault(done)["timeout"]
    assert done.json["details"]["metrics"].items() >= {"repeatable": 1, "launches": 10}.items()


def test_the_capture_shim_shares_the_scans_view_of_the_driver(kctl, rig):
    programs = ("--ref-binary", "./scenarios indirect", "--opt-binary", "./scenarios steps indirect")
    options = {"cwd": rig.folder, "env": rig.environment}
    done = kctl("validate", "--kernel-name", "read_calls", *programs, "--format", "json", **options)
    assert (done.returncode, done.json["num_arrays_validated"]) == (0, 1)
    assert done.json["execution_time_ms"]["reference"] > 0
    done = kctl("validate", "--kernel-name", "count_calls", *programs, **options)
    assert done.returncode == 3 and "'...:ignore'" in done.stdout
