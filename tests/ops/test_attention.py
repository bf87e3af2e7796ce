"""What the table cannot say of attention: its corners, its errors and its repeatability."""

import math

import pytest
import torch
from torch.nn import functional

import tilewright as tw
from tilewright import ops
from tilewright._bench.operators import attention as table

natively = pytest.mark.parametrize("target", ["cpu", pytest.param("sm_90", marks=pytest.mark.gpu)], indirect=True)


def random(device, *shape, count=3, dtype=torch.float16):
    return [torch.randn(shape, device=device).to(dtype).requires_grad_() for _ in range(count)]


def test_a_query_that_sees_no_key_gives_zeros(device):
    (q,), (k,) = random(device, 1, 4, 1, 64, count=1), random(device, 1, 2, 1, 64, count=1)
    out, lse = ops.attention(q, k, torch.ones_like(k), True, return_lse=True)
    assert out[0, :, 0].tolist() == [[value] * 64 for value in (0, 0, 1, 1)]
    assert lse[0, 0, :2].tolist() == [-math.inf] * 2 and lse[0, 0, 2:].isfinite().all()
    assert all(x.isfinite().all() for x in torch.autograd.grad(out.sum(), (q, k)))


@pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 5, 5), (1, 0, 5), (1, 5, 0)])
def test_empty_work(device, batch, queries, keys):
    (q,), (k, v) = random(device, batch, queries, 2, 64, count=1), random(device, batch, keys, 1, 64, count=2)
    out = ops.attention(q, k, v)
    assert out.shape == q.shape and not any(x.any() for x in (out, *torch.autograd.grad(out.sum(), (q, k, v))))


def test_nan_in_one_packed_sequence_stays_there(device):
    q, k, v = (x.detach() for x in random(device, 9, 2, 64))
    for x in q, k, v:
        x[3:] = math.nan
        x.requires_grad_()
    starts = torch.tensor([0, 0, 3, 9], dtype=torch.int32, device=device)
    out = ops.attention_varlen(q, k, v, starts, starts, 6, 6)
    expected = table.attend(*(x[:3].double() for x in (q, k, v)), 0)[0]
    found, wanted = ([x[:3].double() for x in (y, *torch.autograd.grad(y.sum(), (q, k, v)))] for y in (out, expected))
    torch.testing.assert_close(found, wanted, atol=5e-3, rtol=5e-3)


@natively
def test_more_sequences_than_a_grid_has_layers(device):
    (v,) = random(device, 65536 + 1, 1, 1, 8, count=1)
    assert torch.equal(ops.attention(v, v, v), v)


@natively
def test_any_strides_give_the_same(device):
    (fused,) = random(device, 2, 3, 70, 3, 41, count=1)
    q, k, v = fused[..., 1:].transpose(1, 2).unbind(3)
    k = k[:1].expand(2, -1, -1, -1)
    results = [ops.attention(*inputs, causal=True) for inputs in [(q, k, v), [x.contiguous() for x in (q, k, v)]]]
    torch.testing.assert_close(*([out, *torch.autograd.grad(out.sum(), fused)] for out in results))


@natively
def test_deterministic_gradients_repeat_bit_for_bit(device):
    (q,), (k, v) = random(device, 1, 300, 4, 128, count=1), random(device, 1, 2200, 1, 128, count=2)
    runs = [torch.autograd.grad(ops.attention(q, k, v, deterministic=True).square().sum(), (q, k, v)) for _ in range(4)]
    assert all(torch.equal(*pair) for other in runs[1:] for pair in zip(runs[0], other, strict=True))


def test_a_mask_may_differ_by_sequence_and_hide_whole_tiles(device):
    inputs = random(device, 2, 520, 1, 16)
    options = {"mask_mod": table.prefix, "aux_tensors": [torch.tensor([0, 400], device=device)]}
    expected = table.ENTRIES[0].reference(*(x.double() for x in inputs), **options)
    torch.testing.assert_close(ops.attention(*inputs, **options).double(), expected, atol=2e-3, rtol=2e-3)


