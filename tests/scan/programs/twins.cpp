#include "twins.h"

#include "kernels.cuh"

static const bool registered =
    variable(calls) &&
    twins(fill, tally, after_tally, add_ones, step, in_a_graph, for_the_host, for_a_peer, ncclDevKernel_Sum, idle, too_wide,
          broken, wait_for_host, smooth, count_calls, read_calls, tally_rows, step_rows, step_hidden, order_freed, order_read,
          idle_at_first, by_reference, step_both, step_further, order_kept, nothing_read, load_box, LONG_NAMED(40), LONG_NAMED(41), LONG_NAMED(300));
