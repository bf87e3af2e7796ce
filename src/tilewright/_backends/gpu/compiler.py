"""Tile IR in, GPU source out."""

from contextlib import suppress
from dataclasses import replace

from tilewright._backends.gpu.decompose import decompose
from tilewright._backends.gpu.emit.kernel import emit_kernel
from tilewright._backends.gpu.interface import Program
from tilewright._backends.gpu.pipeline.joins import join_loads
from tilewright._backends.gpu.plan import Plan
from tilewright._backends.gpu.planner import make_plan
from tilewright._backends.gpu.products.depth import pad_products, split_products
from tilewright._backends.gpu.products.matrix import products_of
from tilewright._backends.gpu.products.operands import narrow_operands, round_in_loads, swap_operands
from tilewright._backends.gpu.products.pieces import cut_blocks, halve_block
from tilewright._backends.gpu.remarks import Remarks
from tilewright._backends.gpu.target import Target
from tilewright._errors import TileUnsupportedFeatureError
from tilewright._ir import Function
from tilewright._passes import optimize

_MOST_HALVINGS = 2


def compile_program(function: Function, target: Target) -> Program:
    return emit_kernel(plan_program(function, target))


def plan_program(function: Function, target: Target) -> Plan:
    if not function.hints.get("tensor_cores", True):
        target = replace(target, matrix_units=())
    if not (products_of(function) and products_of(function := optimize(decompose(function)))):
        return make_plan(function, target)
    remarks = Remarks()
    function, pieces = cut_blocks(narrow_operands(join_loads(function), remarks), target, remarks)
    if not target.has_roles and (roomy := _plan_with_room(function, target, _MOST_HALVINGS)):
        return replace(_with_remarks(roomy, remarks), pieces=pieces * roomy.pieces)
    try:
        plan = _plan_products(function, target, tightly=False)
    except TileUnsupportedFeatureError:
        if function.hints.get("num_stages", 1) > 1 and target.has_roles:
            raise  # the error says what those stages need
        plan = _plan_products(function, target, tightly=True)
    else:
        if plan.economy.streamed == "none" and "num_stages" not in function.hints:
            # Shorter steps along K may leave room for rings.
            plan = tight if (tight := _plan_products(function, target, tightly=True)).runs_ahead else plan
    return replace(_with_remarks(plan, remarks), pieces=pieces)


def _plan_with_room(function: Function, target: Target, halvings: int) -> Plan | None:
    """A plan whose loads overlap its products. For that, a block whose tiles were sized for more shared memory may
    have to run as halves."""
    with suppress(TileUnsupportedFeatureError):
        plan = _plan_products(function, target, tightly=False)
        if plan.loop_slots > 1 or (not plan.loop_slots and plan.economy.streamed != "none"):
            return plan
    remarks = Remarks()
    half = halve_block(function, target, remarks) if halvings and function.hints.get("num_stages") != 1 else None
    if half and (roomy := _plan_with_room(half, target, halvings - 1)):
        return replace(_with_remarks(roomy, remarks), pieces=2 * roomy.pieces)
    return None


def _plan_products(function: Function, target: Target, tightly: bool) -> Plan:
    remarks = Remarks()
    function = pad_products(split_products(function, target, remarks, tightly), target, remarks)
    function = swap_operands(round_in_loads(function), target, remarks)
    return _with_remarks(make_plan(function, target), remarks)


def _with_remarks(plan: Plan, earlier: Remarks) -> Plan:
    said = sorted([*earlier.in_source_order(), *plan.remarks], key=lambda remark: (remark.file, remark.line))
    return replace(plan, remarks=tuple(said))
