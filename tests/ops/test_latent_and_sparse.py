"""What the table of operators cannot show of `mla_decode` and `block_sparse_attention`."""

import pytest
import torch

import tilewright as tw
from tilewright import ops
from tilewright._analysis.launches import plan_launch
from tilewright._analysis.profiles import named_profile
from tilewright._bench.operators import TABLE
from tilewright._bench.operators.decode import latent_case
from tilewright._bench.operators.entries import Maker, copied, in_float64, relative_error, results_of
from tilewright._bench.operators.sparse import sparse_case
from tilewright._explain.subjects import rehearse

natively = pytest.mark.parametrize("target", ["cpu", pytest.param("sm_90", marks=pytest.mark.gpu)], indirect=True)


def assert_right(function, arguments, clean=None):
    """The reference gets `clean` in place of some arguments."""
    expected = TABLE[function.__name__].reference(**copied(arguments | (clean or {}), in_float64))
    for actual, wanted in zip(results_of(function(**arguments)), results_of(expected), strict=True):
        assert relative_error(actual, wanted) < 1e-3


def latent(device, lengths, heads=20, **options):
    """Alike enough to the table's case to share its kernels."""
    return latent_case("", lengths, heads, **{"tokens": 2, "causal": True} | options).arguments(
        Maker(device, torch.half)
    )


def sparse(device, lengths, **options):
    return sparse_case("", lengths, (12, 2), 32, 3, 12, **{"counts": True} | options).arguments(
        Maker(device, torch.half)
    )


@natively
def test_unused_pages_are_never_read_and_a_page_outside_the_cache_is_zeros(device):
    arguments = latent(device, [130, 0, 700, 64])
    cache, table = arguments["k_cache"], arguments["block_table"]
    arguments["k_cache"] = torch.cat([cache, torch.full_like(cache[:1], torch.nan)])
    table[0, 3:], table[1], table[3, 1:] = len(cache), len(cache), -(2**31)
    cleared = cache.index_fill(0, table[2, 4:5].long(), 0)
    clean = {"k_cache": cleared, "block_table": table.clone()}
    table[2, 4] = len(cache) + 1
    assert_right(ops.mla_decode, arguments, clean)


@natively
def test_a_cache_with_no_axis_of_heads_and_a_key_that_is_all_value(device):
    arguments = latent(device, [9, 4], 3, page=5, sizes=(16, 16), softmax_scale=0.5, causal=False)
    assert_right(ops.mla_decode, arguments | {"k_cache": arguments["k_cache"][:, :, 0]}, arguments)


def test_hopper_holds_two_steps_of_the_latent_and_loads_each_once():
    described = copied(latent("meta", [256], 128, tokens=1), lambda x: tw.ArrayDescription(x.shape, x.dtype))
    (launch,) = rehearse(lambda: ops.mla_decode(**described, num_splits=1), h100 := named_profile("h100"))
    rings = plan_launch(*launch, h100).plan.memory.loop_rings
    assert [(ring.slots, ring.slot_bytes) for ring in rings] == [(2, 64 * 64 * 2), (2, 64 * 512 * 2)]


@pytest.mark.gpu
@pytest.mark.parametrize(("heads", "page", "tokens"), [(128, 64, 1), (16, 16, 1), (32, 1, 1)])
@pytest.mark.parametrize("lengths", [[9000], [i * 37 % 600 for i in range(70)]], ids=["one", "ragged"])
def test_deepseek_s_shapes(lengths, heads, page, tokens):
    assert_right(ops.mla_decode, latent("cuda", lengths, heads, page=page, tokens=tokens))


@natively
def test_indices_may_be_invalid_or_repeated(device):
    arguments = sparse(device, [27, 0, 13])
    choices = torch.tensor([-(2**63), -1, 0, 1, 1, 2, 3, 4, 5, 2**31, 2**32, 2**63 - 1], device=device)
    arguments["block_indices"] = choices[torch.randint(len(choices), arguments["block_indices"].shape)]
    arguments["block_counts"] = arguments["block_counts"] * 2 - 1
    assert_right(ops.block_sparse_attention, arguments)


