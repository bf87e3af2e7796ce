"""The recurrence token by token, for decoding. The state passes through memory once."""

import tilewright as tw
from tilewright.ops._arrays import Array, Bool, Int, power_of_two
from tilewright.ops._attention.rules import sequence_of
from tilewright.ops._recurrent.recurrence import (
    Recurrence,
    follow_previous_kernel,
    launch,
    load_state,
    store_matrix,
    sum_dtype_of,
)

_STATE_ELEMS = 4096


@tw.kernel
def recurrent_steps(r: Recurrence, initial: Array, out: Array, final: Array, BV: Int, K: Int, ONE: Bool) -> None:
    follow_previous_kernel()
    part, head, own, wide = tw.bid(0), tw.bid(1), sequence_of(r.v, r.starts, tw.bid(2)), sum_dtype_of(r.v)
    state = load_state(initial, own.batch, head, part, BV, K, wide)
    for token in range(1 if ONE else own.length):  # a loop takes twice the registers
        q, k = r.queries_and_keys(own, head, token, 1, K)
        gate, weight = r.gates_and_weights(own, token, head, 1, 1)
        if r.key_gates is not None:
            gate = own.load(r.key_gates, head, token, 1, K).astype(wide)
        if gate is not None:
            state *= tw.exp(gate)
        update = values = own.load(r.v, head, token, 1, BV, part).reshape((BV, 1)).astype(wide)
        if r.beta is not None:
            update -= tw.sum(state * k, 1, keepdims=True)
        state += (update if weight is None else update * weight) * k
        r.store_output(out, own, head, token, part, tw.sum(state * q, 1, keepdims=True), values)
    store_matrix(final, own.batch, head, part, state)


def run_steps(r: Recurrence, initial: Array, out: Array, final: Array) -> None:
    """`final` may be `initial`."""
    K = power_of_two(r.k.shape[3])
    BV = min(_STATE_ELEMS // K, power_of_two(r.v.shape[3]))
    grid, is_one = (tw.cdiv(r.v.shape[3], BV), r.v.shape[2], r.count()), r.starts is None and r.v.shape[1] == 1
    launch(recurrent_steps, grid, r, initial, out, final, BV, K, is_one)
