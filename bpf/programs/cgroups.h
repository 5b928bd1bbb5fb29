// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Whether a task is under the cgroup that is recorded, in any hierarchy of v1 or v2.
//
// It goes by names, since a service or container that restarts gets a new cgroup of the same name.
#pragma once
#include "kernel.h"

enum { MAX_WANTED_NAMES = 16, CGROUP_NAME_WORDS = 16, MAX_CGROUPS_VISITED = 512 };

// The hashes of a run of nested cgroups' names, innermost first. With none, every task passes.
const volatile u64 wanted_names[MAX_WANTED_NAMES] = {};
const volatile u32 wanted_name_count = 0;

struct cgroup_search {
	struct list_head *links, *link;
	// Where the run that is being compared began, and how far it has come.
	struct cgroup *first, *next;
	u64 matched;
};

// src/cgroups.rs has the same hash.
INLINE u64 hash_of_name(struct cgroup *cgroup)
{
	u64 words[CGROUP_NAME_WORDS] = {}, hash = 0;
	struct kernfs_node *node = KERNEL_FIELD(cgroup->kn);
	read_kernel_text(words, sizeof(words), KERNEL_FIELD(node->name));
#pragma unroll
	for (u32 i = 0; i < CGROUP_NAME_WORDS; i++) {
		hash = (hash ^ words[i]) * 0x9E3779B97F4A7C15;
		hash ^= hash >> 32;
	}
	return hash;
}

INLINE struct cgroup *parent_of(struct cgroup *cgroup)
{
	// A cgroup begins with its own state.
	return (void *)KERNEL_FIELD(cgroup->self.parent);
}

static long visit_cgroup(u32 index __attribute__((unused)), struct cgroup_search *search)
{
	if (!search->next) {
		search->link = KERNEL_FIELD(search->link->next);
		if (!search->link || search->link == search->links)
			return 1;
		struct cgrp_cset_link *link = (void *)search->link - OFFSET_OF(struct cgrp_cset_link, cgrp_link);
		search->first = search->next = KERNEL_FIELD(link->cgrp);
		search->matched = 0;
	}
	// A copy is a number of which the verifier knows nothing, so it need not count along.
	u64 matched = KERNEL_FIELD(search->matched);
	if (hash_of_name(search->next) == wanted_names[matched % MAX_WANTED_NAMES]) {
		search->next = parent_of(search->next);
		return (search->matched = matched + 1) == wanted_name_count;
	}
	search->first = search->next = parent_of(search->first);
	search->matched = 0;
	return 0;
}

INLINE int is_in_wanted_cgroup(struct task_struct *task)
{
	if (!wanted_name_count)
		return 1;
	struct css_set *set = KERNEL_FIELD(task->cgroups);
	struct cgroup_search search = { &set->cgrp_links, &set->cgrp_links, 0, 0, 0 };
	loop(MAX_CGROUPS_VISITED, visit_cgroup, &search, 0);
	return KERNEL_FIELD(search.matched) == wanted_name_count;
}