@natively
def test_other_sequences_and_blocks_that_no_token_selects_are_never_read(device):
    arguments = sparse(device, [19, 5, 16])
    arguments["block_indices"].masked_fill_(arguments["block_indices"] == 1, -1)
    expected, others = ops.block_sparse_attention(**arguments), [*range(19), *range(24, 40)]
    for name in "qkv":
        arguments[name][:, 19:24] = torch.nan
    for name in "kv":
        arguments[name][:, 12:19] = arguments[name][:, 36:] = torch.nan
    assert torch.equal(ops.block_sparse_attention(**arguments)[:, others], expected[:, others])


@natively
def test_the_last_queries_of_packed_sequences_with_many_choices_of_long_blocks(device):
    """More choices than are sorted at once, and more keys in a block than in a step."""
    case = sparse_case("", [700, 2, 300], (2, 1), 8, 40, 200, queries=9, value_size=24, block_counts=39, scale=0.5)
    arguments = case.arguments(Maker(device, torch.float32))
    arguments["cu_seqlens"] = torch.tensor([0, 3, 7, 9], device=device), arguments["cu_seqlens"]
    arguments["block_indices"].random_(-1, 5)
    assert_right(ops.block_sparse_attention, arguments)


@natively
@pytest.mark.parametrize(
    ("batch", "queries", "keys", "slots"), [(0, 4, 4, 3), (1, 0, 4, 3), (1, 4, 0, 3), (1, 4, 4, 0)]
)
def test_empty_work(device, batch, queries, keys, slots):
    q, k = torch.ones(batch, queries, 16, 8, device=device), torch.ones(batch, keys, 1, 8, device=device)
    indices = torch.zeros(batch, queries, 1, slots, dtype=torch.int32, device=device)
    assert torch.equal(ops.block_sparse_attention(q, k, k, indices), torch.zeros_like(q))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: {"k_cache": a["k_cache"][..., :512]}, "`k_cache` must have the shape"),
        (lambda a: {"k_cache": a["k_cache"].expand(-1, -1, 3, -1)}, "`k_cache` has 3 heads, which must divide the 20"),
        (lambda a: {"block_table": a["block_table"][:1]}, "`block_table` must have the shape"),
        (lambda a: {"cache_seqlens": a["cache_seqlens"][:1]}, "`cache_seqlens` must have the shape"),
        (lambda a: {"head_dim_v": 576}, "`head_dim_v` is 576"),
        (lambda a: {"head_dim_v": 0}, "`head_dim_v` is 0"),
        (lambda a: {"softmax_scale": -1.0}, "`softmax_scale`"),
    ],
)
def test_a_wrong_argument_of_latent_attention_is_named(change, message):
    arguments = latent("cpu", [20, 3])
    with pytest.raises(ValueError, match=message):
        ops.mla_decode(**arguments | change(arguments))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: {"q": a["q"].expand(2, -1, -1, -1)}, r"`q` must have the shape \(1,"),
        (lambda a: {"q": a["q"][:, :, :3]}, "`k` has 2 heads, which must divide the 3"),
        (lambda a: {"v": a["v"][:, :5]}, "`v` must have the shape"),
        (lambda a: {"block_indices": a["block_indices"][:, :, :1]}, "`block_indices` must have the shape"),
        (lambda a: {"block_counts": a["block_counts"][0]}, "`block_counts` must have the shape"),
        (lambda a: {"block_counts": -1}, "`block_counts` must not be negative"),
        (lambda a: {"block_size": 0}, "`block_size` must be positive"),
        (lambda a: {"scale": 0.0}, "`scale` must be positive"),
        (lambda a: {"cu_seqlens": a["cu_seqlens"][:0]}, "`cu_seqlens` must start with 0"),
        (lambda a: {"cu_seqlens": (a["cu_seqlens"], a["cu_seqlens"][:2])}, "`cu_seqlens` must have the shape"),
    ],
)
def test_a_wrong_argument_of_sparse_attention_is_named(change, message):
    arguments = sparse("cpu", [20, 3])
    with pytest.raises(ValueError, match=message):
        ops.block_sparse_attention(**arguments | change(arguments))
