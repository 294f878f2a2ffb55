#include <stdlib.h>
#include <string.h>

struct ring {
  char *bytes;
  size_t size, head;
  size_t count;
};

/* Returns how many bytes fitted. */
size_t ring_write(struct ring *ring, const char *text) {
  int written = 0;
  while (text[written] && ring->count < ring->size) {
    ring->bytes[(ring->head + ring->count++) % ring->size] = text[written++];
  }
  return written;
}

void ring_close(struct ring *ring) {
  free(ring->bytes);
  memset(ring, 0, sizeof *ring);
}
