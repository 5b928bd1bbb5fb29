// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the programs send to the recorder. src/records.rs mirrors this file, and documents it.
#pragma once
#include "kernel.h"

enum {
	BLOCK_BYTES = 512,
	MIRROR_BYTES = 512 * 1024,
	MIRRORS_PER_CPU = 8,
	KERNEL_STACK_PATCH = MIRROR_BYTES,
	MAX_KERNEL_FRAMES = 127,
};

enum { SAMPLE_CONTINUES = 1, SAMPLE_HAS_USER_STACK = 2, SAMPLE_HAS_GAP = 4 };
enum { LOST_BUFFER_FULL, LOST_TOO_MANY_PROCESSES, LOSS_CAUSES };
enum { TARGET_SAMPLE = 1, TARGET_FOLLOW_CHILDREN = 2 };

struct region {
	u64 address;
	u32 offset, length;
};

struct link {
	u64 address;
	u64 words[7];
};

struct patch {
	u32 offset, length;
};

struct sample {
	u64 time;
	u32 pid, tid, mirror, flags;
	struct region leaf, root, links;
	struct registers registers;
};

_Static_assert(sizeof(struct sample) == 240, "src/records.rs asserts the same size");
