"""Planted faults. On the card these would hang, crash or go unnoticed, so they run on the emulator alone."""

import threading

import numpy as np
import pytest
from handwritten import FIRST_LINE, SOURCE_FILE, aligned, emulate, zeros
from numpy.testing import assert_array_equal
from test_emulated_matrices import GEMM, gemm_is_right, matrix_call

from tilewright._backends.emulator import machine
from tilewright._backends.gpu.interface import TensorMap
from tilewright._errors import TileError
from tilewright._ir.dtypes import float16

POISON = 0xFFFFFFFF
BOX = TensorMap(0, 4, (1, 0), (4, 8), 0)
WGMMA = matrix_call(True, 8, float16, float16, a_in_registers=False)
ONE_BARRIER = "if (thread == 0) barrier_init(shared + 512, 1); sync_threads(0, 128);"
PRODUCT = (
    f"f32 acc[4]; mma_fence(); TW_AT(1) {WGMMA.name}(acc, shared >> 4, shared >> 4, false); TW_AT(2) mma_commit();"
)


def run_fault(code, **options):
    defaults = {"threads": 128, "shared_bytes": 1024, "maps": [BOX], "calls": [WGMMA]}
    emulate(code, zeros((8, 16)), **defaults | options)


FAULTS = {
    r"out-of-bounds global load of 4 bytes, at byte 512 .* argument 0": "load_global<u32>(a + thread + 1);",
    r"out-of-bounds global store of 4 bytes, at byte -4": "store_global(a - 1, 1u);",
    r"out-of-bounds global load of 4 bytes": "atomic_add<false>((u32*)0, 1u);",
    r"misaligned global load": "load_global<Words<4>>(a + 2);",
    r"out-of-bounds shared store of 4 bytes at shared offset 1024": "store_shared(shared + 1024, 1u);",
    r"out-of-bounds shared load of 4 bytes at shared offset -1024": "load_shared<u32>(0);",
    r"misaligned ldmatrix": "u32 w[4]; load_matrices(w, shared + 8);",
    r"out-of-bounds copy_async": "copy_async<16>(shared, a + 128, 4);",
    r"misaligned tensor_load: the inner coordinate 1": "tensor_load(shared, params.map[0], shared + 512, 1, 0);",
    r"misaligned tensor_load: shared offset 64": "tensor_load(shared + 64, params.map[0], shared + 512, 0, 0);",
    r"has 1 coordinates for a tensor map of rank 2": "tensor_store(params.map[0], shared, 0);",
    r"negative coordinate -1": "tensor_store(params.map[0], shared, 0, -1);",
    r"not a copy": "const TensorMap copy = params.map[0]; tensor_store(copy, shared, 0, 0);",
    r"exits while a tensor_store": "if (thread == 0) tensor_store(params.map[0], shared, 0, 0), tensor_store_commit();",
    r"exits with a matrix product in flight": PRODUCT,
    r"wgmma reads shared offset 0, which thread 0 wrote, with no fence_async_shared": (
        f"if (thread == 0) store_shared(shared, 0u); sync_threads(0, 128); {PRODUCT} mma_wait<0>();"
    ),
    r"out-of-bounds read by wgmma": PRODUCT.replace("shared >> 4,", "(shared + 1024) >> 4,") + "mma_wait<0>();",
    r"different descriptors": PRODUCT.replace("shared >> 4,", "(shared >> 4) + thread % 2,") + "mma_wait<0>();",
    r"not initialised": "barrier_wait(shared, 0);",
    r"has been overwritten": ONE_BARRIER + "store_shared(shared + 512, 0u); barrier_arrive(shared + 512);",
    r"one arrival too many": ONE_BARRIER + "barrier_arrive_expecting(shared + 512, 16);",
    r"(?s)deadlock.*threads 0-95: at named barrier 1, which 96 of 128 .*py:11.*threads 96-127: exited": (
        "if (thread < 96) sync_threads(1, 128);"
    ),
    r"(?s)deadlock.*parity 0 of the mbarrier at shared offset 512, which lacks 0 of 1 arrivals and 16 bytes": (
        ONE_BARRIER + "if (thread == 0) barrier_arrive_expecting(shared + 512, 144), "
        "tensor_load(shared, params.map[0], shared + 512, 0, 0); barrier_wait(shared + 512, 0);"
    ),
    r"still in use for": "sync_threads(1, thread < 64 ? 96 : 128);",
    r"diverged": "if (thread % 2) sync_warp(); else sync_threads(0, 128);",
    r"needs all 32 lanes": "u32 w[4]; if (thread) load_matrices(w, shared);",
    r"crashed": "*(volatile u32*)(u64)load_global<u32>(a) = 1;",
    r"exceed the stack": "auto deep = [&](auto& self, u32 n) -> u32 { u32 big[99999]; big[n] = n; "
    "return load_global<u32>(a) ? big[thread] : self(self, n + 1) + big[thread]; }; store_global(a, deep(deep, 0));",
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_an_error_at_its_line(message):
    with pytest.raises(TileError, match=message) as caught:
        run_fault("TW_AT(1) " + FAULTS[message])
    assert (caught.value.location.file, caught.value.location.line) == (SOURCE_FILE, FIRST_LINE + 1)


def test_the_emulator_works_after_a_fault():
    with pytest.raises(TileError, match="crashed"):
        run_fault("TW_AT(1) " + FAULTS["crashed"])
    assert gemm_is_right(emulate, GEMM)


def test_taking_registers_that_nobody_gives_up_is_a_deadlock():
    with pytest.raises(TileError, match=r"(?s)deadlock.*grow_registers"):
        run_fault("if (thread < 128) shrink_registers<40>(); else grow_registers<240>();", threads=384)


def test_a_tile_counter_must_be_left_at_zero():
    with pytest.raises(TileError, match="leaves its tile counter at 3"):
        run_fault("if (thread == 0) draw_tile(counter, 9);", grid=(10, 1, 1), persistent=True)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("for (;;) { TW_AT(1) }", "endless loop"),
        ("TW_AT(1) if (thread == 0) while (atomic_add<false>(a, 0u) == 0) {}", "blocks poll for a change"),
    ],
)
def test_a_kernel_that_never_ends_is_stopped(monkeypatch, code, message):
    monkeypatch.setattr(machine, "PATIENCE_STEPS", 2**22)
    with pytest.raises(TileError, match=message):
        run_fault(code, grid=(1000, 1, 1))


