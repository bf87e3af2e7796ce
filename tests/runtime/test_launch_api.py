"""Kernels, grids, arguments and targets, as a user meets them."""

import collections
import copy
import functools
import gc
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sample_kernels import add, axpb, copy_2d, matmul, number_blocks, vectors

import tilewright as tw
from tilewright._runtime.registry import BUILT_IN
from tilewright._runtime.targets import target_statuses


def cover(extra, c, TILE):
    return tw.cdiv(len(c), TILE) + extra


@pytest.mark.parametrize(
    "launch",
    [
        lambda a, b, c: add[3](a, b, c),
        lambda a, b, c: add[5, 1, 1](a, c=c, TILE=64, b=b),
        lambda a, b, c: add[[np.int64(3)]](a, b, c),
        lambda a, b, c: add[lambda TILE, c: (tw.cdiv(len(c), TILE),)](a, b, c, 32),
        lambda a, b, c: add[lambda args: tw.cdiv(len(args["c"]), args["TILE"])](a, b, c),
        lambda a, b, c: add[lambda **args: tw.cdiv(300, args["TILE"])](a, b, c),
        lambda a, b, c: add[functools.partial(cover, 0)](a, b, c),
        lambda a, b, c: tw.launch(None, (3,), add, (a, b, c)),
        lambda a, b, c: tw.launch(0, 3, add, (a, b, c), programmatic_dependent_launch=True),
        lambda a, b, c: tw.launch(0, lambda: 10, add, [a, b, c, 32]),
    ],
)
def test_ways_to_launch(launch):
    a, b, c = vectors()
    launch(a, b, c)
    np.testing.assert_array_equal(c, a + b)


@pytest.mark.parametrize(
    ("launch", "error", "words"),
    [
        (lambda a, b, c: add(a, b, c), TypeError, r"add\[grid\]"),
        (lambda a, b, c: add[3](a), TypeError, "missing an argument for `b`, `c`"),
        (lambda a, b, c: add[lambda c: len(c)](a, b), TypeError, "missing an argument for `c`"),
        (lambda a, b, c: add[3](a, b, c, 1, 2), TypeError, "takes 4 arguments, but 5"),
        (lambda a, b, c: add[3](a, b, c, SIZE=1), TypeError, r"add\(\).*SIZE"),
        (lambda a, b, c: add[300 / 128](a, b, c), TypeError, "integers"),
        (lambda a, b, c: add[-1](a, b, c), ValueError, "from 0 to"),
        (lambda a, b, c: add[1, 2**31](a, b, c), ValueError, "2147483647"),
        (lambda a, b, c: add[1, 1, 1, 1](a, b, c), ValueError, "one to three"),
        (lambda a, b, c: add[3](a, "b", c), TypeError, "`b`.*tw.Constant"),
        (lambda a, b, c: add[3](a, [b, 1], c), TypeError, r"`b\[1\]`.*plain tuple"),
        (lambda a, b, c: add[3](a, collections.namedtuple("P", "x")(b), c), TypeError, "`b`.*plain tuple"),
        (lambda a, b, c: add[3](a, (b, "text"), c), TypeError, r"`b\[1\]`"),
        (lambda a, b, c: add[3](a, b, c, a), TypeError, "`TILE`.*array"),
        (lambda a, b, c: add[3](a, b, c, [128]), TypeError, "`TILE`.*immutable"),
        (lambda a, b, c: axpb[3](a, c, 2**31, 0), OverflowError, "`scale`.*int64"),
        (lambda a, b, c: tw.launch("main", 3, add, (a, b, c)), TypeError, "stream"),
        (lambda a, b, c: tw.launch(-1, 3, add, (a, b, c)), ValueError, "stream"),
        (lambda a, b, c: tw.launch(None, 3, add._pyfunc, (a, b, c)), TypeError, "@tw.kernel"),
        (lambda a, b, c: tw.launch(None, 3, add, a), TypeError, "tuple"),
    ],
)
def test_bad_launches_say_why(launch, error, words):
    with pytest.raises(error, match=words):
        launch(*vectors())


