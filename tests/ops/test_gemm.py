"""What the table cannot say of the products: awkward inputs, errors, and which kernels real sizes get."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import tilewright as tw
from tilewright import ops
from tilewright._analysis.profiles import named_profile
from tilewright._explain.subjects import rehearse
from tilewright.ops._gemm import launches
from tilewright.ops._gemm.tiling import Tiling

natively = pytest.mark.parametrize("target", ["cpu", pytest.param("sm_90", marks=pytest.mark.gpu)], indirect=True)
on_gpus = pytest.mark.parametrize(
    "target", ["emulate:sm_90", pytest.param("sm_90", marks=pytest.mark.gpu)], indirect=True
)


def whole(device, *shape, dtype=torch.bfloat16):
    """Small whole numbers, whose sums are exact in any order."""
    return torch.randint(-2, 3, shape, device=device).to(dtype)


def assert_exact(actual, expected):
    torch.testing.assert_close(actual, expected.to(actual.dtype), rtol=0, atol=0)


def launches_on_h100(function, *shapes, dtype="bfloat16", **options):
    arrays = [tw.ArrayDescription(shape, dtype) for shape in shapes]
    return rehearse(lambda: function(*arrays, **options), named_profile("h100"))


@natively
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:200, :200].T,
        lambda x: x[1:201, 1:201],
        lambda x: x[::2, ::2],
        lambda x: x[:1, :200].expand(200, 200),
        lambda x: x[0, 0].expand(200, 200),
    ],
    ids=["transposed", "unaligned", "spaced", "one row", "one element"],
)
def test_any_strides_give_what_copies_do(device, view):
    a, b = view(whole(device, 400, 400)), view(whole(device, 400, 400))
    assert_exact(ops.matmul(a, b), a.double() @ b.double())


def test_negative_strides_are_copied_for_the_copy_engine():
    a = np.random.default_rng(0).integers(-2, 3, (168, 168)).astype(np.float16)
    with tw.target("emulate:sm_90"):
        np.testing.assert_array_equal(ops.matmul(a[::-1], a[:, ::-1]), a[::-1] @ a[:, ::-1])


def test_offsets_pass_32_bits(tmp_path):
    rows = np.memmap(tmp_path / "sparse", np.int8, "w+", shape=(3, 2**30 + 16))[:, :16]
    rows[:] = np.arange(48).reshape(3, 16)
    np.testing.assert_array_equal(ops.matmul(rows, rows.T), rows.astype(np.int32) @ rows.T.astype(np.int32))


@natively
def test_empty_work(device):
    for a, b in [((16, 0), (0, 16)), ((0, 5), (5, 3)), ((0, 4, 5), (5, 3)), ((2, 4, 5), (2, 5, 0)), ((0,), (0,))]:
        a, b = whole(device, *a), whole(device, *b)
        assert_exact(ops.matmul(a, b), a @ b)
    bias = whole(device, 16)
    assert_exact(ops.linear(whole(device, 2, 8, 0), whole(device, 16, 0), bias), bias.expand(2, 8, 16))


@natively
def test_more_matrices_than_a_grid_has_blocks(device):
    a, b = whole(device, 2**16 + 1, 2, 2), whole(device, 2**16 + 1, 2, 2)
    assert_exact(ops.matmul(a, b), a.double() @ b.double())


def test_what_a_zero_multiplies_is_not_read():
    a, junk = whole("cpu", 8, 8), torch.full((8, 8), math.nan, dtype=torch.bfloat16)
    assert_exact(ops.gemm(a, a, junk, beta=0), a @ a)
    assert_exact(ops.gemm(junk, junk, a, alpha=0, beta=2), 2 * a)
    assert_exact(ops.gemv(a, a[0], junk[0], beta=0), a @ a[0])


def test_float32_keeps_its_bits_unless_tf32_is_asked_for(device):
    a, identity = torch.full((16, 16), 1 + 2**-12, device=device), torch.eye(16, device=device)
    assert_exact(ops.matmul(a, identity), a)
    assert_exact(ops.matmul(a, identity, tf32=True), torch.ones_like(a))


@natively
def test_sums_of_int8_are_exact_beyond_float32(device):
    a = torch.full((2, 70001), 127, dtype=torch.int8, device=device)
    assert ops.matmul(a, a.T).tolist() == [[127 * 127 * 70001] * 2] * 2


@natively
def test_a_split_product_has_the_same_bits_in_every_run(device):
    a, b = torch.randn(16, 16384, device=device).half(), torch.randn(16384, 64, device=device).half()
    first = ops.gemm(a, b, out_dtype=torch.float32)
    assert all(ops.gemm(a, b, out_dtype=torch.float32).equal(first) for _ in range(25))


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [1, 16, 128, 1000])
def test_launches_that_overlap_see_each_others_results(rows):
    """Each may start before the last has ended, and reuses memory that it read."""
    x, order = torch.randn(rows, 4096, device="cuda").bfloat16(), torch.randperm(4096, device="cuda")
    weight, expected = torch.eye(4096, device="cuda").bfloat16()[order], x
    ops.linear(x, weight)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = x
        for _ in range(50):
            out = ops.linear(out, weight)
    graph.replay()
    for _ in range(50):
        expected = expected[:, order]
    assert_exact(out, expected)


@pytest.mark.parametrize("activation", ["relu", "silu", "gelu_tanh"])
def test_named_activations_and_their_slopes_are_pytorchs(activation):
    x = torch.tensor([[-30.0], [-1.5], [0.0], [0.7], [30.0]], dtype=torch.float64, requires_grad=True)
    expected = functional.gelu(x, approximate="tanh") if "gelu" in activation else getattr(functional, activation)(x)
    actual = ops.linear(x, torch.ones(1, 1, dtype=torch.float64), activation=activation)
    torch.testing.assert_close(*((y, *torch.autograd.grad(y.sum(), x)) for y in (actual, expected)))


def test_a_second_derivative_is_right_or_refused():
    x, weight = (torch.randn(3, 4, dtype=torch.float64, requires_grad=True) for _ in range(2))
    assert torch.autograd.gradgradcheck(ops.linear, (x, weight), fast_mode=True)
    (slope,) = torch.autograd.grad(ops.linear(x, weight, activation="silu").sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="linear_backward"):
        torch.autograd.grad(slope.square().sum(), weight)


def test_autocast_gives_the_dtypes_that_pytorch_does():
    x, weight, bias, residual = (torch.randn(shape, requires_grad=True) for shape in [(4, 8), (6, 8), (6,), (4, 6)])
    with torch.autocast("cpu"):
        ours = ops.matmul(x, weight.T), ops.linear(x, weight, bias, residual=residual), ops.dot(bias, bias)
        theirs = x @ weight.T, functional.linear(x, weight, bias) + residual
    assert [y.dtype for y in ours] == [theirs[0].dtype, theirs[1].dtype, torch.float32]
    gradients = (torch.autograd.grad(y[1].sum(), (x, weight, bias, residual)) for y in (ours, theirs))
    torch.testing.assert_close(*gradients, rtol=0.02, atol=0.02)


def test_a_layer_compiles_once_for_any_number_of_rows():
    def layer(x, weight):
        return ops.matmul(ops.linear(x, weight, activation="relu"), weight)

    torch.compiler.reset()
    compiled, weight = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager"), whole("cpu", 6, 4)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for x in whole("cpu", 2, 3, 4), whole("cpu", 5, 9, 4):
            assert_exact(compiled(x, weight), (x @ weight.T).relu() @ weight)


@pytest.fixture
def force(monkeypatch):
    """Makes small products use a tiling that only large ones would choose."""
    monkeypatch.setattr(launches, "_plan", launches._plan.__wrapped__)
    return lambda tiling: monkeypatch.setattr(launches, "choose_tiling", lambda *_: tiling)


@on_gpus
@pytest.mark.parametrize(
    "tiling",
    [Tiling(112, 128, 64, cluster=2, packs=(True, False)), Tiling(256, 176, 64, splits=3), Tiling(192, 192, 64, 4)],
    ids=repr,
)
def test_large_tiles(device, force, tiling):
    force(tiling)
    x, weight = whole(device, 300, 200), whole(device, 184, 200)
    assert_exact(ops.linear(x, weight), x.double() @ weight.double().T)


@on_gpus
@pytest.mark.parametrize("tiling", [Tiling(16, 256, 64, 6), Tiling(64, 96, 128, 5, splits=2, cluster=2)], ids=repr)
def test_tiles_for_few_rows(device, force, tiling):
    force(tiling)
    x, weight = whole(device, tiling.rows * tiling.cluster - 3, 520), whole(device, 300, 520)
    assert_exact(ops.linear(x, weight), x.double() @ weight.double().T)


@on_gpus
def test_wide_tiles_find_their_block_scales(device, force):
    force(Tiling(128, 256, 128, 4, cluster=2))
    a, b = (whole(device, rows, 1200, dtype=torch.float8_e4m3fn) for rows in (8, 1100))
    scales = [(2 ** whole(device, rows, 12, dtype=torch.float32))[:, :10] for rows in (8, 9)]
    left = a.double() * scales[0].repeat_interleave(128, 1)[:, :1200]
    right = b.double() * scales[1].contiguous().kron(torch.ones(128, 128, device=device))[:1100, :1200]
    assert_exact(ops.scaled_mm(a, b.T, scales[0], scales[1].T, out_dtype="float32"), left @ right.T)


def test_nearby_sizes_share_a_few_kernels():
    kinds = {
        (kernel, *(arg for arg in args if isinstance(arg, int)))
        for rows in range(1000, 1101)
        for kernel, _, args in launches_on_h100(ops.linear, (rows, 4096), (4096, 4096))
    }
    assert len(kinds) <= 3


@pytest.mark.parametrize("shape", [(1, 4096, 14336), (128, 4096, 14336), (1024, 6144, 4096), (777, 3336, 1111)])
def test_real_sizes_spread_over_the_gpu_and_keep_every_fast_path(shape):
    m, n, k = shape
    noted = launches_on_h100(ops.linear, (m, k), (n, k))
    assert max(math.prod(grid) for _, grid, _ in noted) >= 64
    for kernel, _, args in noted:
        assert not [remark for remark in tw.compile(kernel, args, target="sm_90").remarks if remark.declined]


def zeros(*shape, dtype=torch.float32):
    return torch.zeros(shape, dtype=dtype)


BYTES, FLOATS = zeros(4, 256, dtype=torch.int8), zeros(4, 256, dtype=torch.float8_e4m3fn)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ops.matmul(zeros(2, 3), zeros(4, 5)), ValueError, "`b` must have 3 rows"),
        (lambda: ops.matmul(zeros(2, 3, 3), zeros(4, 3, 3)), ValueError, "batch axes of `b`"),
        (lambda: ops.matmul(zeros(), zeros(1)), ValueError, "`a` must have at least one axis"),
        (lambda: ops.matmul(zeros(2), zeros(2).half()), TypeError, "`b` must have the dtype float32"),
        (lambda: ops.gemm(zeros(2, 3), zeros(3, 4), zeros(4, 2)), ValueError, r"`c` must have the shape \(2, 4\)"),
        (lambda: ops.gemm(zeros(2, 3), zeros(3, 4), out_dtype=np.float16), TypeError, "`out_dtype` must be float32"),
        (lambda: ops.gemm(BYTES, BYTES.T, alpha=0.5), ValueError, "`alpha` must be a whole number"),
        (lambda: ops.gemm(zeros(2, 2), zeros(2, 2), beta="1"), TypeError, "`beta` must be a number"),
        (lambda: ops.gemv(zeros(2, 3), zeros(3), trans=True), ValueError, r"`x` must have the shape \(2\)"),
        (lambda: ops.dot(zeros(2), zeros(3)), ValueError, "`y`"),
        (lambda: ops.axpy(zeros(2), zeros(3)), ValueError, "`y`"),
        (lambda: ops.linear(zeros(2, 3), zeros(3, 4)), ValueError, r"`weight` must have the shape \(outputs, 3\)"),
        (lambda: ops.linear(zeros(2, 3), zeros(4, 3), activation="swish"), ValueError, "`activation` must be one of"),
        (lambda: ops.linear(zeros(2, 3), zeros(4, 3), up_weight=zeros(5, 3)), ValueError, "`up_weight`"),
        (lambda: ops.scaled_mm(FLOATS, FLOATS.T, zeros(4), zeros(1)), ValueError, r"`scale_a`.*\(4, 1\) or \(4, 2\)"),
        (lambda: ops.scaled_mm(FLOATS, FLOATS.T, zeros(4, 2), zeros(1, 4)), ValueError, r"`scale_b`.*\(2, 1\)"),
        (lambda: ops.scaled_mm(BYTES, FLOATS.T, zeros(), zeros()), TypeError, "`b` must have the dtype int8"),
    ],
)
def test_a_wrong_argument_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
