"""What the table's cases leave out of the recurrent operators. Most run on the CPU alone, to save compiling."""

import math

import pytest
import torch

from tilewright import ops
from tilewright._bench.operators import TABLE
from tilewright._bench.operators.entries import Maker, copied, errors, in_float64, outcome, strided_copy
from tilewright._bench.operators.recurrent import convolution_case, linear_case, ssd_case
from tilewright.ops._recurrent import scan

pytestmark = pytest.mark.parametrize("target", ["cpu", pytest.param("sm_90", marks=pytest.mark.gpu)], indirect=True)


@pytest.fixture
def short_segments(monkeypatch):
    """As on a device with far more processors than there are heads."""
    monkeypatch.setattr(scan, "_span", lambda r, tiles, blocks: 2)


def assert_right(name, case, device, change=dict, slack=1):
    entry, arguments = TABLE[name], case.arguments(Maker(device, case.dtype))
    arguments |= change(**arguments)
    expected = outcome(entry.reference, copied(arguments, in_float64), case)
    found = errors(outcome(entry.function, copied(arguments, strided_copy), case), expected)
    assert all(error <= slack * entry.tolerance(case) for error in found.values()), found


def long_case(name):
    """Tests that share it share their kernels."""
    return linear_case(name, [400, 400], (2, 2), (64, 64), initial=True)


@pytest.mark.parametrize("name", ["gated_delta_rule", "gla"])
@pytest.mark.parametrize(("gate", "share"), [(-20, 1), (-20, 0.1), (-math.inf, 0.05), (-1e-4, 1)])
def test_any_decay_stays_accurate(device, short_segments, name, gate, share):
    assert_right(name, long_case(name), device, lambda g, **_: {"g": g.masked_fill(torch.rand_like(g) < share, gate)})


@pytest.mark.parametrize("name", ["delta_rule", "gated_delta_rule"])
@pytest.mark.parametrize("strength", [1e-3, 0.5, 1])
@pytest.mark.parametrize("period", [1, 3])
def test_keys_that_repeat_stay_accurate(device, short_segments, name, strength, period):
    def repeating(k, beta, **_):
        return {"k": k[:, torch.arange(k.shape[1]) % period], "beta": torch.full_like(beta, strength)}

    assert_right(name, long_case(name), device, repeating, slack=2)


@pytest.mark.parametrize(
    ("name", "case"),
    [
        (
            "delta_rule",
            linear_case(
                "delta_rule",
                [129, 0, 3, 256],
                (1, 2),
                (20, 70),
                packed=True,
                dtype=torch.float32,
                scale=0.3,
                use_qk_l2norm_in_kernel=True,
            ),
        ),
        (
            "gated_delta_rule",
            linear_case(
                "gated_delta_rule",
                [2, 0, 5],
                (2, 4),
                (20, 9),
                packed=True,
                initial=True,
                dtype=torch.float64,
                use_qk_l2norm_in_kernel=True,
            ),
        ),
        ("gla", linear_case("gla", [1, 1], (1, 2), (48, 100), initial=True, dtype=torch.float16)),
        (
            "ssd",
            ssd_case(
                [300, 1, 0], (2, 10), (24, 5), ("dt_bias",), packed=True, dtype=torch.float64, dt_limit=(0.01, 0.05)
            ),
        ),
        ("causal_conv1d", convolution_case((2, 5, 1), 4, initial=True, return_final_states=True, activation=None)),
        ("causal_conv1d", convolution_case((1, 3, 4500), 1, dtype=torch.float64, return_final_states=True)),
        ("causal_conv1d_update", convolution_case((2, 5, 11), 3, 6, dtype=torch.float32)),
    ],
)
def test_odd_sizes_and_other_dtypes(device, short_segments, name, case):
    assert_right(name, case, device)


def test_each_channel_may_have_its_own_skip(device):
    case = ssd_case([1, 1], (1, 2), (16, 8), ("state",), dtype=torch.float32, dt_softplus=False)
    assert_right("ssd_update", case, device, lambda x, dt, **_: {"D": torch.randn_like(x[0]), "dt": dt + 4})


def test_a_sequence_may_be_fed_in_pieces(device, short_segments):
    case = long_case("delta_rule")
    arguments = case.arguments(Maker(device, case.dtype))
    state, outs = arguments["initial_state"], []
    for start, stop in (0, 0), (0, 200), (200, 201), (201, 400):
        piece = (arguments[name][:, start:stop] for name in ("q", "k", "v", "beta"))
        out, state = ops.delta_rule(*piece, initial_state=state, output_final_state=True)
        outs.append(out)
    expected = outcome(TABLE["delta_rule"].reference, copied(arguments, in_float64), case)
    assert state.dtype == torch.float32
    assert max(errors({"result 0": torch.cat(outs, 1), "result 1": state}, expected).values()) < 1e-2


def test_a_packed_sequence_does_not_see_its_neighbours(device):
    case = TABLE["gated_delta_rule"].cases[0]
    arguments = case.arguments(Maker(device, case.dtype))
    length = int(arguments["cu_seqlens"][1])
    out, state = ops.gated_delta_rule(**arguments)
    for name in "q", "k", "v", "g", "beta":
        arguments[name][:, length:] = math.nan
    poisoned_out, poisoned_state = ops.gated_delta_rule(**arguments)
    assert torch.equal(out[:, :length], poisoned_out[:, :length]) and torch.equal(state[:2], poisoned_state[:2])


@pytest.mark.parametrize("shape", [(0, 9, 2, 8), (2, 9, 0, 8), (2, 9, 2, 0)])
def test_empty_work(device, shape):
    q, v = torch.ones(*shape[:2], 1, 4, device=device), torch.ones(shape, device=device)
    out, state = ops.delta_rule(q, q, v, v.sum(3))
    assert out.shape == shape and state is None


@pytest.mark.parametrize(
    ("name", "argument", "spoil"),
    [
        ("gla", "g", lambda g: g[..., 0]),
        ("gla", "g", lambda g: None),
        ("gla", "cu_seqlens", lambda _: torch.tensor([0, 100])),
        ("gated_delta_rule", "beta", lambda beta: None),
        ("gated_delta_rule", "initial_state", lambda state: state[:1]),
        ("gated_delta_rule", "cu_seqlens", lambda starts: starts[:0]),
        ("delta_rule", "v", lambda v: v[:, :, :1]),
        ("delta_rule", "scale", lambda _: math.nan),
        ("ssd", "D", lambda D: D[:, None]),
        ("ssd", "dt_limit", lambda _: (1.0, 0.0)),
        ("ssd_update", "state", lambda state: state.mT),
        ("causal_conv1d", "activation", lambda _: "relu"),
        ("causal_conv1d", "weight", lambda weight: weight[:, :0]),
        ("causal_conv1d_update", "conv_state", lambda state: state[..., :2]),
    ],
)
def test_a_wrong_argument_is_named(device, name, argument, spoil):
    case = TABLE[name].cases[0]
    arguments = case.arguments(Maker(device, case.dtype))
    with pytest.raises((TypeError, ValueError), match=f"`{argument}`"):
        TABLE[name].function(**arguments | {argument: spoil(arguments.get(argument))})
