// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Has the kernel name one of its own addresses. That takes a microsecond, where reading
// /proc/kallsyms takes 40 ms and 10 MB.
#include "kernel.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct kernel_name {
	char text[256];
};

MAP(kernel_name, MAP_ARRAY, u32, struct kernel_name, 1);

// Never attached: the recorder runs it by hand, with the address as its argument.
SEC("raw_tp")
int name_kernel_address(u64 *arguments)
{
	static const char format[] = "%pS";
	u64 address = arguments[0];
	u32 zero = 0;
	struct kernel_name *name = map_lookup(&kernel_name, &zero);
	return !name || format_text(name->text, sizeof(name->text), format, &address, sizeof(address)) < 0;
}
