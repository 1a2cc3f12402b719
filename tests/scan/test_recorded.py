"""Scans that were recorded on a real GPU, judged and proved here."""

import shutil

import pytest

from tests.scan import recordings


@pytest.fixture(scope="module")
def scan(kctl, machine, tmp_path_factory):
    shutil.unpack_archive(recordings.ARCHIVE, folder := tmp_path_factory.mktemp("recorded"))

    def play(name):
        arguments = ("scan", "--format", "json", "--", "sh", "-c", recordings.PLAY)
        done = kctl(*arguments, cwd=folder / name, env=machine(13000, "90"))
        return done.returncode, {each["name"]: each for each in done.json["kernels"]}

    return play


def faults(kernels):
    found = {name: [finding["kind"] for finding in each["findings"]] for name, each in kernels.items()}
    return {name: kinds for name, kinds in found.items() if kinds}


def test_only_the_two_faulty_kernels_are_blamed(scan):
    status, kernels = scan("program")
    assert (status, faults(kernels)) == (1, {"tally": ["not_repeatable"], "smooth": ["race"]})
    assert [kernels[name]["verdict"] for name in ("fill", "after_tally")] == ["verified"] * 2
    assert next(iter(kernels)) == "tally" and kernels["tally"]["launches"] == 200


def test_training_names_its_unrepeatable_kernels_with_their_lines(scan):
    status, kernels = scan("train")
    blamed = {name[:9]: kernels[name]["lines"][0] for name in faults(kernels)}
    source = (recordings.ROOT / "examples" / "scan" / "train.py").read_text().splitlines()
    assert (status, blamed.keys()) == (1, {"flash_bwd", "indexFunc"})
    assert "index_add_" in source[blamed["indexFunc"]["line"] - 1]
    assert "backward()" in source[blamed["flash_bwd"]["line"] - 1]
    assert "FlashAttentionBackward" in blamed["flash_bwd"]["operation"]


def test_deterministic_training_is_not_blamed(scan):
    status, kernels = scan("deterministic")
    assert (status, faults(kernels)) == (0, {})
    assert len(kernels) > 50 and all(each["repeatable"] for each in kernels.values())


def test_what_pytorchs_allocator_took_back_unread_is_scratch(scan):
    _, kernels = scan("scratch")
    assert faults(kernels) == {"order_kept": ["not_repeatable"]}
    assert "scratch space" in kernels["order_freed"]["warnings"][0]


def test_a_fault_keeps_what_was_seen(scan):
    status, kernels = scan("fault")
    assert status == 1 and kernels["step"]["repeatable"] and "crash" in faults(kernels)["broken"]
