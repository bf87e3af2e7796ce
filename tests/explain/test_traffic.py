"""What the model counts, against counts that are worked out here."""

from collections import OrderedDict

import numpy as np
import pytest
from attention import attention_kernel
from explained import Int, arrays_of, bf16, explain, explain_matmul, f32, line_of

import tilewright as tw
from tilewright._analysis.caches import shared_capacity_bytes
from tilewright._analysis.profiles import named_profile
from tilewright._analysis.reuse import Reuse


@pytest.fixture(autouse=True)
def no_advice(monkeypatch):
    """It takes most of a report's time."""
    monkeypatch.setattr("tilewright._explain.reporting.advise", lambda subject: ())


def test_a_ragged_product():
    m, n, k = 1000, 776, 520
    explanation = explain_matmul(m, n, k, (128, 128, 64))
    a, b, c = arrays_of(explanation).values()
    assert (a["read_bytes"], b["read_bytes"], c["read_bytes"]) == (2 * m * k * 7, 2 * k * n * 8, 0)
    assert (a["written_bytes"], b["written_bytes"], c["written_bytes"]) == (0, 0, 2 * m * n)
    assert [x["footprint_bytes"] for x in (a, b, c)] == pytest.approx([2 * m * k, 2 * k * n, 2 * m * n], rel=0.01)
    assert (a["fits_l2"], b["fits_l2"], c["fits_l2"]) == (True, True, None)
    _, loop = explanation.to_dict()["steps"]
    rate = named_profile("h100").tensor_flops_per_cycle["bfloat16"]
    assert (loop["count"], loop["busy_cycles"]["tensor"]) == (9, 2 * 128 * 128 * 64 / rate)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_reads_the_keys_that_it_may_see(causal):
    q, k = bf16(2, 8, 1024, 128), bf16(2, 2, 1024, 128)
    found = arrays_of(explain(attention_kernel, (8, 8, 2), q, k, k, q, 1.0, causal, 128, 128, 128))
    tiles = sum(i + 1 if causal else 8 for i in range(8)) * 8 * 2
    assert found["k"]["read_bytes"] == found["v"]["read_bytes"] == tiles * 128 * 128 * 2
    assert found["k"]["footprint_bytes"] == 2 * 2 * 1024 * 128 * 2


def test_one_launch_has_one_report_wherever_its_arrays_lie():
    q = bf16(2, 4, 1024, 128)
    assert (
        len({explain(attention_kernel, (8, 4, 2), q, q, q, q, 1.0, True, 128, 128, 128).to_json() for _ in range(4)})
        == 1
    )


@tw.kernel
def sum_rows(x, lengths, out):
    total = tw.zeros((1, 256), tw.float32)
    for j in range(tw.load(lengths, tw.bid(0), ())):
        total += tw.load(x, (tw.bid(0), j), (1, 256))
    tw.store(out, (tw.bid(0), 0), total)


def test_real_arrays_decide_the_lengths_of_loops():
    lengths = np.random.default_rng(0).integers(0, 40, 100, np.int32)
    known = explain(sum_rows, 100, f32(100, 40 * 256), lengths, f32(100, 256))
    assert arrays_of(known)["x"]["read_bytes"] == lengths.sum() * 1024
    assert not any("not known" in each for each in known.to_dict()["assumptions"])
    guessed = explain(sum_rows, 100, f32(100, 40 * 256), (100, tw.int32), f32(100, 256))
    assert any(f"`for` on line {line_of(sum_rows, 2)} depends" in each for each in guessed.to_dict()["assumptions"])


@tw.kernel
def sum_triangle(x, out):
    total = tw.zeros((1, 128), tw.float32)
    for j in range(64):
        if j <= tw.bid(0) % 64:
            total += tw.load(x, (tw.bid(0), j), (1, 128))
    tw.store(out, (tw.bid(0), 0), total)


def test_a_branch_in_a_sampled_loop_keeps_its_share():
    blocks = 64 * 200
    found = arrays_of(explain(sum_triangle, blocks, f32(blocks, 64 * 128), f32(blocks, 128)))
    assert found["x"]["read_bytes"] == pytest.approx(blocks * 32.5 * 512, rel=0.03)


