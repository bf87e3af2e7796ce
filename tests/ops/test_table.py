"""Every operator of the table, under PyTorch's machinery. The conformance kit compares each with its reference."""

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import tilewright as tw
from tilewright import ops
from tilewright._analysis.profiles import named_profile
from tilewright._bench.operators import TABLE
from tilewright._bench.operators.entries import Maker, copied, outcome, results_of, strided_copy
from tilewright._explain.subjects import rehearse
from tilewright.conformance.test_operators import assert_right

each_operator = pytest.mark.parametrize("entry", TABLE.values(), ids=TABLE)
natively = pytest.mark.parametrize("target", ["cpu", pytest.param("sm_90", marks=pytest.mark.gpu)], indirect=True)


def first_case(entry, device):
    torch.manual_seed(0)
    return entry.cases[0], entry.cases[0].arguments(Maker(device, entry.cases[0].dtype))


def test_the_table_has_every_operator():
    assert set(TABLE) == set(ops.__all__)


def as_numpy(x):
    name = str(x.dtype).removeprefix("torch.")
    if not hasattr(ml_dtypes, name):
        return x.numpy()
    return x.view(torch.int16 if x.itemsize == 2 else torch.int8).numpy().view(getattr(ml_dtypes, name))


@each_operator
def test_numpy_arrays_give_what_tensors_do(entry):
    _, arguments = first_case(entry, "cpu")
    results = results_of(entry.function(**copied(arguments, lambda x: as_numpy(strided_copy(x)))))
    for actual, expected in zip(results, results_of(entry.function(**arguments)), strict=True):
        assert isinstance(actual, np.ndarray | np.generic) and actual.dtype == as_numpy(expected).dtype
        np.testing.assert_array_equal(actual.astype(np.float64), expected.double().numpy())


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "tilewright":
            self.calls.setdefault(func, copied({"args": args}, strided_copy)["args"])
        return func(*args, **kwargs or {})


@natively
@each_operator
def test_every_registered_op_passes_opcheck(device, entry):
    case, arguments = first_case(entry, device)
    with Recorder() as forward:
        entry.function(**arguments)
    with Recorder() as both:
        outcome(entry.function, arguments, case)
    assert forward.calls
    for op, args in both.calls.items():
        if op in forward.calls and case.gradients:
            args[0].requires_grad_(args[0].is_floating_point())
        torch.library.opcheck(op, args)


@natively
@each_operator
def test_it_compiles_with_no_graph_break(device, entry):
    torch.compiler.reset()
    backend = "inductor" if device == "cuda" else "aot_eager"
    assert_right(entry, *first_case(entry, device), torch.compile(entry.function, fullgraph=True, backend=backend))


@pytest.mark.gpu
@each_operator
def test_a_graph_replays_it_on_new_values(entry):
    case, arguments = first_case(entry, "cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = results_of(entry.function(**arguments))
    for name, fresh in case.arguments(Maker("cuda", case.dtype)).items():
        if isinstance(fresh, torch.Tensor):
            arguments[name].copy_(fresh)
    expected = results_of(entry.function(**copied(arguments, strided_copy)))
    graph.replay()
    torch.testing.assert_close([x.double() for x in results], [x.double() for x in expected], equal_nan=True)


@each_operator
def test_an_array_on_another_device_or_of_another_kind_is_named(entry):
    _, arguments = first_case(entry, "cpu")
    names = [name for name, x in arguments.items() if isinstance(x, torch.Tensor)]
    for name in names:
        wrong = ["text", arguments[name].to(torch.uint16)] + [arguments[name].to("meta")] * (len(names) > 1)
        for value in wrong:
            with pytest.raises((TypeError, ValueError), match=f"`{name}`"):
                entry.function(**arguments | {name: value})


@pytest.mark.parametrize("entry", [entry for entry in TABLE.values() if entry.workloads], ids=lambda entry: entry.name)
def test_a_real_workload_builds_for_hopper_with_no_spill(entry):
    case = entry.workloads[0].case
    arguments = case.arguments(Maker("meta", case.dtype))
    described = copied(arguments, lambda x: tw.ArrayDescription(x.shape, x.dtype, x.stride()))
    launches = rehearse(lambda: entry.function(**described), named_profile("h100"))
    assert launches
    for kernel, _, args in launches:
        assert tw.compile(kernel, args, target="sm_90").resources.spill_bytes == 0
