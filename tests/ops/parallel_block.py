"""Run under torchrun: a tensor-parallel transformer block gives the results and gradients of a whole one."""

import torch
from torch.distributed import destroy_process_group
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode

from tilewright import ops

WIDTH, HEAD = 32, 8
#: Each array's shape, and the axis along which it is divided.
ARRAYS = {
    "x": ((2, 6, WIDTH), None),
    "first_norm": ((WIDTH,), None),
    "query": ((4 * HEAD, WIDTH), 0),
    "key": ((2 * HEAD, WIDTH), 0),
    "value": ((2 * HEAD, WIDTH), 0),
    "sinks": ((4,), 0),
    "output": ((WIDTH, 4 * HEAD), 1),
    "output_bias": ((WIDTH,), None),
    "second_norm": ((WIDTH,), None),
    "gate": ((48, WIDTH), 0),
    "up": ((48, WIDTH), 0),
    "down": ((WIDTH, 48), 1),
}


def block(tables, x, first_norm, query, key, value, sinks, output, output_bias, second_norm, gate, up, down):
    normed = ops.rms_norm(x, first_norm)
    q, k, v = (ops.linear(normed, weight).unflatten(-1, (-1, HEAD)) for weight in (query, key, value))
    mixed = ops.attention(ops.rope(q, *tables), ops.rope(k, *tables), v, causal=True, sinks=sinks).flatten(-2)
    x = whole(ops.linear(mixed, output, output_bias, residual=x))
    hidden = ops.linear(ops.layer_norm(x, second_norm), gate, activation="silu", up_weight=up)
    return whole(ops.linear(hidden, down, residual=x))


def whole(x):
    return x.redistribute(placements=[Replicate()]) if hasattr(x, "placements") else x


def check(function, arrays, axes):
    """Gives the number of collectives in the forward pass."""
    parts = [
        distribute_tensor(x, mesh, [Replicate() if axis is None else Shard(axis)])
        for x, axis in zip(arrays, axes, strict=True)
    ]
    outcomes = []
    for inputs in arrays, parts:
        inputs = [x.detach().requires_grad_() for x in inputs]
        with CommDebugMode() as collectives:
            out = function(*inputs)
        outcomes.append([out, *torch.autograd.grad(out.square().sum(), inputs)])
    torch.testing.assert_close([x.full_tensor() for x in outcomes[1]], outcomes[0])
    return collectives.get_total_counts()


def random(*shape):
    return torch.randn(shape, dtype=torch.float64) / 4


def with_tables(x, *weights):
    placed = [distribute_tensor(table, mesh) if hasattr(x, "placements") else table for table in tables]
    return block(placed, x, *weights)


mesh = init_device_mesh("cpu", (2,))
torch.manual_seed(0)
tables = ops.rope_tables(6, HEAD, like=random(1))
shapes, axes = zip(*ARRAYS.values(), strict=True)
# The two sums of the outputs, and the placing of the two tables.
assert check(with_tables, [random(*shape) for shape in shapes], axes) == 4

# Sequence parallelism needs no collective.
assert check(ops.layer_norm, [random(2, 6, 8), random(8), random(8)], [1, None, None]) == 0
# An activation needs whole sums, though the same call without one did not; and one head of keys cannot be divided.
assert check(ops.linear, [random(4, 8), random(6, 8)], [1, 1]) == 0
with torch.no_grad():
    x, weight = random(4, 8), random(6, 8)
    out = ops.linear(*(distribute_tensor(each, mesh, [Shard(1)]) for each in (x, weight)), activation="relu")
    torch.testing.assert_close(out.full_tensor(), (x @ weight.T).relu())
check(ops.attention, [random(1, 5, 6, HEAD), random(1, 5, 3, HEAD), random(1, 5, 3, HEAD)], [2, 2, 2])
destroy_process_group()
print("agrees")
