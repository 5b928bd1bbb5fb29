// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The timer's program, which samples the CPU.
#include "kernel_names.h"
#include "stacks.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// Returning 0 keeps the sample out of the perf event's own buffer.
SEC("perf_event")
int take_sample(struct registers *interrupted)
{
	u32 pid = current_pid();
	struct capture capture;
	if (!is_target(pid) || !start_sample(&capture, FROM_TIMER, pid, current_tid(), monotonic_ns()))
		return 0;
	u64 code_segment = interrupted->cs;
	OPAQUE(code_segment);
	if ((code_segment & 3) == 0)
		copy_kernel_stack(&capture, interrupted);
	finish_sample(&capture);
	return 0;
}

// The least that any eBPF profiler can cost. Only the benchmark loads it.
SEC("perf_event")
int do_nothing(void)
{
	return 0;
}