def test_compiled_code_tells_closures_apart_and_takes_any_length():
    def scaled(factor):
        return lambda score, *indices: score * factor

    torch.compiler.reset()
    compiled = torch.compile(lambda q, mod: ops.attention(q, q, q, score_mod=mod), fullgraph=True, backend="aot_eager")
    for factor, length in (0.5, 5), (3.0, 5), (3.0, 9):
        (q,) = random("cpu", 1, length, 1, 4, count=1, dtype=torch.float32)
        expected = functional.scaled_dot_product_attention(*[q.transpose(1, 2)] * 3, scale=factor / 2).transpose(1, 2)
        found = compiled(q, scaled(factor))
        torch.testing.assert_close(*([out, *torch.autograd.grad(out.sum(), q)] for out in (found, expected)))


def test_an_array_of_a_function_gets_no_silent_zero_gradient():
    q, slopes = random("cpu", 1, 3, 1, 4, count=1)[0], torch.ones(1, requires_grad=True)
    with pytest.raises(NotImplementedError, match="no gradient for `aux"):
        ops.attention(q, q, q, score_mod=table.alibi, aux_tensors=[slopes]).sum().backward()


def test_a_captured_value_may_not_change_before_the_backward_pass():
    (q,), slope = random("cpu", 1, 3, 1, 4, count=1), 1.0
    out = ops.attention(q, q, q, score_mod=lambda score, *indices: score * slope)
    slope = 3.0
    with pytest.raises(RuntimeError, match="has changed since the forward pass"):
        out.sum().backward()


def test_a_mask_of_integers_counts_as_true_or_false():
    q = torch.randn(1, 520, 1, 4)
    out = ops.attention(q, q, q, mask_mod=lambda batch, head, q_idx, kv_idx: 2 * (kv_idx <= q_idx))
    torch.testing.assert_close(out, ops.attention(q, q, q, causal=True))


Q = torch.zeros(1, 4, 4, 8)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"q": Q[0]}, ValueError, r"`q` must have the shape \(batch, length, heads, head size\)"),
        ({"k": Q[..., :4]}, ValueError, "`k` must have the shape"),
        ({"v": Q[:, :3]}, ValueError, "`v` must have the shape"),
        ({"k": Q[:, :, :3], "v": Q[:, :, :3]}, ValueError, "`k` has 3 heads"),
        ({"v": Q.half()}, TypeError, "`v` must have the dtype float32, but has float16"),
        ({"k": Q.numpy()}, ValueError, "`k` is a numpy array on cpu, but `q` is a torch array"),
        ({"sinks": torch.zeros(3)}, ValueError, "`sinks`"),
        ({"window_size": (-2, 0)}, ValueError, "`window_size`"),
        ({"window_size": 4}, TypeError, "`window_size`"),
        ({"window_size": (3, None)}, TypeError, "`window_size`"),
        ({"softmax_scale": torch.ones(())}, TypeError, "`softmax_scale` must be a number, not Tensor"),
        ({"softcap": -1.0}, ValueError, "`softcap`"),
        ({"softmax_scale": 0.0}, ValueError, "`softmax_scale`"),
        ({"causal": 0.1}, TypeError, "`causal`"),
        ({"mask_mod": Q}, TypeError, "`mask_mod`"),
        ({"aux_tensors": [1]}, TypeError, "`aux_tensors`"),
        ({"score_mod": lambda score: score}, tw.TileError, "argument"),
    ],
)
def test_a_wrong_argument_is_named(changes, error, message):
    with pytest.raises(error, match=message):
        ops.attention(**dict.fromkeys("qkv", Q) | changes)


@pytest.mark.parametrize("low", [-1e9, torch.finfo(torch.float32).min])
def test_a_huge_finite_score_hides_a_key(device, low):
    q, k, v = random(device, 1, 200, 1, 64)

    def pad(score, batch, head, q_idx, kv_idx):
        return tw.where((kv_idx < 150) | (q_idx < 3), low, score)

    out = ops.attention(q, k, v, score_mod=pad)
    expected = functional.scaled_dot_product_attention(*(x.transpose(1, 2) for x in (q, k[:, 150:], v[:, 150:])))
    torch.testing.assert_close(out[:, 3:], expected.transpose(1, 2)[:, 3:], atol=3e-3, rtol=0)
    torch.testing.assert_close(out[:, 0], v.mean(1), atol=3e-3, rtol=0)
    gradients = (torch.autograd.grad(x.square().sum(), (q, k, v)) for x in (out[:, 3:], expected[:, :, 3:]))
    torch.testing.assert_close(*gradients, atol=3e-2, rtol=0)
