// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The one ring buffer that carries every record to the recorder.
#pragma once
#include "kernel.h"

enum { CHECK_RING_EVERY_BYTES = 16 * 1024 };

const volatile u32 wake_recorder_at_bytes = 0;

struct {
	int (*type)[MAP_RINGBUF];
	int (*max_entries)[PAGE_BYTES];
} samples SEC(".maps");

// The recorder polls; it is woken only if asked, or when the ring is filling up. Returns nonzero if it is full.
INLINE long send_record(void *record, u64 size, u32 *sent_since_check, u64 wake)
{
	*sent_since_check += size;
	if (*sent_since_check > CHECK_RING_EVERY_BYTES) {
		*sent_since_check = 0;
		wake |= ringbuf_query(&samples, RINGBUF_AVAILABLE_DATA) > wake_recorder_at_bytes;
	}
	return ringbuf_output(&samples, record, size, wake ? RINGBUF_FORCE_WAKEUP : RINGBUF_NO_WAKEUP);
}
