"""Exported kernels run from C, refuse what their code cannot take, and launch as the Python runtime does."""

import ctypes
import itertools
import struct
import subprocess
from ctypes import byref, c_char_p, c_int64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.lib.stride_tricks import as_strided
from sample_kernels import add, axpb, copy_2d, matmul, number_blocks, vectors

import tilewright as tw
from tilewright._backends.arrays import Place
from tilewright._backends.cuda import driver
from tilewright._backends.gpu.interface import TENSOR_MAP_BYTES, Interface
from tilewright._runtime.arrays import Located, library_of

CC = ("cc", "-std=c11", "-Wall", "-Wextra", "-Werror", "-pthread")
STREAM = 1 << 40


def zeros(*shape, dtype=np.float32):
    array = tw.empty(shape, np.dtype(dtype), like=np.zeros(0))
    array[...] = 0
    return array


def factors(m, n, k):
    return zeros(m, k, dtype=bfloat16), zeros(k, n, dtype=bfloat16), zeros(m, n)


def inputs(paths):
    return [path for path in paths if path.suffix in (".c", ".o")]


def gemm_program(folder, target, *options):
    files = tw.compile(matmul, factors(64, 64, 64), target=target).export(folder, "gemm")
    source, program = Path(__file__).with_name("gemm_program.c"), folder / "program"
    subprocess.run([*CC, "-I", folder, "-o", program, source, *inputs(files), *options], check=True)
    return lambda *sizes: subprocess.run([program, *map(str, sizes)], capture_output=True, text=True, env={}).stdout


def test_a_c_program_runs_two_kernels_on_the_cpu(tmp_path):
    x = zeros(8)
    files = tw.compile(axpb, (x, x, 1.0, 1), target="cpu").export(tmp_path)
    assert sorted(path.name for path in files) == ["axpb.c", "axpb.h", "axpb.ll", "axpb.o"]
    run = gemm_program(tmp_path, "cpu", *inputs(files), "-lm")
    assert run(300, 264, 136) == run(1, 8, 8) == "0 wrong\n"
    assert run(8, 8, 9) == "argument `a`: a stride is not a multiple of 16 bytes\n"
    subprocess.run(["c++", "-fsyntax-only", "-xc++", "-include", tmp_path / "axpb.h", tmp_path / "gemm.h"], check=True)


def test_a_c_program_reaches_the_driver(tmp_path, mock_library):
    """The mock runs no kernel."""
    assert gemm_program(tmp_path, "sm_90", "-DON_GPU", mock_library)(3, 8, 8) == "24 wrong\n"


@pytest.mark.gpu
def test_a_c_program_runs_a_gemm_on_the_gpu(tmp_path):
    driver.library()
    maps = Path("/proc/self/maps").read_text().split()
    library = Path(next(word for word in maps if Path(word).name.startswith("libcuda.so")))
    run = gemm_program(tmp_path, "sm_90", "-DON_GPU", library, f"-Wl,-rpath,{library.parent}")
    assert run(2000, 1504, 520) == "0 wrong\n"


