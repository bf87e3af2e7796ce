"""Outside back ends: how they are found, what a broken one costs, and that their devices serve the whole runtime."""

import ast
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mock_gpu import on_gpu
from sample_kernels import add, vectors
from typer.testing import CliRunner

import tilewright as tw
import tilewright.backend
from tilewright._cli.commands import app
from tilewright._ir import ops
from tilewright._runtime import registry
from tilewright._runtime.arrays import library_of
from tilewright.conformance import _mirror

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "c_backend"
BOARD = "board = tilewright_c.board:BoardBackend"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """`install(name, *entry_points, module="...")` puts a distribution on the path."""

    def install(name, *entry_points, module=""):
        (folder := tmp_path / f"{name}-1.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        (folder / "entry_points.txt").write_text("\n".join(["[tilewright.backends]", *entry_points]))
        (tmp_path / f"{name}.py").write_text(module)
        monkeypatch.delitem(sys.modules, name, raising=False)
        monkeypatch.syspath_prepend(tmp_path)
        forget()

    def forget():
        for function in registry.offers, registry.backend, registry.driver_for, registry._driver_of:
            function.cache_clear()

    monkeypatch.syspath_prepend(EXAMPLE)
    yield install
    forget()


@pytest.fixture
def board(install):
    install("vendor", BOARD)
    from tilewright_c.board import BoardArray

    return BoardArray


def test_built_in_targets_search_no_distribution(install):
    install("vendor", BOARD)
    with tw.target("interpreter"):
        add.replace_hints(occupancy=tw.ByTarget(sm_90=2))[3](*vectors())
    add.replace_hints()[3](*map(torch.from_numpy, vectors()))
    assert registry.offers.cache_info().misses == 0


SUBCLASS = "from tilewright_c.backend import CBackend\nclass Own(CBackend):\n    "


@pytest.mark.parametrize(
    ("module", "words"),
    [
        ("import absent_sdk", "No module named 'absent_sdk'"),
        ("Own = 3", "not a subclass"),
        (SUBCLASS + "protocol = 2", "its `protocol` is 2, and this release of Tilewright has 1"),
        ("from tilewright.backend import Backend\nclass Own(Backend): protocol = 1", "abstract"),
    ],
)
def test_a_broken_one_is_named_and_spoils_no_other(module, words, install, board):
    install("broken", "a_card = broken:Own", module=module)
    with pytest.raises(tw.TileUnsupportedFeatureError, match=f"a_card.*{words}.*uninstall broken"), tw.target("a_card"):
        add[3](*vectors())
    a, b, c = map(board, vectors())
    add[3](a, b, c)
    np.testing.assert_array_equal(c.to_host(), np.arange(300) + 1)
    listing = CliRunner().invoke(app, ["info"]).output
    assert re.search(r"a_card +no +the target a_card did not load", listing) and re.search(r"board +yes", listing)


def test_a_name_is_not_taken_from_its_owner(install, board):
    install("rival", BOARD, "cpu = rival:Absent")
    with pytest.raises(tw.TileError, match="both rival and vendor offer the target board"):
        tw.compile(add, vectors(), target="board")
    assert tw.compile(add, vectors(), target="cpu").binary
    assert "rival offers it too" in CliRunner().invoke(app, ["info"]).output


@tw.kernel
def increment(x, BLOCK: tw.Constant[int]):
    tw.store(x, tw.bid(0), tw.load(x, tw.bid(0), BLOCK) + 1)


def test_its_arrays_choose_it_and_serve_host_code_and_the_tuner(board):
    """Its addresses are not the host's, so any access that does not go through its driver would crash."""
    x = board(np.arange(100, dtype=np.float32))
    assert (tw.device(x).kind, tw.device(x).target) == ("board", "board")
    assert tw.empty((2, 3), tw.int8, like=x).to_host().shape == (2, 3)
    tuned = tw.autotune(increment.replace_hints(occupancy=tw.ByTarget(board=2)), BLOCK=[32, 64])

    def grid(BLOCK):
        return tw.cdiv(100, BLOCK)

    tuned[grid](x)
    assert [trial.time_us > 0 for trial in tuned.choose(grid, x).trials] == [True, True]
    tw.guard(lambda x: increment[4](x, 32), lambda x: increment[2](x, 64), max_slowdown=100)(x)
    np.testing.assert_array_equal(x.to_host(), np.arange(100) + 2)
    with pytest.raises(ValueError, match="runs on board arrays, but these are on the CPU"), tw.target("board"):
        increment[1](np.zeros(4), 4)
    with pytest.raises(ValueError, match="runs on cuda arrays, but these are on board:0"), tw.target("sm_90"):
        increment[1](x, 4)


RECORDER = """
from tilewright.backend import Artifact, Backend, Device
from tilewright_c.board import BoardDriver
launches = []
class MusaDriver(BoardDriver):
    kind, arrays = "musa", None
    def device(self, device): return Device("musa", device, "card", "musa_1", 8, 1024, 0, 0)
    def torch_stream_getter(self): return lambda device: 70 + device
class Musa(Backend):
    protocol, driver, takes_host_arrays = 1, MusaDriver(), False
    status = fingerprint = lambda self: ""
    def compile(self, function): return Artifact()
    def load(self, function, artifact, device): return lambda grid, arguments, stream: launches.append((device, stream))
"""


def test_tensors_of_a_vendors_own_type_get_its_target_and_stream(install, monkeypatch):
    class OnMusa(torch.Tensor):
        device = SimpleNamespace(type="musa", index=1)

    x = torch.zeros(4).as_subclass(OnMusa)
    with pytest.raises(ValueError, match="`x` is on musa:1, and no back end runs kernels there"):
        increment[1](x, 4)
    install("musa", "musa_1 = musa:Musa", module=RECORDER)
    increment[1](x, 4)
    assert sys.modules["musa"].launches == [(1, 71)] and tw.device(x).processors == 8


def test_the_tensors_of_rocm_are_not_taken_for_cudas(monkeypatch):
    x = on_gpu(torch.zeros(4), 1)
    monkeypatch.setattr(torch.version, "hip", "6.4")
    assert str(library_of(x).place(x)) == "hip:1"


def test_the_kit_mirrors_arrays_to_a_gpu_and_frees_them(mock):
    a, b, c = vectors()
    _mirror.launch("sm_90", add.replace_hints(), 3, (a[1:], b), {"c": c})
    addresses = np.frombuffer(mock.last.params, np.uint64, 3)
    hosts = [x.ctypes.data for x in (a[1:], b, c)]
    assert sorted(addresses % 256) == sorted(address % 256 for address in hosts) and not set(addresses) & set(hosts)
    assert (mock["copy_count"], mock["live_objects"]) == (6, 0)


def test_the_example_uses_only_public_names():
    trees = [ast.parse(path.read_text()) for path in EXAMPLE.rglob("*.py")]
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "tilewright":
            assert node.module == "tilewright.backend"
            assert {alias.name for alias in node.names} <= set(tilewright.backend.__all__)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "tw":
            assert node.attr in tw.__all__


def test_the_manual_names_all_that_is_promised():
    """A new op or function breaks outside back ends. It needs a line in the manual, and a new `PROTOCOL_VERSION`."""
    promised = set(re.findall(r"`(\w+)[`(]", (ROOT / "docs" / "backends.md").read_text()))
    methods = [name for kind in ("Backend", "Driver", "Library") for name in vars(getattr(tilewright.backend, kind))]
    names = {*tilewright.backend.__all__, *methods, *ops.PURE, *ops.EFFECTS, *ops.ACCESSES, *ops.LOOPS, *ops.MAPS}
    assert {name for name in names if name[0] != "_"} <= promised


def test_the_operators_and_the_tuner_never_ask_for_a_kind_of_device():
    package = Path(tw.__file__).parent
    paths = [
        *package.glob("ops/**/*.py"),
        *package.glob("_tuning/*.py"),
        *package.glob("_runtime/*.py"),
        package / "tune.py",
    ]
    # These only translate what array libraries call their devices, or list the built-in targets.
    paths = [path for path in paths if path.name not in ("arrays.py", "dlpack.py", "registry.py")]
    asking = re.compile(r"""["'](cuda|hip|opencl)["']|is_cuda|torch\.cuda|device(\(\w+\))?\.kind""")
    assert [f"{path.name}: {found[0]}" for path in paths if (found := asking.search(path.read_text()))] == []