def test_parameters_may_have_any_names():
    @tw.kernel
    def clash(type, grid, stream, extra, *, general=2):
        tw.store(type, (0,), tw.full((1,), grid * 1000 + stream * 100 + extra * 10 + general, tw.int32))

    out = np.zeros(1, np.int32)
    clash[1](out, stream=4, extra=3, grid=5)
    assert out[0] == 5432


def test_variadic_parameters_are_refused():
    @tw.kernel
    def many(*arrays):
        pass

    with pytest.raises(tw.TileSyntaxError, match="variadic"):
        many[1](*vectors())


def test_tuples_of_arguments(run):
    @tw.kernel
    def nested(pair, setting: tuple[tw.Constant[int], float]):
        x, (y, offset) = pair
        size, scale = setting
        tw.store(y, (0,), tw.load(x, (0,), (size,)) * scale + offset)

    x, _, y = vectors(8)
    run(nested, 1, (x, (y, 3)), (8, 0.5))
    np.testing.assert_array_equal(y, x * 0.5 + 3)
    with pytest.raises(TypeError, match=r"`setting`.*2 items"):
        run(nested, 1, (x, (y, 3)), 8)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0.1, np.float32(0.1)),
        (1e300, np.inf),
        (True, 1),
        (-(2**31), -(2**31)),
        (np.float64(0.1), 0.1),
        (np.float16(-0.1), np.float16(-0.1)),
        (tw.bfloat16.numpy.type(3.5), 3.5),
        (np.int8(-3), -3),
        (np.int64(2**40), 2**40),
        (np.uint64(2**63), 2**63),
    ],
    ids=repr,
)
def test_scalars_take_the_type_of_their_value(run, value, expected):
    @tw.kernel
    def keep(out, x):
        tw.store(out, (0,), tw.astype(x, tw.float64))

    out = np.zeros(1)
    run(keep, 1, out, value)
    assert out[0] == float(expected)


def test_constants_that_compare_equal_are_told_apart():
    @tw.kernel
    def sizes(out, C: tw.Constant):
        tw.store(out, (0,), (tw.ones((1,), tw.int8) * 100 * 2 * C[0]).astype(tw.float32))

    out = np.zeros(1, np.float32)
    for constant, expected in [(1, -56), (0.0, -0.0), (-0.0, 0.0), (0, 0.0), (0.0, -0.0)]:
        sizes[1](out, (constant,))
        assert out.tobytes() == np.float32(expected).tobytes()


def test_unaligned_and_aliased_views(run):
    buffer, ones = np.zeros(1025, np.float16), np.ones(1024, np.float16)
    for view in (buffer[:1024], buffer[1:]):
        run(add, 8, view, ones, view)
    np.testing.assert_array_equal(buffer, [1, *[2] * 1023, 1])


@pytest.mark.parametrize(
    "view",
    [
        np.transpose,
        lambda x: x[:, 4:],
        lambda x: x[:, ::2],
        lambda x: x[::-1, ::-1],
        lambda x: x[2:3],
        lambda x: x[:, 3:4],
        lambda x: np.broadcast_to(x[1], (5, 8)),
    ],
)
def test_strided_views(run, view):
    x = view(np.arange(32, dtype=np.float32).reshape(4, 8))
    y = np.zeros(x.shape, np.float32)
    run(copy_2d, 1, x, y)
    np.testing.assert_array_equal(y, x)


def test_empty_work(run):
    a, b, c = vectors()
    run(add, 0, a, b, c)
    run(add, 1, a[:0], b[:0], c[:0])
    assert not c.any()
    product = np.ones((16, 16), np.float16)
    run(matmul, (1, 1), np.ones((16, 0), np.float16), np.ones((0, 16), np.float16), product, 16, 16, 16)
    assert not product.any()


def test_every_block_of_a_3d_grid_runs(run):
    out = np.full((2, 3, 4), -1, np.int32)
    run(number_blocks, out.shape, out)
    np.testing.assert_array_equal(out.ravel(), np.arange(24))


