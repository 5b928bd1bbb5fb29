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

enum { RECORD_SAMPLE, RECORD_EPISODE, RECORD_IO, RECORD_ACCOUNT };
enum { SAMPLE_CONTINUES = 1, SAMPLE_HAS_USER_STACK = 2, SAMPLE_HAS_GAP = 4, SAMPLE_IS_SITE = 8 };
enum { LOST_BUFFER_FULL, LOST_TOO_MANY_PROCESSES, LOST_TOO_MANY_THREADS, LOST_TIMELINE_RECORD, LOSS_CAUSES };
enum { RUNNING, READY, WAITING, STATES, UNSEEN = STATES, EXITED };
enum { NO_SYSTEM_CALL = 0xFFFF, PAGE_FAULT = 0xFFFE };
enum { NO_FILE, REGULAR_FILE, SOCKET, OTHER_FILE };
enum { TARGET_SAMPLE = 1, TARGET_FOLLOW_CHILDREN = 2, TARGET_IGNORE = 4 };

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

struct head {
	u64 time;
	u32 pid, tid, kind, mirror;
};

struct sample {
	struct head head;
	u64 flags;
	struct region leaf, root, links;
	struct registers registers;
};

struct departure {
	u64 site;
	u16 system_call, file_kind;
	u32 waker;
};

struct episode {
	struct head head;
	u64 start, weight, state;
	struct departure departure;
};

struct io_sum {
	u64 endpoint, site, start, bytes, duration;
	u32 count;
	u16 system_call, file_kind;
};

enum { NAME_BYTES = 1024, NAME_PART_BYTES = 256 };

struct io {
	struct head head;
	struct io_sum sum;
	char name[NAME_BYTES + NAME_PART_BYTES];
};

struct peer {
	u8 address[16];
	u16 family, port, is_incoming, unused;
};

enum { IO_SUMS = 4 };

struct account {
	struct head head;
	u64 totals[STATES], since;
	u32 state, inner_tid;
	struct departure departure;
	u64 stack_top;
	struct registers registers;
	struct io_sum sums[IO_SUMS];
};

_Static_assert(sizeof(struct sample) == 248 && sizeof(struct account) == 448, "src/records.rs asserts the same");
