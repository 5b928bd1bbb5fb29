// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Sends the current thread's registers, and the parts of its user stack that changed.
//
// The recorder keeps mirrors of recent stacks and unwinds from those. This side keeps a hash of
// each block of each mirror, and sends only the blocks whose hash differs. A mirror belongs to one
// program on one CPU, so nothing here needs a lock. It is matched by content, so any thread may use it.
#pragma once
#include "ring.h"
#include "targets.h"

// One of these programs may interrupt another, so each has an outbox and mirrors of its own.
enum { FROM_TIMER, FROM_SWITCH, FROM_SYSTEM_CALL };

const volatile u32 cpu_count = 1;

enum {
	// A leaf function may keep data this far below the stack pointer, and OpenSSL keeps its frame there.
	RED_ZONE_BYTES = 128,
	BLOCKS_PER_PAGE = PAGE_BYTES / BLOCK_BYTES,
	MIRROR_BLOCKS = MIRROR_BYTES / BLOCK_BYTES,
	// A stack that outgrows a mirror is sent as its two ends, and the frame links between them.
	LEAF_BYTES = 256 * 1024,
	LEAF_ALIGNMENT = 32 * 1024,
	ROOT_BYTES = 32 * 1024,
	LINK_BYTES = MIRROR_BYTES - LEAF_BYTES - ROOT_BYTES,
	LINKS_PER_BLOCK = BLOCK_BYTES / sizeof(struct link),
	MAX_LINKS_FOLLOWED = 4096,
	// A record is sent once its patches pass this, so one more page always fits.
	SEND_AT_BYTES = 24 * 1024,
};

struct outbox {
	struct sample sample;
	u8 patches[SEND_AT_BYTES + sizeof(struct patch) + PAGE_BYTES];
	struct link links[LINKS_PER_BLOCK];
	// Loop state lives here, not on the stack, so that the verifier need not trace its values.
	u32 used, failed, links_kept, sent_since_check, is_urgent;
	u64 next_address, next_offset, end_address, frame_pointer;
};

struct block {
	u64 words[BLOCK_BYTES / 8];
};

struct mirror {
	u64 salt;
	u64 hashes[MIRROR_BLOCKS];
};

struct capture {
	struct outbox *out;
	struct mirror *mirror;
};

MAP(outboxes, MAP_PERCPU_ARRAY, u32, struct outbox, 1);
MAP(mirrors, MAP_ARRAY, u32, struct mirror, 1);

// Unrelated 31-bit numbers, which the compiler works out and fits into instructions.
INLINE u64 key(u64 position)
{
	u64 mixed = (position + 1) * 0x9E3779B97F4A7C15;
	return (mixed ^ mixed >> 29) * 0xBF58476D1CE4E5B9 >> 33 | 1;
}

// The NH hash of UMAC, cut to 64 bits. It takes one multiplication for two words, and none waits
// for another. Only the top bits of a word can go unnoticed, and addresses do not use those.
// It is global so that the verifier checks it once, which takes a tenth of the time.
__attribute__((noinline)) u64 hash_block(const struct block *block, u64 salt)
{
	if (!block)
		return 0;
	const u64 *words = block->words;
	u64 sum = salt;
#pragma unroll
	for (u32 i = 0; i < BLOCK_BYTES / 8; i += 2) {
		sum += (words[i] + key(i)) * (words[i + 1] + key(i + 1));
		// Keeps clang from loading everything first and spilling it.
		asm volatile("" : "+r"(sum) : : "memory");
	}
	return sum;
}

INLINE void send(struct capture *capture)
{
	struct outbox *out = capture->out;
	u64 used = out->used;
	out->used = 0;
	OPAQUE(used);
	if (out->failed || used > sizeof(out->patches))
		return;
	if (send_record(out, sizeof(struct sample) + used, &out->sent_since_check, out->is_urgent)) {
		// The recorder's mirror now lacks blocks that we have hashes of, so void them all.
		capture->mirror->salt += 0x9E3779B97F4A7C15;
		out->failed = 1;
		count_loss(out->sample.flags & SAMPLE_IS_SITE ? LOST_TIMELINE_RECORD : LOST_BUFFER_FULL);
	}
}

// Where the next patch goes. It has room for a page.
INLINE struct patch *next_patch(struct capture *capture)
{
	if (capture->out->used > SEND_AT_BYTES)
		send(capture);
	u64 used = capture->out->used;
	OPAQUE(used);
	return used > SEND_AT_BYTES ? 0 : (void *)&capture->out->patches[used];
}

// Keeps the patch up to its last block that differs from the mirror.
INLINE void keep_changes(struct capture *capture, struct patch *patch, u32 offset, u32 length)
{
	u32 changed = 0;
#pragma nounroll
	for (u32 at = 0; at < PAGE_BYTES; at += BLOCK_BYTES) {
		OPAQUE(length);
		if (at >= length)
			break;
		u64 hash = hash_block((void *)(patch + 1) + at, capture->mirror->salt);
		u64 *known = &capture->mirror->hashes[(offset + at) / BLOCK_BYTES % MIRROR_BLOCKS];
		if (*known != hash)
			changed = at + BLOCK_BYTES;
		*known = hash;
	}
	*patch = (struct patch){ offset, changed };
	if (changed)
		capture->out->used += sizeof(*patch) + changed;
}

static long copy_page(u32 index __attribute__((unused)), struct capture *capture)
{
	struct outbox *out = capture->out;
	struct patch *patch = next_patch(capture);
	u64 address = out->next_address, length = PAGE_BYTES - address % PAGE_BYTES;
	if (!patch || out->failed || address >= out->end_address)
		return 1;
	if (length > out->end_address - address)
		length = out->end_address - address;
	OPAQUE(length);
	if (length > PAGE_BYTES)
		return 1;
	// A page that was never touched reads as zeros, and frames beyond it still count.
	read_user(patch + 1, length, address);
	keep_changes(capture, patch, out->next_offset, length);
	out->next_address += length;
	out->next_offset += length;
	return 0;
}

