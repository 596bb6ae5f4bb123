/* Whatever its peers say, a receiver or a sender rank ends its call and stays within its memory.
 * The input is a script of their messages, which is played to the library's own update loop. */
#include "messages/parts.h"
#include "messages/seeds.h"

#include <sys/stat.h>

/* The seeds go to the corpus, which is the first folder on the command line. */
int LLVMFuzzerInitialize(const int *argc, char **const *argv)
{
    stage_build();
    struct stat file;
    for (int index = 1; index < *argc; index++) {
        if (stat((*argv)[index], &file) == 0 && S_ISDIR(file.st_mode)) {
            seeds_write((*argv)[index]);
            break;
        }
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    parts_play(bytes, size);
    return 0;
}
