// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Follows each thread from running to waiting to ready, and keeps its exact time in each state.
//
// An episode of a millisecond or more is always sent. Shorter ones add up, and the one that brings
// their sum past a millisecond is sent in the name of all; under load, past an INTERVAL. So a stack is copied only for an episode
// that is sent, and only once it is over.
//
// The kernel may skip a program, so each one checks the state that it finds against the task's own.
#pragma once
#include "io.h"

// One for the iterator, which is not run twice at once, and one for each CPU's scheduler.
MAP(scanned_account, MAP_ARRAY, u32, struct account, 1);
MAP(sent_accounts, MAP_PERCPU_ARRAY, u32, struct account, 1);

INLINE u32 tid_at_level(struct pid *pid, u32 level)
{
	struct upid *upid = (void *)&pid->numbers + level * UPID_BYTES;
	return KERNEL_FIELD(upid->nr);
}

INLINE struct departure departure_of(struct task_struct *task, struct thread *thread)
{
	const volatile struct registers *registers = user_registers_of(task);
	struct departure departure = { site_of(registers), NO_SYSTEM_CALL, NO_FILE, 0 };
	if (is_in_system_call(registers)) {
		departure.system_call = registers->orig_ax;
		departure.file_kind = uses_descriptor(registers->orig_ax) ? kind_of(file_of(task, registers->di)) : NO_FILE;
	} else if (thread->was_uninterruptible) {
		departure.system_call = PAGE_FAULT;
	}
	return departure;
}

// An interrupt wakes threads too, in whatever task happens to be running.
INLINE u32 current_waker(void *context)
{
	struct task_struct *task = current_task();
	struct thread *thread = thread_of(task);
	// The arguments lie on the stack of whoever reached the tracepoint. Copying their address makes it a number.
	u64 depth = (u64)KERNEL_FIELD(context) - (u64)KERNEL_FIELD(task->stack);
	return thread && depth < KERNEL_STACK_BYTES && is_in_system_call(user_registers_of(task)) ? thread->tid : 0;
}

// Returns the time since the last change. `since` is written first, so that a scan can tell a torn read.
INLINE u64 change_state(struct thread *thread, u32 from, u32 to, u64 now)
{
	u64 elapsed = now > thread->since ? now - thread->since : 0;
	thread->since += elapsed;
	BARRIER();
	thread->totals[from] += elapsed;
	BARRIER();
	thread->state = to;
	return elapsed;
}

INLINE void end_episode(void *context, struct task_struct *task, struct thread *thread, u32 state, u32 next, u64 now)
{
	u64 elapsed = change_state(thread, state, next, now), weight = elapsed;
	if (elapsed < MILLISECOND && (thread->unreported[state] += elapsed) < MILLISECOND)
		return;
	int is_in_call = is_in_system_call(user_registers_of(task));
	if (elapsed < MILLISECOND) {
		struct allowance *own = allowance();
		weight = thread->unreported[state];
		if (!own || !(is_in_call || thread->sent_stack) || (weight < INTERVAL && !spend(&own->short_episodes, now)))
			return;
		thread->unreported[state] = 0;
	}
	struct episode episode = {
		{ now, thread->pid, thread->tid, RECORD_EPISODE, 0 }, now - elapsed, weight, state, departure_of(task, thread),
	};
	if (next == READY)
		episode.departure.waker = current_waker(context);
	thread->owes_stack |= is_in_call;
	send_timeline_record(&episode, sizeof(episode));
}

INLINE void fill_account(struct account *account, struct task_struct *task, struct thread *thread)
{
	struct pid *pid = KERNEL_FIELD(task->thread_pid);
	account->head = (struct head){ 0, thread->pid, thread->tid, RECORD_ACCOUNT, 0 };
	account->inner_tid = tid_at_level(pid, KERNEL_FIELD(pid->level));
#pragma unroll
	for (u32 attempt = 0; attempt < 3; attempt++) {
		account->since = thread->since;
		BARRIER();
		account->state = thread->state;
		__builtin_memcpy(account->totals, thread->totals, sizeof(account->totals));
		BARRIER();
		if (account->since == thread->since)
			break;
	}
	read_kernel(account->sums, sizeof(account->sums), thread->sums);
	account->head.time = monotonic_ns();
}

INLINE void send_account(struct task_struct *task, struct thread *thread)
{
	u32 zero = 0;
	struct account *account = map_lookup(&sent_accounts, &zero);
	if (account) {
		fill_account(account, task, thread);
		send_timeline_record(account, sizeof(*account));
	}
}

// If it is still marked as waiting, its wake-up was missed, or came before it had left the CPU.
INLINE void enter_cpu(void *context, struct task_struct *task, struct thread *thread, u64 now)
{
	end_episode(context, task, thread, thread->state == WAITING ? WAITING : READY, RUNNING, now);
}

