// Runs a command under the kernel's rule that writable memory never becomes executable, as hardened services are.
#include <sys/prctl.h>
#include <unistd.h>

enum { SET_MDWE = 65, REFUSE_EXEC_GAIN = 1 };

int main(int argc, char** argv) { return argc < 2 || prctl(SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0) || execv(argv[1], argv + 1); }