def test_a_store_to_a_read_only_array_is_refused(run):
    a, b, c = vectors()
    a.flags.writeable = False
    run(add, 3, a, b, c)
    c.flags.writeable = False
    with pytest.raises(ValueError, match="`c` is read-only"):
        run(add, 3, a, b, c)


def test_threads_make_the_first_call_together(run):
    fresh, start = add.replace_hints(), threading.Barrier(2)

    def work(n):
        a, b, c = vectors(n)
        start.wait()
        run(fresh, tw.cdiv(n, 256), a, b, c, 256)
        return np.array_equal(c, a + b)

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(work, [256, 4096]))


def test_the_target_comes_from_the_argument_then_the_block_then_the_environment(monkeypatch):
    def chosen(**options):
        return tw.compile(add, vectors(), **options).target

    assert chosen() == "cpu"
    monkeypatch.setenv("TILEWRIGHT_TARGET", "interpreter")
    with tw.target("sm_90"), ThreadPoolExecutor(1) as pool:
        assert (chosen(target="cpu"), chosen(), pool.submit(chosen).result()) == ("cpu", "sm_90", "interpreter")
    assert chosen() == "interpreter"


def test_unknown_and_mismatched_targets_are_refused(monkeypatch):
    with pytest.raises(ValueError, match="unknown target 'sm_9'"), tw.target("sm_9"):
        pass
    with pytest.raises(ValueError, match=r"on the CPU.*emulate:sm_90"), tw.target("sm_90"):
        add[3](*vectors())
    monkeypatch.setenv("TILEWRIGHT_TARGET", "gpu")
    with pytest.raises(ValueError, match="'gpu' in TILEWRIGHT_TARGET"):
        add[3](*vectors())


def test_each_target_says_whether_it_works(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    statuses = {status.name: status for status in target_statuses()}
    assert list(statuses)[: len(BUILT_IN)] == list(BUILT_IN)
    assert statuses["interpreter"].works
    assert not statuses["emulate:sm_90"].works
    assert "CXX" in statuses["emulate:sm_90"].detail


def test_compile_needs_no_device():
    arrays = [tw.empty((256, 256), tw.bfloat16, like=np.zeros(0)) for _ in range(3)]
    compiled = tw.compile(matmul, arrays, grid=lambda BM, BN: (256 // BM, 256 // BN), target="sm_90")
    assert "mma(" in compiled.ir
    assert "wgmma.mma_async" in compiled.source
    assert compiled.binary.startswith(b"\x7fELF")
    assert compiled.resources.registers > 64
    assert compiled.resources.shared_bytes > 0


def test_import_touches_no_driver_and_survives_a_fork(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        """
import ctypes, os, sys
import numpy as np

opened, open_library = [], ctypes.CDLL.__init__
ctypes.CDLL.__init__ = lambda *args, **named: opened.append(args) or open_library(*args, **named)
import tilewright as tw

@tw.kernel
def one(out):
    tw.store(out, (0,), tw.ones((1,), out.dtype))

assert not opened and "llvmlite" not in sys.modules
out = np.zeros(1)
child = os.fork()
one[1](out)
assert out[0] == 1 and "libcuda" not in str([args[1:] for args in opened])
assert not {"torch", "cupy", "cuda"} & set(sys.modules)
assert not child or os.wait()[1] == 0
"""
    )
    subprocess.run([sys.executable, script], check=True)


@pytest.mark.parametrize("running", [True, False])
def test_compiling_pauses_the_collector_and_leaves_it_as_it_was(running):
    seen = []

    @tw.kernel
    def fail():
        tw.static_assert(seen.append(gc.isenabled()) is not None)

    (gc.enable if running else gc.disable)()
    try:
        with pytest.raises(tw.TileStaticAssertionError):
            fail[1]()
        assert seen == [False] and gc.isenabled() == running
    finally:
        gc.enable()


def test_kernels_are_copied_and_pickled_like_functions():
    assert copy.deepcopy({"kernel": add})["kernel"] is pickle.loads(pickle.dumps(add)) is add
