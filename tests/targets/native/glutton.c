// Runs in many copies of itself as a library, each of which claims 150 MB of unwind data, and in
// generated code that an endless perf map describes.
#include <dlfcn.h>
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { COPIES = 40, CLAIMED_BYTES = 150 << 20 };

void spin(void)
{
	for (volatile int i = 0; i < 2000000; i++)
		;
}

int main(int count, char **arguments)
{
	static char bytes[1 << 20];
	size_t size = count > 1 ? fread(bytes, 1, sizeof(bytes), fopen(arguments[1], "r")) : 0;
	Elf64_Ehdr *header = (void *)bytes;
	Elf64_Shdr *sections = (void *)(bytes + header->e_shoff);
	for (int i = 0; i < header->e_shnum; i++)
		if (!strcmp(bytes + sections[header->e_shstrndx].sh_offset + sections[i].sh_name, ".eh_frame"))
			sections[i].sh_size = CLAIMED_BYTES;

	void (*copies[COPIES])(void);
	char path[4096];
	for (int i = 0; i < COPIES; i++) {
		snprintf(path, sizeof(path), "%s/copy%d.so", getenv("TMPDIR"), i);
		FILE *file = fopen(path, "w");
		fwrite(bytes, 1, size, file);
		if (fclose(file) || truncate(path, 2 * CLAIMED_BYTES))
			return 1;
		copies[i] = dlsym(dlopen(path, RTLD_NOW), "spin");
	}

	// mov ecx, 2000000; dec ecx; jnz -4; ret
	void (*generated)(void) = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(generated, "\xb9\x80\x84\x1e\x00\xff\xc9\x75\xfc\xc3", 10);
	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	FILE *map = fopen(path, "w");
	for (long line = 0; line < 5000000; line++)
		fprintf(map, "%lx 1 x\n", line);
	fclose(map);

	puts("ready");
	fflush(stdout);
	for (;;) {
		generated();
		for (int i = 0; i < COPIES; i++)
			copies[i]();
	}
}
