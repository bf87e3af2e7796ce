"""The constants of the model that no probe measures. They are the same for every kernel and every device.

`tools/model/fit.py` fits them to measurements on an H100. Some are above their physical values, as they also stand
for what the model leaves out.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Behaviour:
    # Two demands that overlap take `(a**p + b**p) ** (1 / p)`. With 1 they add up, and with more they hide better.
    #: The ALU and the special functions, within one stream of instructions.
    issue_overlap: float = 1.75
    #: The units of a processor, among warp groups or blocks.
    unit_overlap: float = 3.86
    #: A processor's port, L2 and DRAM.
    stream_overlap: float = 6.17
    #: The latency of loads and the queues of those three, if the loads run ahead; and if threads wait for them.
    queue_overlap: float = 3.08
    blocking_overlap: float = 3.92
    #: Loads that run ahead, and the rest.
    pipelined_overlap: float = 14.8

    # Instructions.
    #: What an instruction costs that runs on half as many lanes as a multiply-add, where one of those costs 1.
    half_rate_cost: float = 2.12
    #: Until a result can be used.
    alu_cycles: float = 4.73
    shuffle_cycles: float = 22.4
    shared_cycles: float = 29
    product_cycles: float = 116
    barrier_cycles: float = 43.9
    #: Of one step of a loop with products, what is lost at the loop's start, where groups do not yet take turns.
    loop_start_share: float = 0.248

    # Starting and ending.
    #: From the end of one block to the start of the next in its place; to set up rings; what a cluster adds to that.
    turnaround_cycles: float = 641
    setup_cycles: float = 928
    pairing_cycles: float = 999
    #: For each instruction, when it first runs; and until a launch's last write has landed.
    fetch_cycles: float = 0.472
    landing_cycles: float = 140

    # Between a processor and L2.
    #: The loads that a thread has on their way; and their registers, where ptxas spreads them between their uses.
    loads_in_flight: float = 22.4
    words_in_flight: float = 10.9
    #: What the copy engine adds to a load's latency; and what it spends on a row, and on one outside the array.
    copy_engine_cycles: float = 286
    row_cycles: float = 2.18
    outside_row_cycles: float = 8.14
    #: The slowest of `n` loads takes `n ** straggling` times as long as one.
    straggling: float = 0.151
    #: What a written byte costs the port, where a read one costs 1.
    write_port_cost: float = 2.69
    #: The reads that the crossbar merges with an equal one just before; and the gap at which it merges half as many.
    merged_share: float = 0.589
    merging_cycles: float = 462

    # L2 and DRAM. Costs are in bytes that a probe could have read meanwhile.
    #: The least for a request; and what is added for each byte that misses, or that is in a sector written in parts.
    l2_request_bytes: float = 128
    miss_cost: float = 0.1
    partial_write_cost: float = 1
    #: From one atomic update of a line to the next.
    atomic_cycles: float = 2
    #: How quickly hits give way to misses around a cache's capacity.
    eviction_sharpness: float = 3.31
    #: Of the data that is read more than once, what another partition of L2 copies; and its look-ups for each copy.
    copied_share: float = 0.636
    crossing_cost: float = 2.3
    #: How much processors differ in speed, which pulls blocks that share data apart; and how much more if they starve.
    drift: float = 0.00309
    starved_drift: float = 0.0266
    #: They half do when they ask L2 for this many times the probe's rate.
    starving_demand: float = 1.94
    #: What DRAM loses for each contiguous piece.
    segment_overhead_bytes: float = 5.05

    # What each unit draws when it is always busy. At 1 in all, the clock is that of a profile's sustained rate.
    tensor_power: float = 0.567
    alu_power: float = 0.254
    l2_power: float = 0.33


BEHAVIOUR = Behaviour()
