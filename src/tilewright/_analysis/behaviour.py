"""The constants of the model that no probe measures. They are the same for every kernel and every device.

`tools/model/fit.py` fits them to measurements on an H100. Some are above their physical values, as they also stand
for what the model leaves out.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Behaviour:
    # Two demands that overlap take `(a**p + b**p) ** (1 / p)`. With 1 they add up, and with more they hide better.
    #: The ALU and the special functions, within one stream of instructions.
    issue_overlap: float = 1.56
    #: The units of a processor, among warp groups or blocks.
    unit_overlap: float = 4.98
    #: L2 and DRAM.
    stream_overlap: float = 10.7
    #: The latency of loads and the queues of those two, if the loads run ahead; and if threads wait for them.
    queue_overlap: float = 2.08
    blocking_overlap: float = 6.01
    #: That, a processor's port, and the rest.
    pipelined_overlap: float = 17.2

    # Instructions.
    #: What an instruction costs that runs on half as many lanes as a multiply-add, where one of those costs 1.
    half_rate_cost: float = 2.47
    #: Until a result can be used.
    alu_cycles: float = 4.5
    shuffle_cycles: float = 22
    shared_cycles: float = 28
    product_cycles: float = 288
    barrier_cycles: float = 35.5
    #: Of one step of a loop with products, what is lost at the loop's start, where groups do not yet take turns.
    loop_start_share: float = 0.134

    # Starting and ending.
    #: From the end of one block to the start of the next in its place; to set up rings; what a cluster adds to that.
    turnaround_cycles: float = 1050
    setup_cycles: float = 1160
    pairing_cycles: float = 627
    #: For each instruction, when it first runs; and until a launch's last write has landed.
    fetch_cycles: float = 0.473
    landing_cycles: float = 75

    # Between a processor and L2.
    #: The loads that a thread has on their way; and their registers, where ptxas spreads them between their uses.
    loads_in_flight: float = 20
    words_in_flight: float = 10.7
    #: What the copy engine adds to a load's latency; and what it spends on a row.
    copy_engine_cycles: float = 228
    row_cycles: float = 2.25
    #: What it spends on a row's second line, where the row costs 1; and the latency that sharing in a cluster adds.
    split_row_cost: float = 0.251
    sharing_cycles: float = 121
    #: The slowest of `n` loads takes `n ** straggling` times as long as one.
    straggling: float = 0.154
    #: What a written byte costs the port, where a read one costs 1.
    write_port_cost: float = 3.14
    #: The reads that the crossbar merges with an equal one just before; and the gap at which it merges half as many.
    merged_share: float = 0.574
    merging_cycles: float = 1400

    # L2 and DRAM.
    #: What L2 spends on the second request for a row that straddles two lines, where the row costs 1.
    split_request_cost: float = 0.329
    #: What a byte outside the array costs, where one that is read costs 1. Processors share what makes its zeros.
    zero_fill_cost: float = 2.49
    #: From one atomic update of a line to the next.
    atomic_cycles: float = 2
    #: How quickly hits give way to misses around a cache's capacity.
    eviction_sharpness: float = 3.18
    #: Of the data that is read more than once, what another partition of L2 copies; and its look-ups for each copy.
    copied_share: float = 0.555
    crossing_cost: float = 2.51
    #: How much processors differ in speed, which pulls blocks that share data apart; and how much more if they starve.
    drift: float = 0.00282
    starved_drift: float = 0.0293
    #: They half do when they ask L2 for this many times the probe's rate.
    starving_demand: float = 1.95
    #: What DRAM loses for each contiguous piece, as the bytes that it could have moved.
    segment_overhead_bytes: float = 5.47

    # Power. At that of tensor cores which are always busy, the clock is that of a profile's sustained rate.
    #: What the ALU draws beside them; and how quickly the clock falls on the way there.
    alu_power: float = 0.146
    throttling_sharpness: float = 3.06


BEHAVIOUR = Behaviour()
