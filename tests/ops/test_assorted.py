"""Top-k, sampling, mHC, Engram and the FFT: what the table's cases cannot show."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tilewright import ops
from tilewright._bench.operators import TABLE

natively = pytest.mark.parametrize("target", ["cpu", pytest.param("sm_90", marks=pytest.mark.gpu)], indirect=True)


@natively
@pytest.mark.parametrize(("k", "dtype"), [(33, torch.float32), (1500, torch.float32), (33, torch.bfloat16)])
def test_topk_is_the_start_of_a_stable_sort_whatever_the_order(device, k, dtype):
    rising = torch.arange(30_000.0, device=device)
    special = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0], device=device)[torch.randint(5, (30_000,))]
    x = torch.stack([rising, -rising, 0 * rising, torch.randn_like(rising).round(decimals=1), special]).to(dtype)
    for rows in x, x[3:4]:  # blocks share a lone row
        expected = rows.cpu().sort(descending=True, stable=True).indices[:, :k].to(device)
        values, indices = ops.topk(rows, k, sorted=k < 100)
        assert torch.equal(*((indices, expected) if k < 100 else (indices.sort()[0], expected.sort()[0])))
        assert_close(values, rows.gather(1, indices), equal_nan=True)


@natively
@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, [1, 4, 0, 2, 3]),
        ({"temperature": 0.5}, [1, 16, 0, 4, 9]),
        ({"top_p": 0.75}, [0, 4, 0, 2, 3]),
        ({"top_p": 0.0}, [0, 1, 0, 0, 0]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4, 0, 0, 3]),
    ],
)
def test_tokens_are_drawn_as_often_as_they_should_be(device, options, shares):
    logits = torch.tensor([1.0, 4, 0, 2, 3], device=device).log().expand(20_000, 5)
    counts = ops.sample(logits, **options).bincount(minlength=5).cpu()
    assert_close(counts / 20_000, torch.tensor(shares) / sum(shares), rtol=0.12, atol=0)


@natively
def test_each_row_of_a_large_vocabulary_has_its_own_options(device):
    logits, tokens = torch.full((601, 20_000), -math.inf, device=device), [5, 9000, 19_999]
    logits[:600, tokens], logits[:, 7] = torch.tensor([0.3, 0.5, 0.2], device=device).log(), math.nan
    temperature, top_p = torch.ones(2, 601, device=device)
    temperature[:200], top_p[200:400] = 0, 0.7
    drawn = ops.sample(logits, temperature=temperature, top_p=top_p, seed=1)
    assert [set(part.tolist()) for part in drawn.split(200)] == [{9000}, {5, 9000}, set(tokens), {-1}]


@natively
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mhc_loses_no_bits_of_its_weight_to_narrow_streams(device, dtype):
    residual, weight, scale, bias = (torch.randn(x, device=device) for x in [(70, 4, 72), (24, 288), 3, 24])
    arrays = residual.to(dtype), weight / 17, scale, bias
    expected = TABLE["mhc_pre"].reference(*(x.double() for x in arrays))
    assert_close(ops.mhc_pre(*arrays)[:2], expected[:2], check_dtype=False, rtol=0, atol=1e-5)


@pytest.mark.parametrize(("length", "dtype"), [(1, np.complex64), (4096, np.complex128)])
def test_fft_of_complex_arrays_and_in_several_launches(length, dtype):
    x = (np.random.default_rng(0).standard_normal((length, 3, 2)) @ [1, 1j]).astype(dtype).T
    np.testing.assert_allclose(ops.fft(x), np.fft.fft(x), atol=1e-11)
    np.testing.assert_array_equal(ops.fft(torch.from_numpy(x)), ops.fft(x))


@pytest.mark.gpu
@pytest.mark.parametrize("length", [64, 4096, 2**20])
def test_fft_is_as_precise_as_its_dtype(length):
    x = torch.randn(2, length, dtype=torch.complex64, device="cuda")
    exact = torch.fft.fft(x.cdouble())
    assert (ops.fft(x) - exact).norm() < 1e-6 * exact.norm()


X = np.ones((2, 3, 6), np.float32)


@pytest.mark.parametrize(
    ("words", "call"),
    [
        ("`k` must be from 0 to 6", lambda: ops.topk(X, 7)),
        ("`ends`", lambda: ops.topk(X, 1, ends=np.arange(3))),
        ("`top_p`", lambda: ops.sample(X, top_p=1.5, seed=0)),
        ("`top_k`", lambda: ops.sample(X, top_k=0, seed=0)),
        ("`top_k` must be at most", lambda: ops.sample(np.ones(6000, np.float32), top_k=5000, seed=0)),
        ("`temperature`", lambda: ops.sample(X, temperature=X[0, 0], seed=0)),
        (r"`weight` must have the shape \(15, 18\)", lambda: ops.mhc_pre(X, X[0], X[0, :, 0], X[0, 0])),
        ("`comb`", lambda: ops.mhc_post(X[:, 0], X, X[..., 0], X)),
        ("`dilation`", lambda: ops.engram(X, X, X, *X[0], X[0], dilation=0)),
        ("power of two", lambda: ops.fft(X.astype(np.complex64))),
        ("must be complex", lambda: ops.fft(X)),
        ("is a scalar", lambda: ops.fft(np.array(1j))),
    ],
)
def test_a_mistake_is_named(words, call):
    with pytest.raises(ValueError, match=words):
        call()
