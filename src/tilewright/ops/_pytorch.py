"""Registers operators with PyTorch: schemas, fake tensors, autograd and autocast."""

from __future__ import annotations

import importlib
import inspect
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._pytree import tree_flatten, tree_unflatten

from tilewright.ops._tile_functions import captured, function_of, key_of, untraced

if TYPE_CHECKING:
    from tilewright.ops._operator import Gradient, Operator

_SCHEMA_TYPES = {
    "Array": "Tensor",
    "Sequence[Array]": "Tensor[]",
    "int": "SymInt",
    "Sequence[int]": "SymInt[]",
    "float": "float",
    "Sequence[float]": "float[]",
    "bool": "bool",
    "str": "str",
    "Function": "str",
}
_PLAIN = (Tensor, torch.nn.Parameter)
_AUTOCAST = (torch.float32, torch.float16, torch.bfloat16)


class Registration:
    def __init__(self, operator: Operator) -> None:
        self.operator, self.names = operator, list(operator.parameters)
        self.functions = [i for i, each in enumerate(operator.parameters.values()) if "Function" in each.annotation]
        self.cast = [self.names.index(name) for name in operator.autocast]
        self.definition = torch.library.custom_op(
            f"tilewright::{operator.name}",
            lambda *args: operator.run(*self._with_functions(args)),
            mutates_args=operator.mutates,
            schema=_schema(operator),
        )
        self.definition.register_fake(self._fake)
        self.overload = getattr(torch.ops.tilewright, operator.name).default

    def call(self, args: Sequence[Any]) -> Any:
        if not isinstance(args[0], Tensor):
            return self.operator.run(*args)
        if forward_ad._current_level >= 0 and any(map(_has_tangent, args)):
            raise NotImplementedError(f"{self.operator.name} has no forward-mode derivative")
        if self.cast and torch._C._is_any_autocast_enabled():
            args = [_autocast(arg) if i in self.cast else arg for i, arg in enumerate(args)]
        if torch.compiler.is_compiling() or _is_watched(args):
            _register_sharding()
            return self.overload(*_replaced(args, self.functions, lambda f: key_of(f, torch.compiler.is_compiling())))
        for name in self.operator.mutates:
            if (written := args[self.names.index(name)]) is not None:
                torch.autograd.graph.increment_version(written)
        return self.operator.run(*args)

    def differentiate(self, backward: Gradient) -> None:
        needs, results = inspect.signature(backward).parameters, self.operator.results
        saved = {*needs, *self.names} if "arguments" in needs else needs

        def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
            outputs = dict(zip(results, output if len(results) > 1 else [output], strict=True))
            values = dict(zip(self.names, self._with_functions(inputs), strict=True)) | outputs
            leaves, ctx.tree = tree_flatten({name: value for name, value in values.items() if name in saved})
            ctx.save_for_backward(*(leaf if isinstance(leaf, Tensor) else None for leaf in leaves))
            ctx.others = [None if isinstance(leaf, Tensor) else leaf for leaf in leaves]
            ctx.captured = _captured_by(ctx.others)
            ctx.mark_non_differentiable(*(out for name, out in outputs.items() if f"grad_{name}" not in needs))
            ctx.set_materialize_grads(len(results) == 1)

        def gradients(ctx: Any, *grads: Tensor | None) -> tuple[Any, ...]:
            flags = dict(zip(self.names, ctx.needs_input_grad, strict=False))
            wanted = {name for name, flag in flags.items() if (any(flag) if isinstance(flag, list) else flag)}
            if _captured_by(ctx.others) != ctx.captured:
                raise RuntimeError(
                    f"a value that the tile function of {self.operator.name} reads has changed since the forward pass; "
                    "bind a loop's variable as a default, as in `lambda ..., slope=slope: ...`"
                )
            pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
            values = tree_unflatten([other if tensor is None else tensor for tensor, other in pairs], ctx.tree)
            values |= {f"grad_{name}": grad for name, grad in zip(results, grads, strict=True)} | {"wanted": wanted}
            values["arguments"] = [values.get(name) for name in self.names]
            found: dict[str, Any] = dict.fromkeys(wanted)
            if any(grad is not None for grad in grads):
                found = backward(**{name: values[name] for name in needs})
            if missing := sorted(wanted - found.keys()):
                raise NotImplementedError(f"{self.operator.name} has no gradient for `{missing[0]}`: detach it")
            return tuple(
                found[name] if name in wanted else [None] * len(flag) if isinstance(flag, list) else None
                for name, flag in flags.items()
            )

        self.definition.register_autograd(gradients, setup_context=setup_context)

    def _fake(self, *args: Any) -> Any:
        if self.operator.mutates:
            _keep_offsets_of_views()
        return next(self.operator.steps(*self._with_functions(args)))

    def _with_functions(self, args: Sequence[Any]) -> Sequence[Any]:
        return _replaced(args, self.functions, function_of)


