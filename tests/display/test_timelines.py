"""The timelines of real kernels, as the JSON has them."""

from itertools import pairwise

import pytest

import tilewright as tw
from tilewright._analysis.profiles import named_profile


@tw.kernel
def two_products(q, k, out):
    queries, acc = tw.load(q, (tw.bid(0), 0), (128, 128)), tw.zeros((128, 128), tw.float32)
    for j in range(tw.cdiv(k.shape[0], 128)):
        keys = tw.load(k, (j, 0), (128, 128))
        scores = tw.mma(queries, keys.transpose(), tw.zeros((128, 128), tw.float32))
        acc = tw.mma(tw.exp2(scores).astype(q.dtype), keys, acc)
    tw.store(out, (tw.bid(0), 0), acc.astype(out.dtype))


def test_warp_groups_take_turns_at_the_tensor_cores():
    array = tw.ArrayDescription((2048, 128), tw.bfloat16)
    _, loop = tw.explain(two_products, (16,), (array,) * 3, device="h100", build=False).to_dict()["steps"]
    assert {span["lane"] for span in loop["timeline"]} == {"loads ahead", "products", "warp group 1", "warp group 2"}
    bars = sorted((s["start_cycles"], s["stop_cycles"]) for s in loop["timeline"] if s["lane"] == "products")
    assert all(stop <= start + 0.5 for (_, stop), (start, _) in pairwise(bars))
    # Two steps of two products.
    rate = named_profile("h100").tensor_flops_per_cycle["bfloat16"]
    assert sum(stop - start for start, stop in bars) == pytest.approx(2 * 2 * 2 * 128**3 / rate)
    assert bars[0][0] >= 0 and bars[-1][1] <= 2 * loop["cycles"]
