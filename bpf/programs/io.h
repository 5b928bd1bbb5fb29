// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Times file and socket operations, and sends the stacks of waits as their system calls return.
//
// An operation is sent by itself if it is slow or the CPU's allowance permits. Others are summed by
// thread, peer or file, and call site, so totals stay exact at any rate.
#pragma once
#include "files.h"
#include "threads.h"

enum { SYS_OPEN = 2, SYS_CONNECT = 42, SYS_SENDTO = 44, SYS_RECVFROM = 45, SYS_RECVMSG = 47, SYS_OPENAT = 257, SYS_COPY_FILE_RANGE = 326 };
enum { MSG_PEEK = 2, MAX_SUMMED = 128, MAX_SUM_AGE = 100 * MILLISECOND };

MAP(named_ios, MAP_PERCPU_ARRAY, u32, struct named_io, 1);

// Whether its first argument is the descriptor that it works on. src/records.rs names them.
INLINE int uses_descriptor(u64 call)
{
	const u64 below_64 = 3 | 15ull << 17 | 1ull << 40 | 1ull << SYS_CONNECT | 15ull << 44;
	if (call < 64)
		return below_64 >> call & 1;
	return call - 74 < 2 || call - 295 < 2 || call - SYS_COPY_FILE_RANGE < 3;
}

INLINE int is_open(u64 call)
{
	return call == SYS_OPEN || call == SYS_OPENAT;
}

// A peek moves nothing, and the read that follows it counts.
INLINE int is_peek(u64 call, const volatile struct registers *registers)
{
	return (call == SYS_RECVFROM ? registers->r10 : call == SYS_RECVMSG ? registers->dx : 0) & MSG_PEEK;
}

SEC("tp_btf/sys_enter")
int on_system_call(u64 *arguments)
{
	u64 call = arguments[1];
	struct thread *thread = uses_descriptor(call) || is_open(call) ? thread_of(current_task()) : 0;
	if (!thread || is_peek(call, (void *)arguments[0]))
		return 0;
	// The kernel skips a program that is already running on the CPU.
	if (thread->io_start)
		count_loss(LOST_TIMELINE_RECORD);
	thread->io_start = monotonic_ns();
	return 0;
}

INLINE void send_sum(struct thread *thread, struct io_sum *sum, u64 now)
{
	struct {
		struct head head;
		struct io_sum sum;
	} record = { { now, thread->pid, thread->tid, RECORD_IO, 0 }, *sum };
	if (sum->count)
		send_timeline_record(&record, sizeof(record));
	sum->count = sum->bytes = sum->duration = 0;
}

// Returns false if there is no sum for this operation yet. There then is, for the next.
INLINE int add_to_sum(struct thread *thread, struct io_sum *one, u64 now)
{
#pragma unroll
	for (u32 i = 0; i < IO_SUMS; i++) {
		struct io_sum *sum = &thread->sums[i];
		if (sum->endpoint != one->endpoint || sum->site != one->site || sum->system_call != one->system_call)
			continue;
		if (sum->count && one->start - sum->start > MAX_SUM_AGE)
			send_sum(thread, sum, now);
		if (!sum->count++)
			sum->start = one->start;
		sum->bytes += one->bytes;
		sum->duration += one->duration;
		if (sum->count == MAX_SUMMED) {
			send_sum(thread, sum, now);
			thread->owes_stack = 1;
		}
		return 1;
	}
	struct io_sum *oldest = &thread->sums[thread->next_sum++ % IO_SUMS];
	send_sum(thread, oldest, now);
	*oldest = *one;
	oldest->count = oldest->bytes = oldest->duration = 0;
	return 0;
}

INLINE void note_operation(struct task_struct *task, struct thread *thread, const volatile struct registers *registers, long result, u64 now)
{
	u64 call = registers->orig_ax;
	struct file *file = file_of(task, is_open(call) ? result : registers->di);
	struct io_sum one = {
		.site = site_of(registers),
		.start = thread->io_start,
		.bytes = is_open(call) || result < 0 ? 0 : result,
		.duration = now - thread->io_start,
		.count = 1,
		.system_call = call,
		.file_kind = call - SYS_SENDTO <= SYS_RECVMSG - SYS_SENDTO && result >= 0 ? SOCKET : kind_of(file),
	};
	struct allowance *own = allowance();
	if (!own || (one.file_kind != SOCKET && one.file_kind != REGULAR_FILE))
		return;
	struct peer peer __attribute__((aligned(8))) = { 0 };
	struct sock *socket = one.file_kind == SOCKET ? socket_of(file) : 0;
	one.endpoint = socket ? read_peer(socket, &peer) : file_identity(file);
	if (one.duration >= MILLISECOND || spend(&own->operations, now))
		thread->owes_stack = 1;
	else if (add_to_sum(thread, &one, now))
		return;

	u32 zero = 0;
	struct named_io *out = map_lookup(&named_ios, &zero);
	if (!out)
		return;
	out->io.head = (struct head){ now, thread->pid, thread->tid, RECORD_IO, 0 };
	out->io.sum = one;
	u64 length = socket ? write_peer(socket, &peer, out->io.name) : write_path(task, file, out);
	OPAQUE(length);
	if (length <= sizeof(out->io.name))
		send_timeline_record(&out->io, __builtin_offsetof(struct io, name) + length);
}

SEC("tp_btf/sys_exit")
int on_system_call_return(u64 *arguments)
{
	struct task_struct *task = current_task();
	struct thread *thread = thread_of(task);
	if (!thread || !(thread->io_start | thread->owes_stack))
		return 0;
	long result = arguments[1];
	if (result == -EAGAIN && !thread->owes_stack)
		return thread->io_start = 0;
	u64 now = monotonic_ns();
	if (thread->io_start && result != -EAGAIN)
		note_operation(task, thread, (void *)arguments[0], result, now);
	thread->io_start = 0;
	// The user stack has not changed since the call began.
	if (thread->owes_stack)
		send_own_stack(thread, FROM_SYSTEM_CALL, now);
	thread->owes_stack = 0;
	return 0;
}