def _schema(operator: Operator) -> str:
    def declared(position: int, parameter: inspect.Parameter) -> str:
        kind = _SCHEMA_TYPES[parameter.annotation.removesuffix(" | None")]
        kind += f"(a{position}!)" * (parameter.name in operator.mutates) + "?" * parameter.annotation.endswith("None")
        default = list(parameter.default) if isinstance(parameter.default, tuple) else parameter.default
        return f"{kind} {parameter.name}" + ("" if default is parameter.empty else f"={default!r}")

    parameters = ", ".join(itertools.starmap(declared, enumerate(operator.parameters.values())))
    results = ", ".join(["Tensor"] * len(operator.results))
    return f"({parameters}) -> {results if len(operator.results) == 1 else f'({results})'}"


def _autocast(tensor: Tensor | None) -> Tensor | None:
    if tensor is None or tensor.dtype not in _AUTOCAST or not torch.is_autocast_enabled(tensor.device.type):
        return tensor
    return tensor.to(torch.get_autocast_dtype(tensor.device.type))


def _has_tangent(arg: Any) -> bool:
    return isinstance(arg, Tensor) and forward_ad.unpack_dual(arg).tangent is not None  # type: ignore[no-untyped-call]


def _captured_by(values: Sequence[Any]) -> list[object]:
    return list(captured([value for value in values if callable(value)]))


def _is_watched(args: Sequence[Any]) -> bool:
    """Whether any part of PyTorch must see the call. Its dispatcher takes longer than a launch."""
    needs_graph = torch.is_grad_enabled()
    for arg in args:
        if isinstance(arg, Tensor):
            if type(arg) not in _PLAIN or arg.is_meta or (needs_graph and arg.requires_grad):
                return True
        elif type(arg) is tuple and arg and isinstance(arg[0], Tensor):
            return True
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
        or torch._C._autograd._profiler_enabled()
    )


def _replaced(args: Sequence[Any], positions: Sequence[int], convert: Callable[[Any], Any]) -> Sequence[Any]:
    return [convert(arg) if i in positions and arg is not None else arg for i, arg in enumerate(args)]


def _keep_offsets_of_views() -> None:
    """Inductor 2.13 has no rule for a symbolic storage offset, and takes it for zero: a write to `cache[1]` would land
    in `cache[0]`. This gives it the rule that it has for strides. It runs the fake operators before it needs that."""
    lowering, op = sys.modules.get("torch._inductor.lowering"), torch.ops.aten.sym_storage_offset.default
    if lowering and (op not in lowering.lowerings or op in lowering.fallbacks):
        lowering.fallbacks.discard(op)

        def traced_offset(tensor: Any) -> Any:
            offset = lowering.V.graph.current_node.meta["val"]
            return offset.node.expr if isinstance(offset, torch.SymInt) else offset

        lowering.register_lowering(op)(traced_offset)


@untraced
def _register_sharding() -> None:
    """Only once DTensor is in use, since it takes a second to import."""
    if "torch.distributed.tensor" in sys.modules and "tilewright.ops._sharding" not in sys.modules:
        importlib.import_module("tilewright.ops._sharding")
