"""The table of operators, which drives their tests, their benchmarks and their page of the manual."""

from tilewright._bench.operators import assorted, attention, decode, experts, gemm, int4, recurrent, rows, sparse

TABLE = {
    entry.name: entry
    for entry in [
        *gemm.ENTRIES,
        *attention.ENTRIES,
        *decode.ENTRIES,
        *sparse.ENTRIES,
        *rows.ENTRIES,
        *recurrent.ENTRIES,
        *int4.ENTRIES,
        *experts.ENTRIES,
        *assorted.ENTRIES,
    ]
}
