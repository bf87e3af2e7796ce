"""What the table of operators cannot show of `attention_decode`."""

import pytest
import torch
import torch._inductor.config

from tilewright import ops
from tilewright._bench.operators.decode import ENTRIES, decode_case
from tilewright._bench.operators.entries import Maker, copied, in_float64, relative_error

ENTRY = ENTRIES[0]
natively = pytest.mark.parametrize("target", ["cpu", pytest.param("sm_90", marks=pytest.mark.gpu)], indirect=True)


def arguments_for(device, lengths, page=16, **options):
    """Alike enough to the table's first case to share its kernels."""
    case = decode_case("", lengths, (8, 2), 64, page, **{"new": 1} | options)
    return case.arguments(Maker(device, torch.float16))


def assert_right(actual, arguments):
    assert relative_error(actual, ENTRY.reference(**copied(arguments, in_float64))) < 1e-3


@pytest.mark.parametrize("page", [16, 3])
def test_what_lies_past_a_length_is_never_read(device, page):
    lengths = [3, 0, 600, 127, 128]
    arguments = arguments_for(device, lengths, page)
    for batch, length in enumerate(lengths):
        last, row = arguments["block_table"][batch, length // page], length % page
        arguments["k_cache"][last, row:] = arguments["v_cache"][last, row:] = torch.nan
    # The unused entries point at the NaN, or anywhere.
    arguments["block_table"][0, 2::2], arguments["block_table"][1, 1:] = arguments["block_table"][1, 0], -(2**31)
    assert_right(ops.attention_decode(**arguments), arguments)


def test_pages_before_the_window_may_have_been_given_away(device):
    arguments = arguments_for(device, [1000, 5], window_size=(600, 0))
    expected = copied(arguments, torch.clone)
    arguments["v_cache"][arguments["block_table"][0, :25]] = torch.nan
    assert_right(ops.attention_decode(**arguments), expected)


@natively
def test_a_query_with_no_key_gives_zeros(device):
    arguments = arguments_for(device, [2, 0, 700], tokens=4, new=0, causal=True)
    arguments["v_cache"].fill_(1)
    out, lse = ops.attention_decode(**arguments, return_lse=True)
    sees = torch.tensor([[0, 0, 1, 1], [0] * 4, [1] * 4], device=device, dtype=torch.bool)
    torch.testing.assert_close(out, sees[..., None, None].expand_as(out).half())
    assert torch.equal(lse.isneginf(), ~sees[:, None].expand_as(lse))


def test_lengths_are_clamped_and_tokens_that_do_not_fit_are_dropped(device):
    arguments = arguments_for(device, [639, 639, 639])
    arguments["cache_seqlens"] = torch.tensor([640, 2**31 - 1, -7], device=device, dtype=torch.int32)
    expected = copied(arguments, torch.clone)
    for side in "kv":
        expected[f"{side}_cache"][expected["block_table"][2, 0], 0] = expected.pop(side)[2, 0]
    expected["cache_seqlens"] = torch.tensor([640, 640, 1])
    assert_right(ops.attention_decode(**arguments), expected)
    assert all(torch.equal(arguments[name], expected[name]) for name in ("k_cache", "v_cache"))


@natively
def test_with_one_split_a_sequence_is_the_same_in_any_batch(device):
    arguments = arguments_for(device, [900, 40, 1500], num_splits=1)
    alone = arguments | {name: arguments[name][2:] for name in ("q", "k", "v", "cache_seqlens", "block_table")}
    assert torch.equal(ops.attention_decode(**alone), ops.attention_decode(**arguments)[2:])


@natively
def test_more_sequences_than_are_planned_at_once(device):
    arguments = arguments_for(device, [i % 3 for i in range(255)] + [600, 1])
    assert_right(out := ops.attention_decode(**arguments), arguments)
    assert torch.equal(out, ops.attention_decode(**arguments))


@natively
@pytest.mark.parametrize("length", [None, 0, 25])
def test_one_length_for_all_and_strided_caches(device, length):
    q, caches = torch.randn(2, 1, 2, 8, device=device), torch.randn(2, 2, 1, 40, 8, device=device).transpose(2, 3)
    arguments = {"q": q, "k_cache": caches[0], "v_cache": caches[1], "cache_seqlens": length}
    assert_right(ops.attention_decode(**arguments), arguments)


@pytest.mark.parametrize(("batch", "tokens", "pages"), [(0, 1, 3), (2, 0, 3), (2, 1, 0)])
def test_empty_work(device, batch, tokens, pages):
    q, cache = torch.ones(batch, tokens, 2, 8, device=device), torch.ones(pages, 16, 1, 8, device=device)
    table = torch.zeros(batch, pages, dtype=torch.int64, device=device)
    assert torch.equal(ops.attention_decode(q, cache, cache, block_table=table), torch.zeros_like(q))


def test_a_cache_that_is_only_read_stays_good_for_autograd():
    exponents = torch.zeros(2, 40, 1, 8, requires_grad=True)
    cache = exponents.exp()
    ops.attention_decode(torch.ones(2, 1, 2, 8), cache.detach(), cache.detach())
    cache.sum().backward()
    assert torch.equal(exponents.grad, cache)


@natively
@pytest.mark.filterwarnings("ignore:`torch.jit.script_method` is deprecated")
@torch._inductor.config.patch({"fx_graph_cache": False, "cpp.vec_isa_ok": False})
def test_inductor_appends_to_two_views_of_one_cache_with_dynamic_shapes(device):
    def step(both, **others):
        return ops.attention_decode(k_cache=both[0], v_cache=both[1], **others)

    arguments = arguments_for(device, [700, 0, 15, 64])
    arguments["both"] = torch.stack([arguments.pop("k_cache"), arguments.pop("v_cache")])
    expected = copied(arguments, torch.clone)
    assert torch.equal(torch.compile(step, fullgraph=True, dynamic=True)(**arguments), step(**expected))
    assert torch.equal(arguments["both"], expected["both"])


@pytest.mark.gpu
def test_a_graph_follows_the_lengths():
    arguments = arguments_for("cuda", [5000] * 6)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = ops.attention_decode(**arguments)
    for lengths in [5000] * 6, [0, 1, 4999, 63, 64, 700], [0] * 6:
        arguments["cache_seqlens"].copy_(torch.tensor(lengths))
        graph.replay()
        assert_right(out, arguments)


@pytest.mark.gpu
def test_a_huge_batch_at_the_far_end_of_a_huge_cache():
    cache = torch.empty(2**20 + 4, 16, 2, 64, device="cuda", dtype=torch.float16)
    arguments = arguments_for("cuda", [40], new=0)
    cache[-3:] = arguments["v_cache"] = arguments["k_cache"]
    q, table = arguments["q"].expand(70_000, -1, -1, -1), (arguments["block_table"] + 2**20 + 1).expand(70_000, -1)
    out = ops.attention_decode(q, cache, cache, cache_seqlens=40, block_table=table)
    assert_right(out[:1], arguments)
    assert torch.equal(out, out[:1].expand_as(out))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: {"v": None}, "`v` is missing"),
        (lambda a: {"cache_seqlens": None}, "`cache_seqlens` must say where"),
        (lambda a: {"cache_seqlens": 32}, "`cache_seqlens` is 32, but the cache holds 32 tokens, and 1 are new"),
        (lambda a: {"cache_seqlens": a["cache_seqlens"][:1]}, r"`cache_seqlens` must have the shape \(2\)"),
        (lambda a: {"block_table": a["block_table"][:1]}, "`block_table` must have the shape"),
        (lambda a: {"block_table": None}, r"`k_cache` must have the shape \(2, capacity"),
        (lambda a: {"v_cache": a["v_cache"][:, :8]}, "`v_cache` must have the shape"),
        (lambda a: {"q": a["q"][:, :, :3]}, "`k_cache` has 2 heads, which must divide the 3 of `q`"),
        (lambda a: {"window_size": (-2, 0)}, "`window_size`"),
    ],
)
def test_a_wrong_argument_is_named_and_the_cache_is_left_alone(change, message):
    arguments = arguments_for("cpu", [20, 3])
    before = arguments["k_cache"].clone()
    with pytest.raises(ValueError, match=message):
        ops.attention_decode(**arguments | change(arguments))
    assert torch.equal(arguments["k_cache"], before)
