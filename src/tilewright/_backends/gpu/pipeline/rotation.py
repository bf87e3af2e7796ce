"""Orders the work around each barrier of a software pipeline, so that the matrix units have something to do."""

from dataclasses import replace

from tilewright._backends.gpu.layouts.layout import radix_size, replicated
from tilewright._backends.gpu.placed import InRegisters, layout_of
from tilewright._ir import Block, Builder, Function, Op, Value
from tilewright._ir.dtypes import bool_, uint32
from tilewright._ir.ops import LOOPS, carried
from tilewright._passes.rewrite import count_uses


def rotate_stages(role: Function) -> None:
    for block in role.blocks():
        _spread_fills(block)
        ops, block.ops = block.ops, []
        for op in ops:
            if op.kind in LOOPS and any(inner.kind == "stage_wait" for inner in op.blocks[0].ops):
                _defer_last_slab(op, Builder(block, op.location))
            else:
                block.ops.append(op)


def _spread_fills(block: Block) -> None:
    """Moves a stage's fills in between its first products. In one burst they would hold up the reads of operands."""
    ops, block.ops, waiting, is_in_stage = block.ops, [], list[Op](), False
    for op in ops:
        if op.kind in ("stage_wait", "stage_begin") or op.blocks:
            block.ops, waiting = block.ops + waiting, []
            is_in_stage = op.kind == "stage_wait" or (is_in_stage and not op.blocks)
        if is_in_stage and (op.kind == "fill" or (op.kind == "stage_commit" and waiting)):
            waiting.append(op)
            continue
        block.ops.append(op)
        if op.kind == "mma":
            due = len(waiting) if len(waiting) < 3 else len(waiting) // 2
            block.ops, waiting = block.ops + waiting[:due], waiting[due:]
    block.ops += waiting


def _defer_last_slab(loop: Op, build: Builder) -> None:
    """Appends `loop`. If a step ends in a product that only accumulates, its fragments cross the loop's edge, and it
    runs while the next step's first ones are read. Before the first step they are zeros."""
    (body,) = loop.blocks
    products, uses = [op for op in body.ops if op.kind == "mma"], count_uses(body)
    chains = (
        (index, init, arg, result)
        for index, (init, arg, new, result) in enumerate(carried(loop))
        if len(products) > 1 and products[0].operands[2] is arg and products[-1].result is new
        if uses[arg] == uses[new] == 1 and all(tile.made_by("pack") for tile in products[-1].operands[:2])
    )
    if not (chain := next(chains, None)):
        build.block.ops.append(loop)
        return
    (index, init, arg, result), first, last = chain, products[0], products[-1]
    rest = Builder(body, last.location)

    def multiply(where: Builder, words: list[Value], acc: Value) -> Op:
        fragments = [
            where.value("slab", [x], like.type, number=0) for x, like in zip(words, last.operands, strict=False)
        ]
        return where.op("mma", [*fragments, acc], [acc.type], **last.attrs)

    types = [_as_words(tile) for tile in last.operands[:2]]
    body.ops.remove(last)
    body.yields[len(body.yields) - len(loop.results) + index] = last.operands[2]
    body.yields += [rest.value("slab", [x], type_, number=0) for x, type_ in zip(last.operands, types, strict=False)]
    body.args += [Value(type_, name="fragments") for type_ in types]
    deferred = Builder(Block(), last.location)
    first.operands[2] = multiply(deferred, body.args[-2:], arg).result
    body.ops[body.ops.index(first) : body.ops.index(first)] = deferred.block.ops

    loop.operands += [build.value("constant", [], type_, value=0) for type_ in types]
    loop.results[index] = Value(result.type, loop, result.name)
    loop.results += [Value(type_, loop) for type_ in types]
    build.block.ops.append(loop)
    if not init.dtype.is_float or repr(init.constant) == "0.0":
        result.op = multiply(build, loop.results[-2:], loop.results[index])
    else:  # a loop with no steps must leave its sum alone, and adding zeros would lose the sign of a zero
        with build.inside(Block()) as taken:
            taken.yields = multiply(build, loop.results[-2:], loop.results[index]).results
        skipped = Block(yields=[loop.results[index]])
        result.op = build.op("if", [_has_steps(loop, build)], [result.type], [taken, skipped])
    result.op.results = [result]


def _has_steps(loop: Op, build: Builder) -> Value:
    if loop.kind == "while":
        return loop.operands[0]
    return build.value("map", loop.operands[:2], replace(loop.operands[0].type, dtype=bool_), fn="lt")


def _as_words(fragments: Value) -> InRegisters:
    layout = layout_of(fragments)
    words = replicated((1,), radix_size(layout.threads)).repeat(0, layout.count * fragments.dtype.itemsize // 4)
    return InRegisters(uint32, words.shape, layout=words)
