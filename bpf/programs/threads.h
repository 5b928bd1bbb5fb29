// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The threads of a timeline, and what the scheduler's and the system calls' programs share.
#pragma once
#include "stacks.h"

enum { MILLISECOND = 1000 * 1000 };

struct thread {
	u32 pid, tid;
	// UNSEEN until the thread first changes state.
	u32 state;
	// Set when a record refers to the stack of the system call that the thread is in.
	u32 owes_stack;
	u64 since, totals[STATES];
	// Time in short episodes that no record has reported yet.
	u64 unreported[STATES];
	// Of the place where it last left a CPU.
	u32 sent_stack, was_uninterruptible;
	u64 io_start;
	u64 next_sum;
	struct io_sum sums[IO_SUMS];
};

// What a CPU may spend on optional detail. Each is a time up to which the allowance is used.
struct allowance {
	u64 preemptions, operations;
	u32 sent_since_check;
};

// By the address of the task. The loader sets the number of entries.
MAP(threads, MAP_HASH, u64, struct thread, 1);
MAP(allowances, MAP_PERCPU_ARRAY, u32, struct allowance, 1);

// The kernel's own id of the one process of an attach, which spares all others a lookup.
u32 only_tgid = 0;

INLINE struct thread *thread_of(struct task_struct *task)
{
	u64 key = (u64)task;
	return only_pid && (u32)task->tgid != only_tgid ? 0 : map_lookup(&threads, &key);
}

INLINE struct allowance *allowance(void)
{
	u32 zero = 0;
	return map_lookup(&allowances, &zero);
}

// Allows one each millisecond, and saves up to two seconds' worth.
INLINE int spend(u64 *used_until, u64 now)
{
	u64 earliest = now - 2000ull * MILLISECOND;
	if (*used_until > now)
		return 0;
	*used_until = (*used_until > earliest ? *used_until : earliest) + MILLISECOND;
	return 1;
}

INLINE void send_timeline_record(void *record, u64 size)
{
	struct allowance *own = allowance();
	if (own && send_record(record, size, &own->sent_since_check))
		count_loss(LOST_TIMELINE_RECORD);
}

// Joins a wait or an operation to a stack that is sent apart from it.
INLINE u64 site_of(const volatile struct registers *registers)
{
	return registers->sp ^ registers->ip << 16;
}

// The kernel keeps this error in `ax` until the call has a result.
INLINE int is_in_system_call(const volatile struct registers *registers)
{
	return (long)registers->orig_ax >= 0 && (long)registers->ax == -ENOSYS;
}

INLINE void send_own_stack(struct thread *thread, u32 program, u64 now)
{
	struct capture capture;
	if (start_sample(&capture, program, thread->pid, thread->tid, now))
		finish_sample(&capture);
}
