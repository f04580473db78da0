// Stands in for the Vulkan loader, and passes every call on to it, but as the variable FAULT says:
//   narrow     the GPU lacks 64-bit types
//   small      it has 16 KiB of workgroup memory
//   skip       it leaves out the last workgroup of each dispatch
//   lose N     submission N, counting from 0, finds the device lost
//   exhaust N  allocation N finds no memory
//   leak       no memory is freed
//   count      calls.log gets an S for each submission, and an R for each recording

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OUT_OF_DEVICE_MEMORY = -2, DEVICE_LOST = -4 };

// The start of VkPhysicalDeviceFeatures2.
struct Features {
    uint32_t type;
    void *next;
    uint32_t before[39], float64, int64;
};

// The start of VkPhysicalDeviceProperties2.
struct Properties {
    uint32_t type;
    void *next;
    uint32_t before[128], workgroup_bytes;
};

static void *(*of_instance)(void *, const char *), *(*of_device)(void *, const char *);
static void (*real_features)(void *, struct Features *);
static void (*real_properties)(void *, struct Properties *), (*real_dispatch)(void *, uint32_t, uint32_t, uint32_t);
static int (*real_submit)(void *, uint32_t, void *, void *), (*real_allocate)(void *, void *, void *, void *);
static int (*real_begin)(void *, void *);

static int is_fault(const char *kind, int step) {
    char text[32];
    snprintf(text, sizeof text, step < 0 ? "%s" : "%s %d", kind, step);
    return strcmp(getenv("FAULT"), text) == 0;
}

static void note(char letter) {
    static FILE *log;
    if (!is_fault("count", -1)) return;
    if (!log) log = fopen("calls.log", "w");
    fputc(letter, log);
    fflush(log);
}

static void features(void *gpu, struct Features *found) {
    real_features(gpu, found);
    if (is_fault("narrow", -1)) found->float64 = found->int64 = 0;
}

static void properties(void *gpu, struct Properties *found) {
    real_properties(gpu, found);
    if (is_fault("small", -1)) found->workgroup_bytes = 16 << 10;
}

static void dispatch(void *commands, uint32_t x, uint32_t y, uint32_t z) {
    real_dispatch(commands, x - is_fault("skip", -1), y, z);
}

static int submit(void *queue, uint32_t count, void *batches, void *fence) {
    static int step;
    note('S');
    return is_fault("lose", step++) ? DEVICE_LOST : real_submit(queue, count, batches, fence);
}

static int allocate(void *device, void *info, void *allocator, void *memory) {
    static int step;
    return is_fault("exhaust", step++) ? OUT_OF_DEVICE_MEMORY : real_allocate(device, info, allocator, memory);
}

static int begin(void *commands, void *info) {
    note('R');
    return real_begin(commands, info);
}

static void keep(void) {}

static void *device_function(void *device, const char *name) {
    void *real = of_device(device, name);
    if (strcmp(name, "vkQueueSubmit") == 0) return real_submit = real, submit;
    if (strcmp(name, "vkCmdDispatch") == 0) return real_dispatch = real, dispatch;
    if (strcmp(name, "vkAllocateMemory") == 0) return real_allocate = real, allocate;
    if (strcmp(name, "vkFreeMemory") == 0 && is_fault("leak", -1)) return keep;
    if (strcmp(name, "vkBeginCommandBuffer") == 0) return real_begin = real, begin;
    return real;
}

void *vkGetInstanceProcAddr(void *instance, const char *name) {
    if (!of_instance) of_instance = dlsym(dlopen("libvulkan.so.1", RTLD_NOW | RTLD_DEEPBIND), "vkGetInstanceProcAddr");
    void *real = of_instance(instance, name);
    if (strcmp(name, "vkGetDeviceProcAddr") == 0) return of_device = real, device_function;
    if (strcmp(name, "vkGetPhysicalDeviceFeatures2") == 0) return real_features = real, features;
    if (strcmp(name, "vkGetPhysicalDeviceProperties2") == 0) return real_properties = real, properties;
    return real;
}
