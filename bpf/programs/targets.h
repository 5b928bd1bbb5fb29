// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Which processes are recorded, by the ids that they have in the recorder's pid namespace.
#pragma once
#include "cgroups.h"
#include "records.h"

enum { HOST_PID_NAMESPACE = 0xEFFFFFFC, MAX_PID_NAMESPACE_DEPTH = 32, UPID_BYTES = 16 };

const volatile u32 recorder_pid_namespace = HOST_PID_NAMESPACE;
// Spares an attach the lookup in the table of targets.
const volatile u32 only_pid = 0;
// Makes every process a target until the recorder says to ignore it.
const volatile u32 samples_host = 0;

MAP(targets, MAP_HASH, u32, u32, 8192);
MAP(losses, MAP_ARRAY, u32, u64, LOSS_CAUSES);

INLINE void count_loss(u32 cause)
{
	u64 *count = map_lookup(&losses, &cause);
	if (count)
		__sync_fetch_and_add(count, 1);
}

// Returns 0 for a task outside the recorder's namespace.
static u32 visible_tid(struct task_struct *task)
{
	struct pid *pid = KERNEL_FIELD(task->thread_pid);
	u32 depth = KERNEL_FIELD(pid->level);
	for (u32 level = 0; level <= depth && level <= MAX_PID_NAMESPACE_DEPTH; level++) {
		struct upid *upid = (void *)&pid->numbers + level * UPID_BYTES;
		struct pid_namespace *namespace = KERNEL_FIELD(upid->ns);
		if (KERNEL_FIELD(namespace->ns.inum) == recorder_pid_namespace)
			return KERNEL_FIELD(upid->nr);
	}
	return 0;
}

INLINE u32 current_pid(void)
{
	if (recorder_pid_namespace == HOST_PID_NAMESPACE)
		return current_pid_tgid() >> 32;
	return visible_tid(current_task()->group_leader);
}

INLINE u32 current_tid(void)
{
	if (recorder_pid_namespace == HOST_PID_NAMESPACE)
		return current_pid_tgid();
	return visible_tid(current_task());
}

INLINE u32 target_flags(u32 pid)
{
	u32 *flags = map_lookup(&targets, &pid);
	return flags ? *flags : 0;
}

INLINE int is_target(struct task_struct *task, u32 pid)
{
	if (only_pid)
		return pid == only_pid;
	if (samples_host)
		return pid && !(target_flags(pid) & TARGET_IGNORE) && is_in_wanted_cgroup(task);
	return target_flags(pid) & TARGET_SAMPLE;
}

// A new program gets a new verdict.
SEC("raw_tp/sched_process_exec")
int forget_verdict(void)
{
	u32 pid = current_pid();
	map_delete(&targets, &pid);
	return 0;
}

// Runs before the child does, so the child is sampled from its first instruction.
SEC("raw_tp/sched_process_fork")
int follow_fork(u64 *arguments)
{
	struct task_struct *child = (void *)arguments[1];
	if (KERNEL_FIELD(child->pid) != KERNEL_FIELD(child->tgid))
		return 0;
	u32 pid = visible_tid(child), flags = TARGET_SAMPLE | TARGET_FOLLOW_CHILDREN;
	if (!(target_flags(current_pid()) & TARGET_FOLLOW_CHILDREN))
		map_delete(&targets, &pid); // A stranger may have been given a dead target's pid.
	else if (map_update(&targets, &pid, &flags, 0))
		count_loss(LOST_TOO_MANY_PROCESSES);
	return 0;
}
