"""Grouped products, routing and the layer of experts, where the table's cases do not reach."""

import numpy as np
import pytest
import torch

from tilewright import ops
from tilewright._bench.operators import TABLE
from tilewright._bench.operators.entries import copied, in_float64, relative_error
from tilewright.ops._experts import grouped


def assert_right(name, tolerance=1e-5, **arguments):
    out = getattr(ops, name)(**arguments)
    assert relative_error(out, TABLE[name].reference(**copied(arguments, in_float64))) <= tolerance
    return out


def layer(tokens, experts, k, hidden=8, inner=12, **options):
    return {
        "hidden_states": torch.randn(tokens, hidden, **options),
        "w1": torch.randn(experts, 2 * inner, hidden, **options) / hidden**0.5,
        "w2": torch.randn(experts, hidden, inner, **options),
        "topk_weights": torch.rand(tokens, k, **options),
        "topk_ids": torch.randint(max(experts, 1), (tokens, k), device=options.get("device")),
    }


@pytest.mark.parametrize("shapes", [((40, 5), (300, 5, 6)), ((300, 6, 5), (5, 40)), ((6, 40), (40, 5))])
def test_each_axis_can_be_grouped_and_most_groups_empty(shapes):
    a, b = map(torch.randn, shapes)
    assert_right("grouped_mm", mat_a=a, mat_b=b, offs=torch.randint(38, (300,)).sort().values)


@pytest.mark.parametrize("stacked", [True, False])
def test_a_group_is_untouched_by_its_neighbours_nans(stacked):
    a, offs = torch.ones(40, 5), torch.tensor([3, 6])
    a[3:] = torch.nan
    if stacked:
        out = ops.grouped_mm(a, torch.ones(2, 5, 6), offs)
        assert (out[:3] == 5).all() and out[3:6].isnan().all() and (out[6:] == 0).all()
    else:
        assert (ops.grouped_mm(a.T, a, offs)[0] == 3).all()


def test_offsets_are_clamped_to_the_array():
    a, b = torch.randn(40, 5), torch.randn(3, 5, 6)
    torch.testing.assert_close(ops.grouped_mm(a, b, torch.tensor([-7, 2**40, 2**41])), a @ b[1])


def test_ties_go_to_the_lower_expert_and_the_lower_group():
    logits = np.float32([[0] * 8, [1, 2, 1, 2, 2, 1, 2, 1], [-np.inf] * 7 + [0]])
    assert ops.topk_routing(logits, 3)[1].tolist() == [[0, 1, 2], [1, 3, 4], [7, 0, 1]]
    weights, ids = ops.topk_routing(logits, 3, num_expert_group=4, topk_group=2, renormalize=True)
    assert ids.tolist() == [[0, 1, 2], [1, 3, 0], [7, 0, 1]]
    np.testing.assert_allclose(weights[[0, 2]], [[1 / 3] * 3, [1, 0, 0]], rtol=1e-6)


def test_one_expert_may_get_every_token_and_absent_ones_add_nothing():
    arguments = layer(2100, 3, 2)
    arguments["topk_ids"][:, 0] = 1
    arguments["topk_ids"][:, 1] = torch.tensor([-1, 3, 1, 2**32]).repeat(525)
    arguments["topk_weights"][0, 1] = arguments["w1"][0] = arguments["w2"][2] = torch.nan
    assert assert_right("fused_moe", **arguments).isfinite().all()


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(1, 64, 8, 512, 256), (3000, 16, 4, 1024, 1000), (300, 200, 6, 250, 123)])
def test_every_tile_is_right_and_repeats_on_a_gpu(shape):
    arguments = layer(*shape, device="cuda", dtype=torch.bfloat16)
    assert torch.equal(assert_right("fused_moe", 8e-3, **arguments), ops.fused_moe(**arguments))


@pytest.mark.parametrize("target", ["emulate:sm_90", pytest.param("sm_90", marks=pytest.mark.gpu)], indirect=True)
def test_rows_that_many_tiles_read_are_first_copied_into_order(device, monkeypatch):
    monkeypatch.setattr(grouped, "_TILES_TO_COPY", 1)
    monkeypatch.setattr(grouped, "_BAND", 4)
    arguments = layer(200, 2, 2, 64, 136, device=device, dtype=torch.bfloat16)
    arguments["topk_ids"][::7, 1] = -1
    assert_right("fused_moe", 8e-3, **arguments)


def test_empty_work():
    for shape in (0, 3, 2), (4, 0, 2), (4, 3, 2, 8, 0):
        assert torch.equal(ops.fused_moe(**layer(*shape)), torch.zeros(shape[0], 8))
    for m, groups, k in (0, 2, 5), (40, 0, 5), (40, 2, 0):
        out = ops.grouped_mm(torch.ones(m, k), torch.ones(groups, k, 6), torch.full((groups,), m))
        assert torch.equal(out, torch.zeros(m, 6))
    assert ops.topk_routing(np.ones((0, 8), np.float32), 3)[1].shape == (0, 3)


def test_mistakes_are_named():
    a, offs, arguments = torch.ones(4, 8), torch.tensor([1, 4]), layer(4, 3, 2)
    for name, call in [
        ("mat_b", lambda: ops.grouped_mm(a, torch.ones(3, 8, 2), offs)),
        ("mat_b", lambda: ops.grouped_mm(torch.ones(2, 4, 8), torch.ones(2, 8, 2), offs)),
        ("topk", lambda: ops.topk_routing(a, 3, num_expert_group=4)),
        ("topk_group", lambda: ops.topk_routing(a, 1, topk_group=2)),
        ("num_expert_group", lambda: ops.topk_routing(a, 1, num_expert_group=3)),
        ("scoring_func", lambda: ops.topk_routing(a, 1, scoring_func="tanh")),
        ("w1", lambda: ops.fused_moe(**arguments | {"w1": arguments["w2"]})),
        ("activation", lambda: ops.fused_moe(**arguments, activation="swish")),
    ]:
        with pytest.raises(ValueError, match=f"`{name}`"):
            call()
