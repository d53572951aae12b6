// small_disk FOLDER OPTIONS COMMAND...: runs the command with a tmpfs over the folder. Start it with `unshare -rm`.
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

int main(int argc, char** argv) {
    if (argc > 3 && mount("small", argv[1], "tmpfs", 0, argv[2]) == 0) execvp(argv[3], argv + 3);
    perror("small_disk");
    return 1;
}
