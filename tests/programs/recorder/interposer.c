// An ordinary preloaded library: it wraps functions of libc, and finds the real ones in its constructor.
// With -DEARLY it also wraps those that the constructors of HIP's libraries call, so that HIP must be loaded later.
void* dlsym(void* handle, const char* name);

#define WRAP(name)                                                                             \
    __attribute__((used)) static void* real_##name;                                            \
    __attribute__((constructor)) static void find_##name(void) {                               \
        real_##name = dlsym((void*)-1, #name);                                                 \
    }                                                                                          \
    __asm__(".pushsection .text\n.globl " #name "\n.type " #name ", @function\n" #name ":\n"   \
            "jmp *real_" #name "(%rip)\n.popsection");

WRAP(open64) WRAP(open) WRAP(read) WRAP(write) WRAP(close) WRAP(stat64) WRAP(fstat64) WRAP(statx) WRAP(lseek64)
WRAP(mmap64) WRAP(munmap) WRAP(mprotect) WRAP(madvise) WRAP(realpath) WRAP(getrandom)
WRAP(getpid) WRAP(getppid) WRAP(dl_iterate_phdr) WRAP(pthread_setcancelstate) WRAP(pthread_getattr_np)
WRAP(pthread_key_create) WRAP(posix_memalign) WRAP(realloc) WRAP(syscall) WRAP(clock_gettime) WRAP(execve)
#ifdef EARLY
WRAP(malloc) WRAP(calloc) WRAP(free) WRAP(strlen) WRAP(memcpy) WRAP(memmove) WRAP(memset) WRAP(memcmp) WRAP(bcmp)
WRAP(mmap) WRAP(getenv) WRAP(readlink) WRAP(sysconf) WRAP(pthread_self) WRAP(__errno_location)
#endif