def c_value(value):
    if isinstance(value, np.ndarray):
        words = [value.ctypes.data, *value.shape, *(stride // value.itemsize for stride in value.strides)]
        return c_struct(*words)
    return np.ctypeslib.as_ctypes_type(value.dtype)(value.item())


def c_struct(*words):
    fields = [(f"word{i}", c_int64) for i in range(len(words))]
    return type("Words", (ctypes.Structure,), {"_fields_": fields})(*words)


class Exported:
    """A launcher in a library of its own. Its methods give the message of a failure."""

    def __init__(self, compiled, folder, *libraries):
        files = inputs(compiled.export(folder, "k"))
        subprocess.run([*CC, "-shared", "-fPIC", "-o", folder / "k.so", *files, *libraries, "-lm"], check=True)
        self.library = ctypes.CDLL(folder / "k.so")

    def call(self, name, *arguments):
        (function := self.library[f"k_{name}"]).restype = c_char_p
        return (function(*arguments) or b"").decode()

    def launch(self, first, grid, *args):
        return self.call("launch", *first, c_struct(*(*grid, 1, 1)[:3]), *map(c_value, args))


def layouts():
    """Views of 2 axes, each of a buffer of its own."""
    shapes, strides = (
        [(4, 8), (1, 8), (3, 6), (4, 1), (0, 8)],
        [(8, 1), (12, 1), (9, 1), (1, 4), (-8, 1), (4, 1), (0, 1)],
    )
    for shape, steps, skew in itertools.product(shapes, strides, (64, 65)):
        yield as_strided(zeros(160)[skew:], shape, [4 * step for step in steps])


@pytest.mark.parametrize("example", [zeros(4, 8), zeros(4, 9)[::-1, ::2]], ids=["tidy", "untidy"])
def test_the_launcher_takes_just_what_its_code_is_right_for(example, tmp_path):
    """It must take the arrays for which the runtime makes the same code, and may take those with more to offer."""

    def facts(y):
        return tw.compile(copy_2d, (x, y), target="interpreter")._origin.function

    x = zeros(4, 8)
    x[...] = np.arange(1, 33).reshape(4, 8)
    exported, assumed = Exported(tw.compile(copy_2d, (x, example)), tmp_path), facts(example)
    outcomes = set()
    for y in layouts():
        refusal, found = exported.launch([1], (1, 1), x, y), facts(y)
        wanted, offered = (each.facts[each.body.args[1]] for each in (assumed, found))
        lacks = [
            name for name in ("aligned", "whole_vectors", "distinct") if getattr(wanted, name) > getattr(offered, name)
        ]
        is_strided = wanted.unit_axis == 1 and y.shape[1] > 1 and y.strides[1] != 4
        is_backwards = found.body.args[1].type.signed_strides > assumed.body.args[1].type.signed_strides
        if y.size and (lacks or is_strided or is_backwards):
            assert refusal, (y.shape, y.strides)
        elif y.size and wanted.unit_axis in (None, offered.unit_axis):
            assert not refusal, (y.shape, y.strides)
        assert refusal.startswith("argument `y`") or not refusal
        np.testing.assert_array_equal(y, 0 if refusal else x[: len(y), : y.shape[1]])
        outcomes.add(bool(refusal))
    assert outcomes == {False, True}


@dataclass(frozen=True)
class Scaling:
    factor: float
    result: object


@tw.kernel
def checked(int: Annotated[tw.Array, tw.ArrayAnnotation(static_shape_dims=(0,))], größe, flag, count, scaling):
    tw.assert_(count != 7, 'no "7" */ %s ??/ é\n')
    tw.store(scaling.result, 0, tw.load(int, 0, 4) * scaling.factor + größe + flag + (count >> 63).astype(tw.float64))


def test_scalars_records_awkward_names_and_failures(tmp_path):
    x, out = np.arange(4.0), np.zeros(4)
    scalars = np.int8(-3), np.True_, np.uint64(2**63), np.float64(0.1)
    exported = Exported(tw.compile(checked, (x, *scalars[:3], Scaling(scalars[3], out))), tmp_path)
    assert not exported.launch([0], (1,), x, *scalars, out)
    np.testing.assert_allclose(out, x * 0.1 - 1, rtol=1e-14)
    huge = as_strided(out, (2**31,), (8,))
    for grid, args, words in [
        ((9,), (x, *scalars[:2], np.uint64(7), scalars[3], out), 'assertion failed: no "7" */ %s ??/ é\n'),
        ((1,), (x[:2], *scalars, out), "`int`: shape[0] is not 4"),
        ((1,), (x, *scalars, x), "`scaling.result` is written, and overlaps `int`"),
        ((1,), (x, *scalars, huge), "an extent does not fit 32 bits"),
        ((1, -1), (x, *scalars, out), "a grid's extents"),
        ((2**31 - 1,) * 3, (x, *scalars, out), "the grid has more than"),
    ]:
        assert words in exported.launch([2], grid, *args)
    assert not exported.launch([2], (0,), x, *scalars, out[:0])


@tw.kernel
def causal_rows(a, b, c):
    """Its blocks differ in length, and it loads through a slice."""
    i, acc = tw.bid(0), tw.zeros((128, 64), tw.float32)
    rows = a.slice(0, i * 100, i * 100 + 100)
    for k in range(i + 1):
        acc = tw.mma(tw.load(rows, (0, k), (128, 64)), tw.load(b, (k, 0), (64, 64)), acc)
    tw.store(c, (i, 0), acc)


@pytest.mark.parametrize(
    ("kernel", "gpu", "launches", "uses"),
    [
        (
            matmul.replace_hints(cluster=2),
            "sm_90",
            [((16, 16), factors(2000, 2000, 64)), ((3, 3), factors(300, 264, 136)), ((1, 1), factors(1, 8, 8))],
            lambda interface: interface.tensor_maps and interface.paired_axis is not None,
        ),
        (
            causal_rows,
            "sm_90",
            [((5,), factors(500, 64, 320))],
            lambda interface: interface.tensor_maps[0].sliced and "counter" in str(interface.fields),
        ),
        (number_blocks, "sm_90", [((2, 70000, 70000), [zeros(2, 3, 4, dtype=np.int32)])], lambda _: True),
        (axpb, "sm_80", [((3,), [zeros(300), zeros(300), np.float32(0.5), np.int16(-2)])], lambda _: True),
    ],
    ids=["pairs and maps", "a counter and a slice", "a grid in parts", "scalars"],
)
def test_the_driver_gets_what_the_runtime_gives_it(kernel, gpu, launches, uses, mock, mock_library, tmp_path):
    def recorded():
        log, mock["launch_count"] = mock.launches, 0
        return [(*x.grid, *x.block, x.shared_bytes, x.stream, x.count, x.device, bytes(x.params[:size])) for x in log]

    ordinal = 2 * (gpu == "sm_80")
    compiled = tw.compile(kernel, launches[0][1], target=gpu)
    interface = Interface.from_json(compiled._origin.artifact.interface)
    assert uses(interface)
    size = TENSOR_MAP_BYTES * len(interface.tensor_maps) + sum(struct.calcsize(x.format) for x in interface.fields)
    exported, handle = Exported(compiled, tmp_path, mock_library), c_void_p()
    assert "cuCtxGetDevice failed" in exported.call("load", byref(handle)) and not handle
    with driver.on_device(ordinal):
        assert not exported.call("load", byref(handle))
        for (grid, args), stream in itertools.product(launches, (STREAM, 0, STREAM, STREAM + 1, STREAM + 1)):
            mock["capturing_stream"] = (stream == STREAM + 1) * stream
            on_gpu = [Located(Place("cuda", ordinal), library_of(x).read(x, 0)) if x.ndim else x for x in args]
            tw.launch(stream, grid, kernel, on_gpu)
            expected = recorded()
            assert not exported.launch([handle, c_void_p(stream)], grid, *args)
            assert recorded() == expected != []
        mock["next_status"] = 700
        assert "CUDA_ERROR_ILLEGAL_ADDRESS" in exported.launch([handle, None], grid, *args)
        exported.library.k_unload(handle)


@tw.kernel
def show(x):
    print(tw.load(x, 0, 4))


@tw.kernel
def clear_first(arrays):
    tw.store(arrays[0], 0, 0)


@pytest.mark.parametrize(
    ("kernel", "args", "wanted", "name", "words"),
    [
        (add, vectors(), "interpreter", None, "interpreter cannot be exported"),
        (add, vectors(), "cpu", "../add", "cannot name C functions"),
        (axpb, (*vectors()[:2], np.float16(1), 0), "cpu", None, "`scale` is a float16"),
        (clear_first, [list(vectors())], "cpu", None, "`arrays` is a list"),
        (show, vectors()[:1], "cpu", None, "`print` needs Python"),
    ],
)
def test_what_cannot_be_exported_writes_nothing(kernel, args, wanted, name, words, tmp_path):
    with pytest.raises((tw.TileUnsupportedFeatureError, ValueError), match=words):
        tw.compile(kernel, args, target=wanted).export(tmp_path / "out", name)
    assert not list(tmp_path.iterdir())