INLINE void copy_region(struct capture *capture, struct region *region, u64 start, u64 end, u32 offset)
{
	*region = (struct region){ start, offset, end - start };
	capture->out->next_address = start;
	capture->out->next_offset = offset;
	capture->out->end_address = end;
	loop(MIRROR_BYTES / PAGE_BYTES + 1, copy_page, capture, 0);
}

INLINE void send_link_block(struct capture *capture)
{
	struct outbox *out = capture->out;
	struct patch *patch = next_patch(capture);
	if (!patch)
		return;
	read_kernel(patch + 1, BLOCK_BYTES, out->links);
	keep_changes(capture, patch, LEAF_BYTES + (out->links_kept - 1) / LINKS_PER_BLOCK * BLOCK_BYTES, BLOCK_BYTES);
}

static long copy_link(u32 index __attribute__((unused)), struct capture *capture)
{
	struct outbox *out = capture->out;
	struct link *link = &out->links[out->links_kept % LINKS_PER_BLOCK];
	u64 address = out->frame_pointer;
	if (address >= out->sample.root.address || read_user(link->words, sizeof(link->words), address))
		return 1;
	link->address = address;
	out->frame_pointer = link->words[0];
	u64 last = out->frame_pointer <= address;
	if (address + sizeof(link->words) <= out->sample.leaf.address + out->sample.leaf.length)
		return last;
	if (++out->links_kept % LINKS_PER_BLOCK == 0)
		send_link_block(capture);
	return last || out->links_kept >= LINK_BYTES / sizeof(struct link);
}

// glibc and musl put a thread's control block just above its stack.
INLINE u64 stack_top(struct task_struct *task, u64 sp)
{
	u64 control_block = task->thread.fsbase, first_stack = task->mm->start_stack;
	u64 top = control_block - sp < first_stack - sp ? control_block : first_stack;
	if (top - sp > MIRROR_BYTES && task->pid != task->tgid)
		top = control_block; // On a signal stack, the thread's own stack is still wanted.
	return (top + BLOCK_BYTES - 1) & -(u64)BLOCK_BYTES;
}

INLINE void copy_user_stack(struct capture *capture, struct task_struct *task)
{
	struct outbox *out = capture->out;
	struct sample *sample = &out->sample;
	u64 start = (sample->registers.sp - RED_ZONE_BYTES) & -(u64)BLOCK_BYTES;
	u64 top = stack_top(task, sample->registers.sp);
	if (top - start <= MIRROR_BYTES) {
		// Placed from the top, so that outer frames keep their blocks as the depth changes.
		copy_region(capture, &sample->leaf, start, top, MIRROR_BYTES - (top - start));
		return;
	}
	sample->flags |= SAMPLE_HAS_GAP;
	u64 base = start & -(u64)LEAF_ALIGNMENT;
	copy_region(capture, &sample->leaf, start, base + LEAF_BYTES, start - base);
	copy_region(capture, &sample->root, top - ROOT_BYTES, top, MIRROR_BYTES - ROOT_BYTES);
	out->frame_pointer = sample->registers.bp;
	out->links_kept = 0;
	loop(MAX_LINKS_FOLLOWED, copy_link, capture, 0);
	if (out->links_kept % LINKS_PER_BLOCK)
		send_link_block(capture);
	sample->links = (struct region){ 0, LEAF_BYTES, out->links_kept * sizeof(struct link) };
}

INLINE void copy_kernel_stack(struct capture *capture, void *context)
{
	struct patch *patch = next_patch(capture);
	long length = patch ? get_stack(context, patch + 1, MAX_KERNEL_FRAMES * sizeof(u64), 0) : 0;
	if (length > 0) {
		*patch = (struct patch){ KERNEL_STACK_PATCH, length };
		capture->out->used += sizeof(*patch) + length;
	}
}

// Plain loads are several times faster than the helper that copies kernel memory.
INLINE void copy_registers(struct registers *to, const volatile u64 *from)
{
#pragma unroll
	for (u32 i = 0; i < sizeof(*to) / sizeof(u64); i++)
		((u64 *)to)[i] = from[i];
}

// Returns false if there is no outbox. Otherwise finish_sample must follow.
INLINE int start_sample(struct capture *capture, u32 program, u32 pid, u32 tid, u64 time)
{
	u32 mirror = (program * cpu_count + current_cpu()) * MIRRORS_PER_CPU + tid % MIRRORS_PER_CPU;
	*capture = (struct capture){ map_lookup(&outboxes, &program), map_lookup(&mirrors, &mirror) };
	struct outbox *out = capture->out;
	if (!out || !capture->mirror)
		return 0;

	struct sample *sample = &out->sample;
	sample->head = (struct head){ time, pid, tid, RECORD_SAMPLE, mirror };
	sample->flags = SAMPLE_CONTINUES | (program == FROM_TIMER ? 0 : SAMPLE_IS_SITE);
	sample->leaf = sample->root = sample->links = (struct region){ 0, 0, 0 };
	out->used = out->failed = out->is_urgent = 0;

	struct task_struct *task = current_task();
	if (task->mm && !(task->flags & PF_IO_WORKER)) {
		sample->flags |= SAMPLE_HAS_USER_STACK;
		copy_registers(&sample->registers, user_registers_of(task));
		copy_user_stack(capture, task);
	}
	return 1;
}

INLINE void finish_sample(struct capture *capture)
{
	capture->out->sample.flags &= ~SAMPLE_CONTINUES;
	send(capture);
}
