/* A QEMU plugin that counts instructions, and gives the count to a guest that reads from the file
 * TIN_COUNTER_FILE. Distributions ship no header for plugins, so this declares what it uses. */
#define _POSIX_C_SOURCE 200809L
#include <stdint.h>
#include <unistd.h>

typedef void (*on_block)(uint64_t, void *);
typedef void (*on_system_call)(uint64_t, unsigned, int64_t, uint64_t);
size_t qemu_plugin_tb_n_insns(const void *block);
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void (*)(unsigned, void *), int flags, void *data);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, on_block);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t plugin, on_system_call);

int qemu_plugin_version = TIN_PLUGIN_VERSION;
static uint64_t count;
static int ends[2];

static void run(unsigned cpu, void *instructions)
{
    (void)cpu;
    count += (uintptr_t)instructions;
}

static void translate(uint64_t plugin, void *block)
{
    (void)plugin;
    qemu_plugin_register_vcpu_tb_exec_cb(block, run, 0, (void *)qemu_plugin_tb_n_insns(block));
}

static void system_call(uint64_t plugin, unsigned cpu, int64_t number, uint64_t first)
{
    (void)plugin, (void)cpu, (void)number;
    if (first == TIN_COUNTER_FILE && write(ends[1], &count, sizeof count) < 0) _exit(1);
}

int qemu_plugin_install(uint64_t plugin)
{
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, translate);
    qemu_plugin_register_vcpu_syscall_cb(plugin, system_call);
    return pipe(ends) || dup2(ends[0], TIN_COUNTER_FILE) < 0;
}
