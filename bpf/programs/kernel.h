// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The few kernel types and helpers that the programs use, so that building needs only clang.
#pragma once

typedef unsigned char u8;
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
enum { PF_IO_WORKER = 0x10 };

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
struct task_struct {
	unsigned int flags;
	int pid, tgid;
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
