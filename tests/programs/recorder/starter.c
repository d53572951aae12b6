// starter WAY PROGRAM: starts the program with no variables but OWN and LD_LIBRARY_PATH, in one of the ways that there are.
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define IS(way) (strcmp(argv[1], way) == 0)

int main(int argc, char** argv) {
    enum { MANY = 3000 };
    static char* variables[MANY + 1] = {"OWN=1"};
    char *program = argv[2], **words = argv + 2;
    if (argc < 3 || asprintf(&variables[1], "LD_LIBRARY_PATH=%s", getenv("LD_LIBRARY_PATH") ?: "") < 0) return 2;
    for (int i = 2; i < MANY && IS("many"); i++) variables[i] = "SAME=again";
    environ = variables;
    pid_t child = 0;
    int status = 0;
    if (IS("execve") || IS("many")) execve(program, words, variables);
    if (IS("execvp")) execvp(program, words);
    if (IS("execle")) execle(program, program, NULL, variables);
    if (IS("fexecve")) fexecve(open(program, O_PATH), words, variables);
    if (IS("execveat")) execveat(open("/", O_PATH), program + 1, words, variables, 0);
    if (IS("syscall")) syscall(SYS_execve, program, words, variables);
    if (IS("posix_spawn")) posix_spawn(&child, program, NULL, NULL, words, variables);
    if (IS("vfork") && (child = vfork()) == 0) _exit(execv(program, words));
    if (IS("system")) return system(program) != 0;
    if (IS("popen")) return pclose(popen(program, "w")) != 0;
    return child <= 0 || waitpid(child, &status, 0) < 0 || status != 0;
}
