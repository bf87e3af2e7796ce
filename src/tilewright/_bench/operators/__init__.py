"""The table of operators, which drives their tests, their benchmarks and their page of the manual."""

from tilewright._bench.operators import attention, decode, rows

TABLE = {
    entry.name: entry
    for entry in [
        *attention.ENTRIES,
        *decode.ENTRIES,
        *rows.ENTRIES,
    ]
}
