// Another profiler, as an APM agent is one. It rewrites IL at JIT time and by ReJIT (see Calls/Agent.cs),
// and writes how often each callback came to the file that AGENT_LOG names, with NAME added.
// Built with -DNAME, -DMASK, -DVERSIONS of the callbacks, -DRESULT of Initialize, and -DREWRITES.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef size_t word;
typedef int (*method)();
#define CALL(object, slot, ...) ((*(method **)(object))[slot](object, __VA_ARGS__))

static const unsigned callback_ids[] = {0x176FBED1, 0x8A8CC829, 0x4FD2ED52, 0x7B63B2E3, 0x8DFBA405, 0xFC13DF4B, 0xF76A2DBA, 0x5BED9B15, 0x27583EC3};
static const int slot_counts[] = {72, 80, 83, 89, 90, 91, 92, 94, 95};
static const unsigned info5_id[] = {0x07602928, 0x4B83CE38, 0xAD74E781, 0x141278AF};
static const unsigned import_id[] = {0x7DAC8207, 0x4C75D3AE, 0x8092679B, 0x447D491A};
static const unsigned char original[] = {0x0A, 0x17, 0x2A}, rewritten[] = {0x0A, 0x18, 0x2A};

static method callbacks[128], *profiler = callbacks;
static void *info;
static long counts[128], wrong_masks, changed_bodies;

static int is_called(word function, const char *wanted, word *module, unsigned *token) {
    unsigned short name[64] = {0};
    void *import;
    if (!REWRITES || CALL(info, 15, function, NULL, module, token) < 0 || CALL(info, 21, *module, 0, import_id, &import) < 0) return 0;
    CALL(import, 30, *token, NULL, name, 63, NULL, NULL, NULL, NULL, NULL, NULL);
    CALL(import, 2, 0);
    for (int i = 0; name[i] == wanted[i]; i++) if (!wanted[i]) return 1;
    return 0;
}

static int has_body(word module, unsigned token, const unsigned char *wanted) {
    unsigned char *body;
    unsigned len;
    return CALL(info, 22, module, token, &body, &len) >= 0 && len == 3 && !memcmp(body, wanted, 3);
}

static int compilation_started(void *self, word function) {
    word module;
    unsigned token;
    void *allocator;
    __sync_fetch_and_add(&counts[23], 1);
    if (is_called(function, "AtJit", &module, &token) && !has_body(module, token, rewritten)) {
        changed_bodies += !has_body(module, token, original);
        CALL(info, 23, module, &allocator);
        CALL(info, 24, module, token, memcpy(((void *(*)())(*(method **)allocator)[3])(allocator, 3), rewritten, 3));
    }
    if (is_called(function, "Trigger", &module, &token)) {
        token++;
        CALL(info, 73, 1, &module, &token);
    }
    return 0;
}

static int inlining(void *self, word caller, word callee, int *may_inline) {
    word module;
    unsigned token;
    __sync_fetch_and_add(&counts[28], 1);
    *may_inline = !is_called(callee, "AtJit", &module, &token);
    return 0;
}

static int rejit_parameters(void *self, word module, unsigned token, void *control) {
    counts[84]++;
    changed_bodies += !has_body(module, token, original);
    return CALL(control, 4, 3, rewritten);
}

// It asks for exceptions only after it has started, as agents do for a feature that is turned on later.
static int module_loaded(void) {
    unsigned low, high;
    if (__sync_fetch_and_add(&counts[14], 1) == 0) CALL(info, 82, MASK, 0);
    CALL(info, 81, &low, &high);
    wrong_masks += low != MASK || high != 0;
    return 0;
}

static int initialize(void *self, void *unknown) {
    if (CALL(unknown, 0, info5_id, &info) < 0) return -1;
    CALL(info, 16, MASK & 4 ? MASK & ~0x40 : MASK);
    return RESULT;
}

static int shut_down(void) {
    char path[1024];
    snprintf(path, sizeof path, "%s%s", getenv("AGENT_LOG"), NAME);
    FILE *log = fopen(path, "wb");
    fprintf(log, "{\"wrong masks\": %ld, \"changed bodies\": %ld", wrong_masks, changed_bodies);
    for (int slot = 0; slot < 128; slot++) if (counts[slot]) fprintf(log, ", \"%d\": %ld", slot, counts[slot]);
    fputs("}", log);
    return fclose(log);
}

#define COUNTER(slot) static int count_##slot(void) { __sync_fetch_and_add(&counts[slot], 1); return 0; }
#define ENTRY(slot) callbacks[slot] = count_##slot;
#define TEN(each, tens) each(tens##0) each(tens##1) each(tens##2) each(tens##3) each(tens##4) each(tens##5) each(tens##6) each(tens##7) each(tens##8) each(tens##9)
#define ALL(each) TEN(each, ) TEN(each, 1) TEN(each, 2) TEN(each, 3) TEN(each, 4) TEN(each, 5) TEN(each, 6) TEN(each, 7) TEN(each, 8) TEN(each, 9)
ALL(COUNTER)

static int one(void) { return 1; }

static int query(void *self, const unsigned *id, void **out) {
    *out = *id == 0 ? self : NULL;
    for (int version = 0; version < VERSIONS; version++) if (*id == callback_ids[version]) *out = self;
    return *out ? 0 : 0x80004002;
}

static int create(void *self, void *outer, const unsigned *id, void **out) {
    ALL(ENTRY)
    callbacks[0] = query, callbacks[1] = callbacks[2] = one, callbacks[3] = initialize, callbacks[4] = shut_down;
    callbacks[14] = module_loaded, callbacks[23] = compilation_started, callbacks[28] = inlining, callbacks[84] = rejit_parameters;
    // A call past its version crashes.
    for (int slot = slot_counts[VERSIONS - 1]; slot < 128; slot++) callbacks[slot] = NULL;
    return query(&profiler, id, out);
}

int DllGetClassObject(const unsigned *class, const void *id, void **out) {
    static method functions[] = {query, one, one, create, one}, *factory = functions;
    *out = &factory;
    return *class == 0xA6E47000 ? 0 : 0x80040111;
}
