// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The few kernel types and helpers that the programs use, so that building needs only clang.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define SEC(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
// Stops clang from rewriting a bounds check into a form that the verifier cannot follow.
#define OPAQUE(value) asm volatile("" : "+r"(value))

#define MAP(name, map_type, key_type, value_type, entries) \
	struct {                                           \
		int (*type)[map_type];                     \
		int (*max_entries)[entries];               \
		key_type *key;                             \
		value_type *value;                         \
	} name SEC(".maps")

enum { MAP_HASH = 1, MAP_ARRAY = 2, MAP_PERCPU_ARRAY = 6, MAP_RINGBUF = 27 };
enum { RINGBUF_NO_WAKEUP = 1, RINGBUF_FORCE_WAKEUP = 2, RINGBUF_AVAILABLE_DATA = 0 };
enum { PAGE_BYTES = 4096, KERNEL_STACK_BYTES = 4 * PAGE_BYTES };
enum { PF_EXITING = 0x4, PF_IO_WORKER = 0x10 };
enum { TASK_UNINTERRUPTIBLE = 0x2, TASK_DEAD = 0x80, TASK_WAKING = 0x200 };
enum { EAGAIN = 11, ENOSYS = 38 };

// Helper numbers are from enum bpf_func_id in the kernel's include/uapi/linux/bpf.h.
static void *(*const map_lookup)(void *map, const void *key) = (void *)1;
static long (*const map_update)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static long (*const map_delete)(void *map, const void *key) = (void *)3;
static u64 (*const monotonic_ns)(void) = (void *)5;
static u32 (*const current_cpu)(void) = (void *)8;
static u64 (*const current_pid_tgid)(void) = (void *)14;
static long (*const get_stack)(void *context, void *to, u32 size, u64 flags) = (void *)67;
static long (*const read_user)(void *to, u32 size, u64 from) = (void *)112;
static long (*const read_kernel)(void *to, u32 size, const void *from) = (void *)113;
static long (*const read_kernel_text)(void *to, u32 size, const void *from) = (void *)115;
static long (*const write_to_iterator)(void *file, const void *data, u32 size) = (void *)127;
static long (*const ringbuf_output)(void *ring, void *data, u64 size, u64 flags) = (void *)130;
static u64 (*const ringbuf_query)(void *ring, u64 what) = (void *)134;
static struct task_struct *(*const current_task)(void) = (void *)158;
static long (*const format_text)(char *to, u32 size, const char *format, u64 *values, u32 bytes) = (void *)165;
static void *(*const user_registers_of)(struct task_struct *task) = (void *)175;
static long (*const loop)(u32 count, void *body, void *state, u64 flags) = (void *)181;

// x86-64's struct pt_regs, which is stable ABI.
struct registers {
	u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax, ip, cs, flags, sp, ss;
};

// The loader finds the real offsets of these fields in the running kernel's BTF.
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct ns_common {
	unsigned int inum;
};
struct pid_namespace {
	struct ns_common ns;
};
struct upid {
	int nr;
	struct pid_namespace *ns;
};
struct pid {
	unsigned int level;
	struct upid numbers[];
};
struct mm_struct {
	unsigned long start_stack;
};
struct thread_struct {
	unsigned long fsbase;
};
struct qstr {
	u64 hash_len;
	const char *name;
};
struct dentry {
	struct dentry *d_parent;
	struct qstr d_name;
};
struct vfsmount {
	struct dentry *mnt_root;
};
struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
};
struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};
struct inode {
	u16 i_mode;
};
struct file {
	struct path f_path;
	struct inode *f_inode;
	void *private_data;
};
struct fdtable {
	unsigned int max_fds;
	struct file **fd;
};
struct files_struct {
	struct fdtable *fdt;
};
struct fs_struct {
	struct path root;
};
struct in6_addr {
	u8 bytes[16];
};
struct sock_common {
	struct in6_addr skc_v6_daddr;
};
struct sock {
	struct sock_common __sk_common;
	u32 sk_max_ack_backlog;
};
struct socket {
	struct sock *sk;
};
struct sockaddr_un {
	char sun_path[108];
};
struct unix_address {
	int len;
	struct sockaddr_un name[];
};
struct unix_sock {
	struct unix_address *addr;
	struct sock *peer;
};
struct bpf_iter_meta {
	void *seq;
};
struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
};
struct list_head {
	struct list_head *next;
};
struct kernfs_node {
	const char *name;
};
struct cgroup_subsys_state {
	struct cgroup_subsys_state *parent;
};
struct cgroup {
	struct cgroup_subsys_state self;
	struct kernfs_node *kn;
};
struct cgrp_cset_link {
	struct cgroup *cgrp;
	struct list_head cgrp_link;
};
struct css_set {
	struct list_head cgrp_links;
};
struct sched_entity {
	u64 sum_exec_runtime;
};
struct task_struct {
	unsigned int __state, flags;
	int pid, tgid, on_cpu, on_rq;
	struct sched_entity se;
	void *stack;
	struct css_set *cgroups;
	struct files_struct *files;
	struct fs_struct *fs;
	struct mm_struct *mm;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct thread_struct thread;
};
#pragma clang attribute pop

#define KERNEL_FIELD(field)                                      \
	({                                                       \
		__typeof__(field) value_;                        \
		read_kernel(&value_, sizeof(value_), &(field));  \
		value_;                                          \
	})

#define HAS_FIELD(field) __builtin_preserve_field_info(field, 2)
#define OFFSET_OF(type, field) __builtin_preserve_field_info(((type *)0)->field, 0)
// Keeps clang from moving memory accesses across it, which is all the ordering that x86-64 needs.
#define BARRIER() asm volatile("" : : : "memory")
