"""NVIDIA's generations: which card runs which target, and that each builds what older cards lack."""

import ml_dtypes
import numpy as np
import pytest
import sample_kernels
import torch
from mock_gpu import on_gpu

import tilewright as tw
from tilewright._backends.cuda import generations, nvrtc

KIB = 1024


@pytest.mark.parametrize(
    ("card", "shared_kib", "nearest"),
    [
        ("sm_75", 64, None),
        ("sm_87", 163, "sm_80"),
        ("sm_88", 99, "sm_86"),
        ("sm_90", 227, "sm_90"),
        ("sm_103", 227, "sm_100"),
        ("sm_110", 227, "sm_100"),
        ("sm_121", 99, "sm_120"),
    ],
)
def test_a_card_gets_the_nearest_target(card, shared_kib, nearest):
    assert generations.nearest_target(card, shared_kib * KIB) == nearest


def vectors(ordinal):
    return [on_gpu(torch.zeros(256), ordinal) for _ in range(3)]


def test_hopper_stands_in_for_another_card_within_its_limits(mock, monkeypatch):
    builds, real = [], nvrtc.build
    monkeypatch.setattr(nvrtc, "build", lambda source, card: builds.append((source, card)) or real(source, card))
    with tw.target("sm_86"):
        sample_kernels.add.replace_hints()[2](*vectors(0))
        device = tw.device(vectors(0)[0])
    assert (device.target, device.shared_bytes, mock["launch_count"]) == ("sm_86", 99 * KIB, 1)
    assert builds[-1][1] == "sm_90" and builds[-1][0].startswith("#define TW_GENERATION 80\n")


def test_an_older_card_starts_nothing_early_and_refuses_newer_code(mock):
    add, mock.current_streams[2] = sample_kernels.add.replace_hints(), 0
    tw.launch(0, (2,), add, vectors(2), programmatic_dependent_launch=True)
    assert (mock["launch_count"], mock.last.count) == (1, 0)
    for target in "sm_89", "sm_90":
        with tw.target(target), pytest.raises(ValueError, match="does not run on the arrays' device, an NVIDIA A100"):
            add[2](*vectors(2))


@tw.kernel
def everything_new(singles, halves, brains, doubles, eights):
    tw.grid_dependency_control_wait()
    span = tw.arange(1024, dtype=tw.int32)
    for array in tw.static_iter((singles, halves, brains)):
        x = tw.load(array, (1, 0), (1, 1024)).reshape((1024,))
        tw.atomic_add(array, (0, span), x * x - x + x)
        tw.scatter(array, (2, span), tw.atomic_add(array, (3, span * 3), x))
    for array, dtype in tw.static_iter(((doubles, tw.float64), (singles, tw.tfloat32), (eights, eights.dtype))):
        x = tw.load(array, (0, 0), (32, 32)).astype(dtype)
        total = tw.mma(x, x, tw.zeros((32, 32), tw.float64 if dtype == tw.float64 else tw.float32))
        tw.store(array, (1, 0), total.astype(array.dtype))


@pytest.mark.parametrize("name", ["sm_80", "sm_89", "sm_100"])
def test_what_came_with_later_cards_builds_for_each_set_of_instructions(name):
    dtypes = "f4", "f2", ml_dtypes.bfloat16, "f8", ml_dtypes.float8_e4m3fn
    compiled = tw.compile(everything_new, tuple(np.zeros((64, 4096), dtype) for dtype in dtypes), target=name)
    assert compiled.binary.startswith(b"\x7fELF")
    assert not [remark for remark in compiled.remarks if "cannot use mma.sync" in remark.message]
