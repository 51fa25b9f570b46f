/*
 * Preloaded under valgrind: has memcheck look at each WAL record as it is inserted.
 *
 * Where the WAL is written is too late. There memcheck names one byte of many records, and it is
 * always a checksum, which is undefined if any padding in its record is.
 */
#include <stddef.h>
#include <stdint.h>
#include <valgrind/memcheck.h>

/* A record is a list of these, and begins with a header that the insertion completes. */
struct part {
    struct part *next;
    const char *bytes;
    uint32_t size;
};
enum { HEADER_SIZE = 24 };

#define WRAPPER I_WRAP_SONAME_FNNAME_ZU(NONE, XLogInsertRecord)

/* Up to version 18, four more arguments follow. They are only passed on. */
uint64_t WRAPPER(struct part *record, uint64_t a, uint64_t b, uint64_t c, uint64_t d)
{
    OrigFn insert;
    uint64_t end;
    uint32_t skipped = HEADER_SIZE;

    VALGRIND_GET_ORIG_FN(insert);
    for (struct part *part = record; part != NULL; part = part->next, skipped = 0)
        (void) VALGRIND_CHECK_MEM_IS_DEFINED(part->bytes + skipped, part->size - skipped);
    CALL_FN_W_5W(end, insert, record, a, b, c, d);
    return end;
}
