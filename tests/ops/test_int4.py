"""Packed 4-bit weights: their format, the converters, and what the table's cases do not reach."""

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

from tilewright import ops


def quantized(outputs, inputs, size):
    rng, count = np.random.default_rng(0), -(-inputs // size)
    scales = rng.uniform(-1, 1, (outputs, count)).astype(np.float16)
    return rng.integers(0, 16, (outputs, inputs)), scales, rng.integers(0, 16, (outputs, count))


def matrix(values, scales, zeros, g_idx):
    return (values - zeros[:, g_idx]) * scales[:, g_idx].astype(np.float64)


def words(numbers, order=range(8)):
    """Each holds eight neighbours of a row. Its nibbles are theirs in `order`."""
    nibbles = numbers.reshape(len(numbers), -1, 8)[..., list(order)].astype(np.uint32)
    return (nibbles << np.arange(0, 32, 4, dtype=np.uint32)).sum(-1, dtype=np.uint32).view(np.int32)


def test_version_1_keeps_its_meaning():
    """Users' files hold such arrays, so these numbers must never change."""
    stored = {
        "words_v1": np.uint32([[0x76543210, 0x0EDCBA98, 0x0000000F, 0xF0000000]]).view(np.int32),
        "groups_v1": np.int32([[0x3F000003]]),
        "order_v1": np.arange(32, dtype=np.int32)[::-1],
    }
    values = [0, 4, 8, 12, 15, 0, 0, 0, 1, 5, 9, 13, 0, 0, 0, 0, 2, 6, 10, 14, 0, 0, 0, 0, 3, 7, 11, 0, 0, 0, 0, 15]
    np.testing.assert_array_equal(ops.int4.dequantize(stored), [(np.array(values[::-1]) - 3) / 2])
    packed = ops.int4.pack(np.array([values]), np.float32([[0.5]]), np.array([[3]]))
    assert {name: x.tolist() for name, x in packed.items()} == {
        name: stored[name].tolist() for name in list(stored)[:2]
    }


def test_a_weight_survives_every_kind_of_file(tmp_path):
    values, scales, zeros = map(torch.from_numpy, quantized(8, 64, 32))
    packed = ops.int4.pack(values, scales.bfloat16(), zeros, g_idx=torch.arange(64) % 2)
    torch.save(packed, tmp_path / "w.pt")
    safetensors.torch.save_file(packed, tmp_path / "w.safetensors")
    np.savez(tmp_path / "w.npz", **{name: x.numpy() for name, x in packed.items()})
    expected = matrix(values.numpy(), scales.bfloat16().float().numpy(), zeros.numpy(), np.arange(64) % 2)
    with np.load(tmp_path / "w.npz") as archive:
        for loaded in torch.load(tmp_path / "w.pt"), safetensors.numpy.load_file(tmp_path / "w.safetensors"), archive:
            np.testing.assert_array_equal(ops.int4.dequantize(loaded), expected)


@pytest.mark.parametrize("library", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("layout", ["gptq", "gptq_v2", "awq", "act-order"])
def test_checkpoints_are_converted_exactly(layout, library):
    inputs = 320 if layout == "act-order" else 256  # the last group is short
    values, scales, zeros = quantized(16, inputs, 128)
    zeros[0], g_idx = 0, np.arange(inputs) // 128
    if layout == "awq":
        arrays = words(values.T, [0, 2, 4, 6, 1, 3, 5, 7]), words(zeros.T, [0, 2, 4, 6, 1, 3, 5, 7]), scales.T
        packed = ops.int4.from_awq(*map(library, arrays))
    else:
        arrays = [words(values).T, words(zeros.T) - (0 if layout == "gptq_v2" else 0x11111111), scales.T]
        if layout == "act-order":
            arrays.append(g_idx := np.random.default_rng(0).permutation(g_idx))
        packed = ops.int4.from_gptq(*map(library, arrays), checkpoint_format=layout.replace("act-order", "gptq"))
    np.testing.assert_array_equal(ops.int4.dequantize(packed), matrix(values, scales, zeros, g_idx))


@pytest.mark.parametrize(("inputs", "size"), [(192, 64), (160, 160), (512, 256)])
def test_every_size_of_group_multiplies(inputs, size):
    values, scales, _ = quantized(5, inputs, size)
    x = np.random.default_rng(1).standard_normal((inputs, 3), np.float32).T
    expected = x @ matrix(values, scales, np.full(scales.shape, 8), np.arange(inputs) // size).T
    np.testing.assert_allclose(ops.linear_int4(x, ops.int4.pack(values, scales)), expected, atol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "shape", [(1, 8192, 20480, 128), (16, 200, 8192, 32), (40, 999, 992, 992), (2000, 4096, 640, 128)]
)
def test_every_tile_is_right_and_repeats_on_a_gpu(shape):
    rows, outputs, inputs, size = shape
    values, zeros = (torch.randint(16, (outputs, count), device="cuda") for count in (inputs, inputs // size))
    scales, x = torch.rand(zeros.shape, device="cuda"), torch.randn(rows, inputs, device="cuda").bfloat16()
    weights = (values - zeros.repeat_interleave(size, 1)) * scales.repeat_interleave(size, 1)
    packed, expected = ops.int4.pack(values, scales, zeros), x.double() @ weights.double().T
    out = ops.linear_int4(x, packed)
    assert (out - expected).norm() < 8e-3 * expected.norm() and torch.equal(out, ops.linear_int4(x, packed))


def test_empty_work():
    weight = ops.int4.pack(*quantized(5, 64, 64))
    assert ops.linear_int4(np.ones((0, 64), np.float32), weight).shape == (0, 5)
    weight = ops.int4.pack(np.zeros((5, 0), np.uint8), np.ones((5, 1)))
    np.testing.assert_array_equal(ops.linear_int4(np.ones((2, 0), np.float32), weight), np.zeros((2, 5)))


def test_mistakes_are_named():
    values, scales, zeros = quantized(8, 128, 64)
    weight, x = ops.int4.pack(values, scales, zeros), np.ones(128, np.float32)
    for message, call in {
        "format 12, .* up to 1: upgrade": lambda: ops.linear_int4(x, {"blocks_v12": x}),
        "must hold words_v1": lambda: ops.linear_int4(x, weight | {"bias": x}),
        "`weight` must be a dict": lambda: ops.linear_int4(x, values),
        "words_v1.* int32": lambda: ops.linear_int4(x, weight | {"words_v1": scales}),
        "2 groups for 96 inputs": lambda: ops.linear_int4(x, weight | {"words_v1": weight["words_v1"][:, :12]}),
        r"`input` must have the shape \(128\)": lambda: ops.linear_int4(x[:64], weight),
        "`dtype`": lambda: ops.int4.dequantize(weight, "int8"),
        "`values` must be from 0 to 15": lambda: ops.int4.pack(values - 8, scales),
        "`zeros` must be from 0 to 15": lambda: ops.int4.pack(values, scales, zeros + 16),
        "multiple of 32 inputs, not 100": lambda: ops.int4.pack(values[:, :100], scales),
        "`scales` has 2 groups for 96": lambda: ops.int4.pack(values[:, :96], scales),
        "`g_idx` must be from 0 to 1": lambda: ops.int4.pack(values, scales, g_idx=np.arange(128)),
        "`g_idx` must give each group": lambda: ops.int4.pack(values, scales, g_idx=np.arange(128) // 100),
        "`qzeros`": lambda: ops.int4.from_gptq(words(values).T, words(values), scales.T),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()
