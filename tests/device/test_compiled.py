"""What Triton makes of the kernels for real GPUs. That needs no GPU, and says nothing of speed."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

JOBS = ("mask", "draw", "step", "attend")


@functools.cache
def report(target, dtype, jobs):
    pytest.importorskip("triton")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    program = Path(__file__).with_name("compile_for_gpus.py")
    command = [sys.executable, program, target, dtype, *jobs]
    return json.loads(subprocess.check_output(command, env=environment))


def launched(call):
    return [each["name"] for each in call["launched"]]


@pytest.mark.parametrize(
    ("target", "dtype", "jobs"), [("sm_90", "bfloat16", JOBS), ("sm_80", "float32", JOBS[:1])]
)
def test_aligned_rows_are_masked_with_stores_of_16_bytes_alone(target, dtype, jobs):
    calls = report(target, dtype, jobs)
    kernels = [*calls["mask"]["launched"], *calls["mask a copy"]["launched"]]
    assert [each["st"] for each in kernels] == [["st.global.v4.b32"]] * 3
    assert all("ld.global.v4.b32" in each["ld"] for each in kernels)
    assert not any(".v" in each for each in calls["mask odd rows"]["launched"][0]["st"])


def test_aligned_rows_are_drawn_from_with_loads_of_16_bytes():
    sums, _ = report("sm_90", "bfloat16", JOBS)["draw"]["launched"]
    assert "ld.global.v4.b32" in sums["ld"]
    assert "ld.global.b16" not in sums["ld"]


@pytest.mark.parametrize(
    ("target", "dtype"),
    [
        ("sm_90", "bfloat16"),
        pytest.param("sm_80", "float16", marks=pytest.mark.slow),
        pytest.param("gfx942", "bfloat16", marks=pytest.mark.slow),
    ],
)
def test_only_a_first_call_compiles(target, dtype):
    calls = report(target, dtype, JOBS)
    assert [name for name, call in calls.items() if call["compiled"]] == [*JOBS, "attend widely"]
    assert launched(calls["mask"]) == ["mask_blocks"]
    assert launched(calls["mask odd rows"]) == ["mask_blocks", "lift_bans"]
    assert launched(calls["draw odd rows"]) == ["sum_words", "pick_tokens"]
    assert launched(calls["step with drafts"]) == ["step_rows"]