@pytest.mark.parametrize(
    ("view", "map_", "rule"),
    [
        (np.s_[:, 1:], BOX, "address must be a multiple of 16"),
        (np.s_[:, ::2], BOX, "inner axis must be contiguous"),
        (np.s_[::-1], BOX, "outer strides"),
        (np.s_[:0], BOX, "extents"),
        (np.s_[:], TensorMap(0, 4, (1, 0), (4, 257), 0), "from 1 to 256"),
        (np.s_[:], TensorMap(0, 4, (1, 0), (6, 8), 0), "multiple of 16 bytes"),
        (np.s_[:], TensorMap(0, 4, (1, 0), (16, 8), 32), "as wide as the swizzle"),
    ],
)
def test_a_tensor_map_that_the_driver_would_refuse(view, map_, rule):
    with pytest.raises(TileError, match=rule):
        emulate("", zeros((8, 16))[view], maps=[map_])


def test_shared_memory_starts_poisoned_and_a_copy_lands_only_at_its_wait():
    source, out = aligned(np.arange(32, dtype=np.uint32)), zeros((3, 32))
    code = """
    const u32 own = shared + 4 * thread;
    store_global(b + thread, load_shared<u32>(own));
    store_shared(own, 0u), copy_async<4>(own, a + thread, 4), copy_commit(), copy_wait<1>();
    store_global(b + 32 + thread, load_shared<u32>(own));
    copy_wait<0>();
    store_global(b + 64 + thread, load_shared<u32>(own));"""
    emulate(code, source, out, shared_bytes=128)
    assert_array_equal(out, [[POISON] * 32, [POISON] * 32, source])


OMISSIONS = {
    "the wait for a full slot": ("barrier_wait(full + 8 * (turn % 3), turn / 3 % 2);", ""),
    "the wait for an empty slot": ("barrier_wait(empty + 8 * slot, turn / 3 % 2 ^ 1);", ""),
    "the wait before a release": ("mma_wait<1>();", "mma_wait<2>();"),
    "the last product": ("mma_wait<0>();", "mma_wait<1>();"),
    "half of the expected bytes": ("8 * slot, SLOT);", "8 * slot, 16384);"),
    "the wait for the last store": ("tensor_store_wait_read<0>();", "{}"),
    "the barrier before staging": ("sync_threads(group, 128);\n  const", "const"),
    "the barrier after staging": ("sync_threads(group, 128);\n  if", "if"),
    "the fence after staging": ("  fence_async_shared();\n", ""),
    "the barrier after initialising": ("sync_threads(0, 384);", ""),
}


@pytest.mark.parametrize("omission", OMISSIONS)
def test_a_gemm_goes_wrong_without(monkeypatch, omission):
    correct, faulty = OMISSIONS[omission]
    assert GEMM.count(correct) == 1
    for seed in range(3):
        monkeypatch.setenv(machine.SEED_VARIABLE, str(seed))
        try:
            right = gemm_is_right(emulate, GEMM.replace(correct, faulty))
        except TileError as error:
            assert type(error) is TileError
        else:
            assert not right


def test_a_correct_gemm_is_right_in_any_order(monkeypatch):
    for seed in range(20):
        monkeypatch.setenv(machine.SEED_VARIABLE, str(seed))
        assert gemm_is_right(emulate, GEMM)


def test_the_seed_decides_the_order(monkeypatch):
    def order(seed):
        monkeypatch.setenv(machine.SEED_VARIABLE, seed)
        tickets = zeros(128)
        emulate("store_global(b + thread, atomic_add<false>(a, 1u));", zeros(1), tickets, threads=128)
        return tickets.tolist()

    assert order("1") == order("1") != order("2")
    with pytest.raises(ValueError, match="TILEWRIGHT_EMULATOR_SEED must be a whole number"):
        order("soon")


def test_host_threads_may_launch_at_once():
    results = []
    workers = [threading.Thread(target=lambda: results.append(gemm_is_right(emulate, GEMM))) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert results == [True] * 3
