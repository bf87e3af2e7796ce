"""The target `cpu` builds for the host's own model and features, and LLVM aborts on what it cannot select for them."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tilewright as tw
from tilewright._backends.cpu.processors import Processor
from tilewright._runtime.registry import backend

NEHALEM = "64bit cmov cx8 cx16 crc32 fxsr mmx popcnt sahf sse sse2 sse3 ssse3 sse4.1 sse4.2"
IVY_BRIDGE = f"{NEHALEM} aes avx f16c fsgsbase pclmul rdrnd xsave xsaveopt"
HASWELL = f"{IVY_BRIDGE} avx2 bmi bmi2 fma invpcid lzcnt movbe"
SKYLAKE = f"{HASWELL} adx clflushopt clwb pku prfchw rdseed xsavec xsaves avx512f avx512bw avx512cd avx512dq avx512vl"
ICE_LAKE = (
    f"{SKYLAKE} gfni rdpid sha vaes vpclmulqdq wbnoinvd "
    "avx512bitalg avx512ifma avx512vbmi avx512vbmi2 avx512vnni avx512vpopcntdq"
)
ZEN_4 = f"{ICE_LAKE} avx512bf16 clzero mwaitx rdpru sse4a"
X86 = {
    "nehalem": NEHALEM,
    "ivybridge": IVY_BRIDGE,
    "skylake-avx512": SKYLAKE,
    "cascadelake": f"{SKYLAKE} avx512vnni",
    "icelake-server": ICE_LAKE,
    "sapphirerapids": f"{ICE_LAKE} amx-bf16 amx-int8 amx-tile avx512bf16 avx512fp16 avxvnni movdir64b movdiri",
    "znver4": ZEN_4,
    "znver5": f"{ZEN_4} avx512vp2intersect avxvnni movdir64b movdiri prefetchi",
}
NEOVERSE = "aes crc fp-armv8 lse neon sha2"
ARM = {
    "neoverse-n1": NEOVERSE,
    "neoverse-v1": f"{NEOVERSE} rand sha3 sm4 sve",
    "neoverse-v2": f"{NEOVERSE} rand sha3 sve sve2 sve-aes sve-sha3",
}


def _hosts(triple, models):
    """A system reports each feature that it knows of as present or missing."""
    known = frozenset(" ".join(models.values()).split())
    features = {model: frozenset(names.split()) for model, names in models.items()}
    return {model: Processor(triple, model, own, known - own) for model, own in features.items()}


HOSTS = _hosts("x86_64-unknown-linux-gnu", X86) | _hosts("aarch64-unknown-linux-gnu", ARM)


@tw.kernel
def of_each_kind(halves, brains, small, out):
    total = tw.zeros((4, 32), tw.float32)
    for array in tw.static_iter((halves, brains, small)):
        tile = tw.load(array, (0, 0), (32, 4))
        sums = tw.zeros((4, 32), tw.int32 if array.dtype == tw.int8 else tw.float32)
        total += tw.mma(tile[:4], tile.T, sums).astype(tw.float32)
    where = tw.argmax(total, 0)
    found = tw.exp(tw.gather(halves, (0, where)))
    tw.scatter(out, where, tw.round(tw.maximum(tw.add(total[0], 1.0, rounding_mode=tw.RoundingMode.RZ), found)))
    tw.atomic_add(out, 0, 1.0)


@pytest.mark.parametrize("model", HOSTS)
def test_a_kernel_builds_on_another_host(model, monkeypatch):
    monkeypatch.setattr(backend("cpu"), "_processor", HOSTS[model])
    arrays = (*(np.zeros((9, 9), dtype) for dtype in (np.float16, bfloat16, np.int8)), np.zeros(9, np.float32))
    compiled = tw.compile(of_each_kind, arrays, target="cpu")
    assert compiled.binary[18] == (183 if model in ARM else 62)
    assert ("dpbf16ps" in compiled.source) == ("avx512bf16" in HOSTS[model].features)