INLINE void leave_cpu(u64 *arguments, struct task_struct *task, struct thread *thread, u64 now)
{
	u64 cpu_time = task->se.sum_exec_runtime;
	if (thread->state == READY || thread->state == WAITING)
		end_episode(arguments, task, thread, thread->state == READY ? READY : WAITING, RUNNING, now - (cpu_time - thread->cpu_time));
	thread->cpu_time = cpu_time;
	u8 is_preempted = arguments[0];
	u32 kernel_state = is_preempted ? 0 : task->__state & ~TASK_WAKING;
	thread->sent_stack = 0;
	thread->was_uninterruptible = kernel_state & TASK_UNINTERRUPTIBLE;
	change_state(thread, RUNNING, kernel_state == TASK_DEAD ? EXITED : kernel_state ? WAITING : READY, now);
	if (kernel_state == TASK_DEAD) {
		send_account(task, thread);
		swap_slot(find_slot(task_key(task), task_key(task)), task_key(task), 0);
		return;
	}
	if (is_in_system_call(user_registers_of(task)))
		return;
	// No program of ours runs on its way back to user mode, so its stack can be had only now.
	struct allowance *own = allowance();
	if (own && (kernel_state || spend(&own->preemptions, now))) {
		thread->sent_stack = 1;
		send_own_stack(thread, FROM_SWITCH, now);
	}
}

SEC("tp_btf/sched_switch")
int on_switch(u64 *arguments)
{
	struct task_struct *leaving = (void *)arguments[1], *arriving = (void *)arguments[2];
	struct thread *next = thread_of(arriving), *previous = thread_of(leaving);
	u64 now = 0;
	if (next)
		enter_cpu(arguments, arriving, next, now = monotonic_ns());
	if (previous)
		leave_cpu(arguments, leaving, previous, now ?: monotonic_ns());
	return 0;
}

SEC("tp_btf/sched_waking")
int on_waking(u64 *arguments)
{
	struct task_struct *task = (void *)arguments[0];
	struct thread *thread = thread_of(task);
	if (thread && (thread->state == WAITING || (!task->on_cpu && (thread->state == UNSEEN || !task->on_rq))))
		end_episode(arguments, task, thread, WAITING, READY, monotonic_ns());
	return 0;
}

// Returns 0, and counts a loss, if its bucket is full.
INLINE struct thread *add_thread(struct task_struct *task, u32 pid, u32 state)
{
	const u32 taken = 1;
	u32 slot = find_slot(task_key(task), 0), tid = visible_tid(task);
	struct thread *thread = map_lookup(&threads, &slot);
	if (!thread || !swap_slot(slot, 0, taken)) {
		count_loss(LOST_TOO_MANY_THREADS);
		return 0;
	}
	__builtin_memset(thread, 0, sizeof(*thread));
	thread->pid = pid;
	thread->tid = tid;
	thread->state = state;
	thread->cpu_time = task->se.sum_exec_runtime;
	thread->since = monotonic_ns();
	if (only_pid)
		only_tgid = task->tgid;
	swap_slot(slot, taken, task_key(task));
	return thread;
}

SEC("tp_btf/sched_wakeup_new")
int on_new_thread(u64 *arguments)
{
	struct task_struct *task = (void *)arguments[0];
	u32 pid = visible_tid(task->group_leader);
	if (!is_target(task, pid) || task->flags & PF_IO_WORKER)
		return 0;
	struct thread *thread = thread_of(task) ?: add_thread(task, pid, READY);
	// The runtime's events may name it before any scan does.
	if (thread)
		send_account(task, thread);
	return 0;
}

// On a host, the account marks where the new program's time begins.
SEC("tp_btf/sched_process_exec")
int on_exec(u64 *arguments)
{
	struct task_struct *task = (void *)arguments[0];
	u32 pid = current_pid();
	if (!pid || !is_in_wanted_cgroup(task))
		return 0;
	struct thread *thread = thread_of(task) ?: add_thread(task, pid, RUNNING);
	if (thread)
		send_account(task, thread);
	return 0;
}

// Adds the threads that are not known yet, and lists the accounts of all.
SEC("iter/task")
int scan_threads(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;
	u32 zero = 0;
	struct account *account = map_lookup(&scanned_account, &zero);
	if (!task || !account || task->flags & (PF_EXITING | PF_IO_WORKER))
		return 0;
	struct thread *thread = thread_of(task);
	int may_be_target = !only_pid || !only_tgid || (u32)task->tgid == only_tgid;
	u32 pid = thread ? thread->pid : may_be_target ? visible_tid(task->group_leader) : 0;
	if (thread && samples_host && target_flags(pid) & TARGET_IGNORE) {
		swap_slot(find_slot(task_key(task), task_key(task)), task_key(task), 0);
		return 0;
	}
	if (!thread && may_be_target && task->mm && is_target(task, pid))
		thread = add_thread(task, pid, task->on_cpu || !task->__state ? UNSEEN : WAITING);
	if (!thread)
		return 0;
	u32 is_on_cpu = task->on_cpu, is_blocked = task->__state & ~TASK_WAKING;
	fill_account(account, task, thread);
	if (account->state == UNSEEN)
		account->state = is_on_cpu ? RUNNING : is_blocked ? WAITING : READY;
	else if (!is_on_cpu && is_blocked && !task->on_rq)
		account->state = WAITING;
	account->departure = departure_of(task, thread);
	copy_registers(&account->registers, user_registers_of(task));
	account->stack_top = stack_top(task, account->registers.sp);
	write_to_iterator(context->meta->seq, account, sizeof(*account));
	return 0;
}
