"""The operators that memory bounds: what the table's cases cannot show."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import tilewright as tw
from tilewright import ops
from tilewright._bench.operators import TABLE
from tilewright._bench.operators.entries import copied, in_float64

natively = pytest.mark.parametrize("target", ["cpu", pytest.param("sm_90", marks=pytest.mark.gpu)], indirect=True)
ORIGINAL = "original_max_position_embeddings"


def with_gradients(function, *arrays):
    """For the sum of the result, whose gradient has strides of zero, and for a weighted sum."""
    leaves = [x.detach().requires_grad_() for x in arrays]
    out = function(*leaves)
    weights = torch.arange(out.numel(), device=out.device).view(out.shape).cos()
    return [out, *torch.autograd.grad(out.sum(), leaves, retain_graph=True), *torch.autograd.grad(out, leaves, weights)]


def assert_like_reference(name, *arrays, tolerance=1e-4, **options):
    entry = TABLE[name]
    actual = with_gradients(partial(entry.function, **options), *arrays)
    expected = with_gradients(partial(entry.reference, **copied(options, in_float64)), *map(in_float64, arrays))
    assert_close(actual, expected, check_dtype=False, equal_nan=True, rtol=tolerance, atol=tolerance)


@natively
@pytest.mark.parametrize("view", [lambda x: x[1:, 1:-2:2], lambda x: x[:40].T], ids=["stepped", "transposed"])
def test_any_strides_will_do(device, view):
    x = view(torch.randn(41, 43, device=device))
    assert_like_reference("layer_norm", x, x[0], x[1])
    assert_like_reference("silu_mul", x)
    assert_like_reference("cross_entropy", x, target=torch.arange(len(x), device=device) % 20)


@natively
def test_the_heads_of_a_fused_projection(device):
    q = torch.randn(2, 5, 3, 6, 16, device=device)[:, :, 1]
    assert_like_reference("layer_norm", q, q[0, 0, 0])


@natively
@pytest.mark.parametrize("shape", [(0, 8), (3, 0), (2, 1)])
def test_empty_and_single_elements(device, shape):
    x = torch.randn(shape, device=device)
    assert_like_reference("rms_norm", x, torch.ones(shape[1], device=device))
    assert_like_reference("softmax", x)
    assert_like_reference("gelu", x)
    assert_like_reference("dropout", x, p=0.5, seed=1)
    for granularity in ("tensor", "row", "group", "block"):
        values, scales = ops.quantize_fp8(x, granularity)
        assert values.shape == shape and (scales > 0).all() and scales.isfinite().all()


@natively
def test_softmax_of_the_longest_rows_that_are_held(device):
    x = 4 * torch.randn(3, 20_000, device=device, dtype=torch.bfloat16) + 50
    x[1, 5:] = x[2] = -math.inf
    torch.testing.assert_close(
        ops.softmax(x), x.double().softmax(-1).to(x.dtype), atol=1e-30, rtol=2**-7, equal_nan=True
    )


@natively
@pytest.mark.parametrize("width", [4104, 12_288])
def test_norms_of_more_long_rows_than_multiprocessors(device, width):
    x = torch.randn(tw.device(torch.empty(0, device=device)).processors + 1, width, device=device) + 3
    assert_like_reference("layer_norm", x, x[0] / 4)
    assert_like_reference("rms_norm", x, x[0] / 4)


@natively
@pytest.mark.parametrize("is_shared", [True, False], ids=["blocks share a row", "a block has a row"])
def test_rows_too_long_to_hold(device, is_shared):
    rows = 1 if is_shared else tw.device(torch.empty(0, device=device)).processors
    x = torch.randn(rows, 40_001, device=device)
    assert_like_reference("layer_norm", x, x[0] / 4)
    assert_like_reference("softmax", x, tolerance=1e-7)
    assert_like_reference("cross_entropy", x, target=torch.arange(rows, device=device), label_smoothing=0.1)
    assert_close(ops.quantize_fp8(x, "row")[1], x.abs().amax(1, keepdim=True) / 448)


@natively
@pytest.mark.parametrize(("width", "dtype"), [(300_000, torch.float32), (5000, torch.float16)])
def test_a_row_far_from_zero_keeps_its_variance(device, width, dtype):
    x = (torch.randn(1, width, device=device) + 1000).to(dtype)
    x[0, :32] += 500
    assert_close(ops.layer_norm(x).double(), functional.layer_norm(x.double(), [width]), atol=1e-4, rtol=1e-3)


@natively
@pytest.mark.parametrize("value", [12345.678, 1.2345e10])
def test_a_constant_row_is_normalised_to_zero(device, value):
    for width in 100, 1000, 5000:
        assert not ops.layer_norm(torch.full((2, width), value, device=device)).any()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_no_eps_means_what_it_does_in_pytorch(dtype):
    x = torch.randn(3, 8, dtype=dtype) * 1e-8
    assert_close(ops.rms_norm(x, eps=None), functional.rms_norm(x, [8]), atol=0, rtol=0.01)


def test_a_residual_may_be_wider_and_either_result_may_go_unused():
    x, residual = torch.randn(5, 9).bfloat16().requires_grad_(), torch.randn(5, 9, requires_grad=True)
    for which in (0, 1):
        ours, theirs = (f(x, residual=residual, eps=0)[which] for f in (ops.rms_norm, TABLE["rms_norm"].reference))
        assert_close(*([y, *torch.autograd.grad(y.sum(), (x, residual))] for y in (ours, theirs)))


def test_gradcheck():
    x, residual, weight, bias = torch.randn(4, 5, dtype=torch.float64).unbind()
    leaves = [each.clone().requires_grad_() for each in (x, weight, bias, residual)]
    assert torch.autograd.gradcheck(lambda x, w, b, r: ops.layer_norm(x, w, b, 1e-3, residual=r), leaves)
    assert torch.autograd.gradcheck(lambda x, up: ops.gelu(ops.silu_mul(x, up)), leaves[:2])
    assert torch.autograd.gradcheck(lambda x: ops.cross_entropy(x, torch.tensor(2), label_smoothing=0.3), leaves[0])


@natively
def test_weight_gradients_repeat_bit_for_bit(device):
    x, weight = torch.randn(5000, 100, device=device), torch.randn(100, device=device)
    first, *others = (with_gradients(ops.rms_norm, x, weight) for _ in range(3))
    assert_close(others, [first, first], rtol=0, atol=0)


@natively
@pytest.mark.parametrize("width", [50, 40_001])
def test_logits_may_be_minus_infinity_or_huge(device, width):
    x = torch.randn(4, width, device=device)
    x[0, :-3], x[1], x[2] = -math.inf, torch.finfo(x.dtype).min, x[2] + 1e4
    assert_like_reference("cross_entropy", x, target=torch.full((4,), width - 1, device=device), reduction="none")
    x[3] = -math.inf
    assert_like_reference("softmax", x)


@natively
@pytest.mark.parametrize("rows", [0, 3])
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_a_batch_in_which_nothing_counts(device, rows, reduction):
    target = torch.full((rows,), -100, device=device)
    assert_like_reference("cross_entropy", torch.randn(rows, 50, device=device), target=target, reduction=reduction)


@natively
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_gelu_is_within_an_ulp_for_every_number_of_16_bits(device, dtype):
    x = torch.arange(-(2**15), 2**15, device=device).short().view(dtype)
    exact = x.double() * torch.special.erfc(-x.double().clamp(-50, 50) / math.sqrt(2)) / 2
    exact[x == -math.inf] = 0
    assert_close(ops.gelu(x).double(), exact, rtol=torch.finfo(dtype).eps, atol=2**-24, equal_nan=True)


@natively
def test_dropout_follows_the_generator_and_draws_evenly(device):
    x = torch.ones(512, 512, device=device, requires_grad=True)
    torch.manual_seed(1)
    first, second = ops.dropout(x, 0.25), ops.dropout(x, 0.25)
    torch.manual_seed(1)
    assert torch.equal(first, ops.dropout(x, 0.25)) and torch.equal(first, *torch.autograd.grad(first.sum(), x))
    for other in (second, first.roll(1), first.roll(8), first.roll(2048)):
        assert ((first == 0) & (other == 0)).float().mean().item() == pytest.approx(1 / 16, abs=0.003)
    assert ops.dropout(x, training=False) is x and not ops.dropout(x, 1.0).any()


@natively
def test_compiled_dropout_draws_afresh(device):
    x = torch.ones(1000, device=device, requires_grad=True)
    backend = "inductor" if device == "cuda" else "aot_eager"
    twice = torch.compile(lambda x: (ops.dropout(x), ops.dropout(x)), fullgraph=True, backend=backend)
    masks = [*twice(x), *twice(x)]
    assert len({tuple(mask.tolist()) for mask in masks}) == 4
    assert torch.equal(masks[3], *torch.autograd.grad(masks[3].sum(), x))


@pytest.mark.parametrize("draw", [ops.dropout, ops.sample])
def test_a_seed_may_be_symbolic(draw):
    compiled, x = torch.compile(draw, fullgraph=True, dynamic=True, backend="eager"), torch.randn(30, 8)
    for seed, stance in (3, "default"), (4, "fail_on_recompile"):
        with torch.compiler.set_stance(stance):
            assert torch.equal(compiled(x, seed=seed), draw(x, seed=seed))


@pytest.mark.gpu
def test_each_replay_of_a_graph_draws_afresh():
    x = torch.ones(1000, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = ops.dropout(x)
    graph.replay()
    first = out.clone()
    graph.replay()
    assert not torch.equal(first, out)


THETA = {"rope_theta": 5e5}
LONG = {"type": "longrope", "short_factor": [1, 1, 2, 2, 3, 3], "long_factor": [2, 3, 5, 8, 13, 21], ORIGINAL: 4096}
LONG |= {"max_position_embeddings": 131072, "partial_rotary_factor": 0.75}


# Frequencies 2 to 5 of a head of 16, and the gain, as transformers 5.27 computes them.
@pytest.mark.parametrize(("length", "scaling", "frequencies", "gain"), [
    (2, {"rope_type": "linear", "factor": 4.0}, [0.025, 0.007905695, 0.0025, 0.0007905695], 1),
    (
        131072, {"rope_type": "dynamic", "factor": 2.0, "max_position_embeddings": 4096},
        [0.03061278, 0.005356167, 0.0009371421, 0.0001639671], 1,
    ),
    (
        2, {"type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, ORIGINAL: 8192} | THETA,
        [0.03760603, 0.007292665, 0.000524846, 3.428102e-05], 1,
    ),
    (
        2, {"type": "yarn", "factor": 4.0, ORIGINAL: 32768, "rope_theta": 1e6},
        [0.03162278, 0.00421756, 0.0005, 4.445699e-05], 1.1386294,
    ),
    (
        2, {"type": "yarn", "factor": 40, ORIGINAL: 4096, "mscale": 1.0, "mscale_all_dim": 0.707, "truncate": False},
        [0.1, 0.02771086, 0.005524063, 0.0007226382], 1.0857264,
    ),
    (4096, LONG, [0.02320794, 0.005, 0.0007181448, 0.0001547197], 1.1902381),
    (4097, LONG, [0.009283177, 0.00125, 0.0001657257, 2.210281e-05], 1.1902381),
])  # fmt: skip
def test_scalings_are_those_of_hugging_face(length, scaling, frequencies, gain):
    cos, sin = ops.rope_tables(length, 16, like=np.zeros(1), scaling=scaling)
    np.testing.assert_allclose(np.arctan2(sin, cos)[1, 2:6], frequencies, rtol=1e-6)
    np.testing.assert_allclose(np.hypot(sin, cos), gain, rtol=1e-6)


@natively
def test_angles_are_exact_at_the_end_of_a_long_context(device):
    like = torch.zeros(1, device=device)
    exact = [table.float() for table in TABLE["rope_tables"].reference(131072, 8, like)]
    assert_close(ops.rope_tables(131072, 8, like=like), exact, atol=1e-7, rtol=0)


@natively
@pytest.mark.parametrize(
    ("granularity", "tile", "strides"),
    [
        ("tensor", (200, 384), ()),
        ("row", (1, 384), (1, 1)),
        ("group", (1, 128), (1, 200)),
        ("block", (128, 128), (3, 1)),
    ],
)
def test_each_scale_takes_its_largest_element_to_the_end_of_the_range(device, granularity, tile, strides):
    x = torch.randn(200, 384, device=device) * torch.arange(200, device=device)[:, None]
    values, scales = ops.quantize_fp8(x, granularity, dtype=torch.float8_e5m2)
    peaks = functional.max_pool2d(x.abs()[None], tile, ceil_mode=True)[0].clamp(min=1e-30)
    assert scales.stride() == strides
    assert_close(scales.expand(peaks.shape), peaks / 57344, rtol=1e-6, atol=0)
    spread = torch.kron(scales.expand(peaks.shape).contiguous(), x.new_ones(tile))[:200]
    assert_close(values.float(), x / spread, rtol=1 / 8, atol=2**-16)


@pytest.mark.gpu
@pytest.mark.parametrize(("left", "right"), [("tensor", "tensor"), ("row", "row"), ("group", "block")])
def test_scaled_mm_takes_the_scales(left, right):
    x, w = torch.randn(2, 256, 512, device="cuda")
    (a, scale_a), (b, scale_b) = ops.quantize_fp8(x, left), ops.quantize_fp8(w, right)
    product = torch._scaled_mm(a, b.t(), scale_a, scale_b.t(), out_dtype=torch.bfloat16)
    assert (product - x @ w.T).norm() < 0.05 * product.norm()


def test_symbolic_sizes_compile_once():
    def layer(x, weight, cos, target, offset):
        x = ops.rope(ops.rms_norm(x, weight), cos, cos, offset=offset).flatten(1)
        x = ops.silu_mul(ops.softmax(ops.gelu(x), 0))
        return ops.cross_entropy(x, target), *ops.quantize_fp8(x.detach(), "group")

    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows, stance in ((5, "default"), (7, "fail_on_recompile")):
        x = torch.randn(rows, 3, 8, requires_grad=True)
        arguments = x, torch.randn(8), torch.randn(20, 4), torch.arange(rows), rows + 4
        with torch.compiler.set_stance(stance):
            assert_close(compiled(*arguments)[::2], layer(*arguments)[::2])


X, HEADS, TABLES = np.ones((4, 6), np.float32), np.ones((4, 2, 6), np.float32), np.ones((2, 4, 3), np.float32)


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (TypeError, "no `normalized_shape`", lambda: ops.layer_norm(X, (6,), X[0], X[0], 1e-5)),
        (TypeError, "no `normalized_shape`", lambda: ops.rms_norm(X, normalized_shape=[6], weight=X[0])),
        (ValueError, r"`weight` must have the shape \(6\)", lambda: ops.rms_norm(X, X[:, 0])),
        (ValueError, "`residual`", lambda: ops.rms_norm(X, residual=X[0])),
        (ValueError, "`eps`", lambda: ops.rms_norm(X, eps=-1)),
        (ValueError, "`dim`", lambda: ops.softmax(X, 2)),
        (ValueError, "`approximate`", lambda: ops.gelu(X, "fast")),
        (ValueError, "must be even", lambda: ops.silu_mul(X[:, 1:])),
        (ValueError, "`p`", lambda: ops.dropout(X, 1.5, seed=0)),
        (TypeError, "`seed`", lambda: ops.dropout(X)),
        (TypeError, "`target` must have the dtype", lambda: ops.cross_entropy(X, X)),
        (ValueError, "`reduction`", lambda: ops.cross_entropy(X, np.arange(4), reduction="max")),
        (tw.TileError, "neither a class", lambda: ops.cross_entropy(X, np.arange(4) * 2)),
        (ValueError, "`cos` has 4 positions", lambda: ops.rope(HEADS, *TABLES, offset=1)),
        (ValueError, "`cos` must have a column for each pair", lambda: ops.rope(HEADS, X, X)),
        (tw.TileError, "position that `cos` lacks", lambda: ops.rope(HEADS, *TABLES, positions=np.arange(4) + 1)),
        (ValueError, "rope_type", lambda: ops.rope_tables(4, 8, like=X, scaling={"type": "mrope"})),
        (ValueError, ORIGINAL, lambda: ops.rope_tables(4, 8, like=X, scaling={"type": "yarn", "factor": 2})),
        (ValueError, "`granularity`", lambda: ops.quantize_fp8(X, "column")),
        (ValueError, "`dtype`", lambda: ops.quantize_fp8(X, dtype=np.int8)),
    ],
)
def test_a_mistake_is_named(error, words, call):
    with pytest.raises(error, match=words):
        call()