@tw.kernel
def halving(x, n):
    while n > 1:
        tw.store(x, n, tw.zeros(64, tw.float32))
        n = n // 2


def test_a_while_loop_is_followed():
    assert arrays_of(explain(halving, 1, f32(64 * 2000), 1024))["x"]["written_bytes"] == 10 * 256


@tw.kernel
def take_rows(table, rows, out, D: Int):
    row = tw.load(rows, tw.bid(0), ())
    tw.store(out, (tw.bid(0), 0), tw.load(table, (row, 0), (1, D)))


def test_the_footprint_of_a_look_up_is_its_distinct_rows():
    rows = np.random.default_rng(1).integers(0, 300, 500, np.int32)
    table = arrays_of(explain(take_rows, 500, bf16(9000, 512), rows, bf16(500, 512), 512))["table"]
    assert (table["read_bytes"], table["footprint_bytes"]) == (500 * 1024, len(set(rows.tolist())) * 1024)


def lru_hit_rate(tiles, sizes, capacity):
    cache, held, hits = OrderedDict(), 0, 0
    for tile, size in zip(tiles, sizes, strict=True):
        if tile in cache:
            hits += size
            cache.move_to_end(tile)
        else:
            cache[tile], held = size, held + size
        while held > capacity:
            held -= cache.popitem(last=False)[1]
    return hits / sum(sizes)


@pytest.mark.parametrize("capacity", [20, 150, 600])
@pytest.mark.parametrize("pattern", ["uniform", "skewed", "cyclic"])
def test_reuse_distances_agree_with_an_exact_cache(pattern, capacity):
    random = np.random.default_rng(2)
    tiles = {
        "uniform": random.integers(0, 400, 8000),
        "skewed": random.zipf(1.3, 8000),
        "cyclic": np.arange(8000) % 200,
    }[pattern]
    sizes = 1.0 + tiles % 2
    reuse = Reuse(tiles, np.arange(8000.0), sizes)
    hits = sizes[~reuse.is_first & (reuse.distances <= capacity)].sum() / sizes.sum()
    assert hits == pytest.approx(lru_hit_rate(tiles.tolist(), sizes.tolist(), capacity), abs=0.02)


@pytest.mark.parametrize(
    ("side", "depth", "band"), [(2048, 1024, 8), (8192, 4096, 1), (8192, 4096, 16), (8192, 4096, 64)]
)
def test_a_product_reads_from_dram_what_its_waves_miss_in_an_exact_cache(side, depth, band):
    profile = named_profile("h100")
    order = [(top + i, j) for top in range(0, side // 128, band) for j in range(side // 256) for i in range(band)]
    waves = [order[start : start + profile.processors] for start in range(0, len(order), profile.processors)]
    tiles = [
        tile for wave in waves for k in range(depth // 256) for i, j in wave for tile in (("a", i, k), ("b", k, j))
    ]
    sizes = [{"a": 128, "b": 256}[name] * 256 * 2 for name, *_ in tiles]
    a, b, _ = arrays_of(explain_matmul(side, side, depth, block_band=band)).values()
    hits = 1 - (a["dram_bytes"] + b["dram_bytes"]) / sum(sizes)
    assert hits == pytest.approx(lru_hit_rate(tiles, sizes, shared_capacity_bytes(profile)), abs=0.04)


@pytest.mark.parametrize(
    ("shape", "band", "counted"), [((2048, 2048, 2048), 16, 0.781), ((8192, 12288, 4096), 1, 0.563)]
)
def test_the_hit_rate_is_near_what_nsight_compute_counted_on_an_h100(shape, band, counted):
    assert explain_matmul(*shape, block_band=band).l2_hit_rate == pytest.approx(counted, abs=0.08)


def test_a_window_past_l2_does_not_fit_and_is_read_again():
    found = arrays_of(explain_matmul(8192, 8192, 8192, block_band=1))
    streamed = max(found.values(), key=lambda array: array["dram_bytes"])
    assert streamed["fits_l2"] is False
    assert streamed["dram_bytes"] > 10 * streamed["footprint_bytes"]
