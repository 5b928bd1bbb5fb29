// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The threads of a timeline, and what the scheduler's and the system calls' programs share.
#pragma once
#include "stacks.h"

enum { MILLISECOND = 1000 * 1000, BUCKET_BITS = 10, BUCKET_SLOTS = 16 };
// A CPU may send this much optional detail of each kind at once, and then one in each interval.
enum { BURST = 2000, INTERVAL = 8 * MILLISECOND };

struct thread {
	u32 pid, tid;
	// UNSEEN, for one that an attach found awake, until it first changes state.
	u32 state;
	// Set when a record refers to the stack of the system call that the thread is in.
	u32 owes_stack;
	u64 since, totals[STATES];
	// The scheduler's own count, when it last left a CPU.
	u64 cpu_time;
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
	u64 preemptions, operations, short_episodes;
	u32 sent_since_check;
};

// The keys of the tasks in some slots of `threads`. It fills one cache line.
struct bucket {
	u32 tasks[BUCKET_SLOTS];
};

// A table of our own is several times faster than a hash map, and every system call and context
// switch on the machine looks into it.
MAP(buckets, MAP_ARRAY, u32, struct bucket, 1 << BUCKET_BITS);
MAP(threads, MAP_ARRAY, u32, struct thread, BUCKET_SLOTS << BUCKET_BITS);
MAP(allowances, MAP_PERCPU_ARRAY, u32, struct allowance, 1);

// The kernel's own id of the one process of an attach, which spares all others the lookup.
u32 only_tgid = 0;

// Never 0, which marks a free slot, nor 1, which marks one that is being filled.
INLINE u32 task_key(struct task_struct *task)
{
	return task->pid + 2;
}

// Returns the slot that holds `held` in the bucket of `key`, or one past the table. It is global so
// that the verifier checks it once, and not each caller for each slot.
__attribute__((noinline)) u32 find_slot(u32 key, u32 held)
{
	u32 index = key * 0x9E3779B9 >> (32 - BUCKET_BITS);
	struct bucket *bucket = map_lookup(&buckets, &index);
	if (!bucket)
		return BUCKET_SLOTS << BUCKET_BITS;
#pragma unroll
	for (u32 i = 0; i < BUCKET_SLOTS; i++)
		if (bucket->tasks[i] == held)
			return index * BUCKET_SLOTS + i;
	return BUCKET_SLOTS << BUCKET_BITS;
}

INLINE struct thread *thread_of(struct task_struct *task)
{
	if (only_pid && (u32)task->tgid != only_tgid)
		return 0;
	u32 slot = find_slot(task_key(task), task_key(task));
	return map_lookup(&threads, &slot);
}

// Returns false if the slot does not hold `from`.
INLINE int swap_slot(u32 slot, u32 from, u32 to)
{
	u32 index = slot / BUCKET_SLOTS;
	struct bucket *bucket = map_lookup(&buckets, &index);
	return bucket && __sync_val_compare_and_swap(&bucket->tasks[slot % BUCKET_SLOTS], from, to) == from;
}

INLINE struct allowance *allowance(void)
{
	u32 zero = 0;
	return map_lookup(&allowances, &zero);
}

INLINE int spend(u64 *used_until, u64 now)
{
	u64 earliest = now > (u64)BURST * INTERVAL ? now - (u64)BURST * INTERVAL : 0;
	if (*used_until > now)
		return 0;
	*used_until = (*used_until > earliest ? *used_until : earliest) + INTERVAL;
	return 1;
}

INLINE void send_timeline_record(void *record, u64 size)
{
	struct allowance *own = allowance();
	if (own && send_record(record, size, &own->sent_since_check, 0))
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
