/* Included ahead of kiwicha_linux.c, so that kernel.py gets its register accesses and system calls. */
#define _DEFAULT_SOURCE 1
#include <poll.h>
#include <stdint.h>
#include <unistd.h>

uint32_t (*kernel_load)(uint32_t offset);
void (*kernel_store)(uint32_t offset, uint32_t value);
long (*kernel_write)(int file, const void *data, size_t bytes);
int (*kernel_poll)(void);
void (*kernel_read)(void);

#define KIWICHA_LOAD(registers, offset) ((void)(registers), kernel_load(offset))
#define KIWICHA_STORE(registers, offset, value) ((void)(registers), kernel_store(offset, value))
#define write kernel_write
#define pwrite(file, data, bytes, offset) kernel_write(file, data, bytes)
#define poll(files, count, timeout) ((void)(files), kernel_poll())
#define read(file, data, bytes) (kernel_read(), (long)(bytes))
