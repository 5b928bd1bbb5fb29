// Loads the profiler library as a runtime would, and spins. It stands in for .NET on musl.
// Usage: host LIBRARY. Given libcoreclr.so, it only maps that, so as to look like a .NET process.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

typedef int (*method)();
typedef struct { unsigned first; unsigned short second, third; unsigned char rest[8]; } guid;

static const guid sampler = {0x7C1D5E0A, 0x4B52, 0x4F0E, {0x9A, 0x6B, 0x3D, 0x8C, 0x51, 0xE2, 0xF7, 0xA4}};
static const guid unknown = {0, 0, 0, {0xC0, 0, 0, 0, 0, 0, 0, 0x46}};
static volatile unsigned long sink = 1;

// What the libgcc_s of a glibc system asks for.
int __cpu_model[4];
void __cpu_indicator_init(void) {}
int _dl_find_object(void) { return -1; }

static int succeed(void) { return 0; }

static int query(void *self, const guid *id, void **out) {
    *out = self;
    return 0;
}

static int load(const char *path) {
    static method functions[128], *info = functions;
    method **factory, **profiler, get_factory = (method)dlsym(dlopen(path, RTLD_NOW), "DllGetClassObject");
    for (int slot = 0; slot < 128; slot++) functions[slot] = slot ? (method)succeed : (method)query;
    return !get_factory || get_factory(&sampler, &unknown, &factory) ||
           (*factory)[3](factory, NULL, &unknown, &profiler) || (*profiler)[3](profiler, &info);
}

__attribute__((noinline)) static void spin(void) {
    for (;;) sink = sink * 31 + 1;
}

int main(int count, char **arguments) {
    if (strstr(arguments[1], "libcoreclr")) {
        mmap(NULL, 1 << 20, PROT_READ | PROT_EXEC, MAP_PRIVATE, open(arguments[1], O_RDONLY), 0);
    } else if (load(arguments[1])) {
        return 1;
    }
    puts("ready");
    fflush(stdout);
    spin();
}
