// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The timer's program, which samples the CPU.
#include "stacks.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

enum { URGENT_AT_MOST_EVERY_NS = 2 * 1000 * 1000 };

u64 last_urgent = 0;

// A process that the recorder has not settled on is young, and must be read before it is gone.
INLINE int is_urgent(u32 pid, u64 now)
{
	if (!samples_host || now - last_urgent < URGENT_AT_MOST_EVERY_NS || target_flags(pid) & TARGET_SAMPLE)
		return 0;
	last_urgent = now;
	return 1;
}

// Returning 0 keeps the sample out of the perf event's own buffer.
SEC("perf_event")
int take_sample(struct registers *interrupted)
{
	u32 pid = current_pid();
	struct capture capture;
	if (!is_target(current_task(), pid) || !start_sample(&capture, FROM_TIMER, pid, current_tid(), monotonic_ns()))
		return 0;
	u64 code_segment = interrupted->cs;
	OPAQUE(code_segment);
	if ((code_segment & 3) == 0)
		copy_kernel_stack(&capture, interrupted);
	capture.out->is_urgent = is_urgent(pid, capture.out->sample.head.time);
	finish_sample(&capture);
	return 0;
}

// The least that any eBPF profiler can cost. Only the benchmark loads it.
SEC("perf_event")
int do_nothing(void)
{
	return 0;
}
