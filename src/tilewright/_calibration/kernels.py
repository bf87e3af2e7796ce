"""The probes' kernels. Each is held back by one resource, for as long as its grid or its last argument says."""

# Kernels are typed by Tilewright, not by Python.
# mypy: ignore-errors

import tilewright as tw

Int = tw.Constant[int]

#: Three warps for each scheduler hide all latencies of arithmetic.
THREADS = 384
ELEMS_PER_THREAD, UNROLLED = 16, 16
#: One line of the caches, in elements of four bytes.
LINE_ELEMS = 32
CHUNK_ELEMS = 4096
#: What one processor keeps on its way from L2.
BURST_ROWS, BURST_COLUMNS = 16, 4 * THREADS
PRODUCT_ROWS, PRODUCT_COLUMNS, PRODUCT_DEPTH_BYTES, PRODUCTS_PER_STEP = 128, 256, 128, 4
SHARED_READ_BYTES = 16

_FLOAT8 = (tw.float8_e4m3fn, tw.float8_e5m2)
_SPIN = """
.reg .s64 start; .reg .pred more;
mov.u64 start, %clock64;
again: mov.u64 $0, %clock64; sub.s64 $0, $0, start; setp.lt.s64 more, $0, $1; @more bra again;
mov.u64 $0, $1;
"""
# The language has no way to name shared memory. Without the store, ptxas drops the loads, volatile or not.
_READ_SHARED = (
    f".shared .align 16 .b8 cells[{512 * UNROLLED}]; .reg .u32 at, a, b, c, d, all; .reg .pred rare;"
    "mov.u32 at, cells; mov.u32 all, %laneid; mad.lo.u32 at, all, 16, at;"
    + "".join(
        f"ld.volatile.shared.v4.u32 {{a, b, c, d}}, [at + {512 * i}];"
        "lop3.b32 all, all, a, b, 0x96; lop3.b32 all, all, c, d, 0x96;"
        for i in range(UNROLLED)
    )
    + "setp.eq.u32 rare, all, 0x12345678; @rare st.volatile.shared.u32 [at], all; mov.f32 $0, $1;"
)


@tw.kernel(num_warp_groups=1)
def nothing(x):
    """Its blocks are just too large for the compiler to put several in one of the hardware's."""


@tw.kernel
def spin(out, cycles):
    tw.store(out, 0, tw.inline_ptx(_SPIN, tw.int64(cycles), fallback=lambda cycles: cycles))


@tw.kernel
def read(x, out):
    tw.store(out, tw.bid(0), tw.sum(tw.load(x, tw.bid(0), CHUNK_ELEMS)))


@tw.kernel
def copy(x, out):
    tw.store(out, tw.bid(0), tw.load(x, tw.bid(0), CHUNK_ELEMS))


@tw.kernel(num_warp_groups=3, num_stages=1)
def reread(x, out, team, steps):
    """Goes round and round `x`. The blocks of a team read the same tiles.

    Each team has a stride of its own. With equal ones they would bunch up, and the crossbar would merge their reads.
    """
    bursts, leader = x.shape[0] // BURST_ROWS, tw.bid(0) // team * team
    at, stride = leader * bursts // tw.num_blocks(0), 1 + leader % (bursts - 1)
    total = tw.zeros(BURST_COLUMNS, tw.float32)
    for _ in range(steps):
        total += tw.sum(tw.load(x, (at, 0), (BURST_ROWS, BURST_COLUMNS)), 0)
        at = at + stride if at + stride < bursts else at + stride - bursts
    tw.store(out, tw.bid(0), total)


@tw.kernel
def chase(offsets, out, lines, steps):
    """Goes round the first `lines`, and each load's result is added to the next position. Blocks start far apart."""
    line, offset = tw.bid(0) * (lines // tw.num_blocks(0)), tw.zeros(LINE_ELEMS, tw.int32)
    for _ in range(steps):
        offset = tw.gather(offsets, line * LINE_ELEMS + tw.arange(LINE_ELEMS, dtype=tw.int32) + offset)
        line = line + 1 if line + 1 < lines else 0
    tw.store(out, tw.bid(0), offset)


@tw.kernel(num_warp_groups=3)
def multiply_add(x, out, steps):
    values, factor = tw.load(x, 0, THREADS * ELEMS_PER_THREAD), tw.load(x, 0, ())
    for _ in range(steps):
        for _ in tw.static_iter(range(UNROLLED)):
            values = tw.fma(values, factor, 1.0)
    tw.store(out, 0, values)


@tw.kernel(num_warp_groups=3)
def exponentiate(x, out, steps):
    values = tw.load(x, 0, THREADS * ELEMS_PER_THREAD)
    for _ in range(steps):
        for _ in tw.static_iter(range(UNROLLED)):
            values = tw.exp2(-values, flush_to_zero=True)
    tw.store(out, 0, values)


@tw.kernel(num_warp_groups=3)
def read_shared(x, out, steps):
    values = tw.load(x, 0, THREADS)
    for _ in range(steps):
        values = tw.inline_ptx(_READ_SHARED, values + 1, fallback=lambda values: values)
    tw.store(out, 0, values)


@tw.kernel
def repeat_product(x, out, DTYPE: tw.Constant, DEPTH: Int, steps):
    """The factors stay in shared memory."""
    left = tw.load(x, (0, 0), (PRODUCT_ROWS, DEPTH)).astype(DTYPE)
    right = tw.load(x, (0, 1), (PRODUCT_COLUMNS, DEPTH)).astype(DTYPE)
    acc = tw.zeros((PRODUCT_ROWS, PRODUCT_COLUMNS), out.dtype)
    for _ in range(steps):
        for _ in tw.static_iter(range(PRODUCTS_PER_STEP)):
            acc = tw.mma(left, right.transpose(), acc, use_fast_acc=DTYPE in _FLOAT8)
    tw.store(out, (0, 0), acc)


@tw.kernel
def matmul(a, b, out, DTYPE: tw.Constant, DEPTH: Int, SUM: tw.Constant):
    """`a @ b.T`."""
    i, j = tw.bid(0), tw.bid(1)
    acc = tw.zeros((PRODUCT_ROWS, PRODUCT_COLUMNS), SUM)
    for k in range(tw.cdiv(a.shape[1], DEPTH)):
        left = tw.load(a, (i, k), (PRODUCT_ROWS, DEPTH)).astype(DTYPE)
        right = tw.load(b, (j, k), (PRODUCT_COLUMNS, DEPTH)).astype(DTYPE)
        acc = tw.mma(left, right.transpose(), acc, use_fast_acc=DTYPE in _FLOAT8)
    tw.store(out, (i, j), acc.astype(out.dtype))
