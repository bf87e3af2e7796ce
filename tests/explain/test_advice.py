"""Each kernel here has a known fault, which the report must find."""

import re

import numpy as np
import pytest
from explained import Int, bf16, explain, explain_matmul, f32, line_of
from matmul import matmul_kernel

import tilewright as tw


def advice_with(words, explanation):
    (found,) = (each for each in explanation.to_dict()["advice"] if words in each["message"])
    assert found["time_us"] == pytest.approx(explanation.time_us / found["speedup"])
    return found


def test_small_tiles_get_larger_ones_that_give_the_same_result():
    m, n, k = 2048, 1536, 256
    advice = advice_with("Pass `", explain_matmul(m, n, k, (32, 32, 32)))
    constants = {"BM": 32, "BN": 32, "BK": 32} | {
        name: int(x) for name, x in re.findall(r"(B.)=(\d+)", advice["message"])
    }
    grid = tuple(map(int, re.search(r"\((\d+), (\d+)\)", advice["message"]).groups()))
    assert advice["speedup"] > 1.5
    assert advice["time_us"] == pytest.approx(explain_matmul(m, n, k, tuple(constants.values())).time_us)
    a, b, c = np.ones((m, k), np.float32), np.ones((k, n), np.float32), np.zeros((m, n), np.float32)
    matmul_kernel[grid](a, b, c, **constants)
    assert (c == k).all()


@tw.kernel
def repeat(x, STEPS: Int, N: Int):
    tile = tw.load(x, tw.bid(0), N)
    for _ in range(STEPS):
        tile = tw.tanh(tile)
    tw.store(x, tw.bid(0), tile)


def test_no_advice_is_to_do_less_work():
    explanation = explain(repeat, 4096, f32(4096 * 512), 512, 512)
    assert not any("STEPS" in each["message"] for each in explanation.to_dict()["advice"])
    assert advice_with("tw.tanh", explanation)["speedup"] > 1.5


def test_an_odd_pitch_loses_the_copy_engine():
    explanation = explain_matmul(2048, 2047, 2047, (128, 128, 64))
    declined = explanation.to_dict()["declined"]
    assert any("copy engine" in each["message"] and each["line"] == line_of(matmul_kernel, 5) for each in declined)
    assert advice_with("in contiguous rows", explanation)["speedup"] > 1.2


def test_float32_products_are_pointed_to_the_tensor_cores():
    assert advice_with("tfloat32", explain_matmul(2048, 2048, 2048, (128, 128, 32), array=f32))["speedup"] > 2


def test_a_bad_hint_and_too_few_blocks():
    assert (
        advice_with("Leave out the hint `num_stages`", explain_matmul(2048, 2048, 1024, num_stages=1))["speedup"] > 1.2
    )
    assert advice_with("Split the loop", explain_matmul(64, 64, 65536, (64, 64, 64)))["speedup"] > 5


@tw.kernel
def column_sums(x, out):
    total = tw.zeros((256, 1), tw.float32)
    for i in range(tw.cdiv(x.shape[0], 256)):
        total += tw.load(x, (i, tw.bid(0)), (256, 1))
    tw.store(out, tw.bid(0), tw.sum(total, 0))


def test_a_walk_down_a_column_is_uncoalesced():
    explanation = explain(column_sums, 4096, f32(8192, 4096), f32(4096))
    (finding,) = explanation.to_dict()["uncoalesced"]
    assert finding["line"] == line_of(column_sums, 3)
    assert "read of `x` touches 32 sectors" in finding["message"]
    assert advice_with("along axis 0", explanation)["speedup"] > 2
    assert not explain(column_sums, 4096, f32(4096, 8192).T, f32(4096)).to_dict()["uncoalesced"]


def test_a_grid_that_is_too_small_is_pointed_out():
    explanation = explain(matmul_kernel, 1, bf16(512, 512), bf16(512, 512), bf16(512, 512), 128, 128, 64)
    assert any("6.2% of `c`" in each for each in explanation.to_dict()["assumptions"])


@tw.kernel
def transpose(x, out, N: Int):
    tw.store(out, (tw.bid(1), tw.bid(0)), tw.load(x, (tw.bid(0), tw.bid(1)), (N, N)).T)


def test_bank_conflicts_show_if_the_compiler_does_not_skew_a_buffer(monkeypatch):
    def conflicts():
        return explain(transpose, (8, 8), f32(512, 512), f32(512, 512), 64).to_dict()["bank_conflicts"]

    assert not conflicts()
    monkeypatch.setattr("tilewright._backends.gpu.layouts.banks.choose_skew", lambda accesses, lanes: (0, 0))
    assert [each["line"] for each in conflicts()] == [line_of(transpose, 1)]
