/* What the AArch64 servers share. autoscan/backends/arm/connection.py is the other end.
 * Every number on the wire is a little-endian int64, and a blob is its length and its bytes. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { DONE, FAILED }; /* replies */

static FILE *requests, *replies;

static void require(int condition, const char *what) {
  if (!condition) {
    fprintf(stderr, "autoscan's AArch64 server: %s\n", what);
    _exit(1);
  }
}

static void get(void *data, size_t size) {
  if (fread(data, 1, size, requests) != size) _exit(0); /* the host has gone */
}

static int64_t get_int(void) {
  int64_t value;
  get(&value, sizeof value);
  return value;
}

static void put_int(int64_t value) { fwrite(&value, sizeof value, 1, replies); }

static void put_blob(const void *data, size_t size) {
  put_int(size);
  fwrite(data, 1, size, replies);
}

/* On a board, nobody else would end a kernel that never returns. */
static void *exit_with_the_host(void *unused) {
  struct pollfd input = {.fd = STDIN_FILENO, .events = POLLRDHUP};
  while (poll(&input, 1, -1) < 1) continue;
  _exit(0);
}

static void open_wire(void) {
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  requests = stdin;
  replies = fdopen(dup(STDOUT_FILENO), "w");
  static char buffers[2][1 << 16]; /* a system call is dear under emulation */
  setvbuf(requests, buffers[0], _IOFBF, sizeof buffers[0]);
  setvbuf(replies, buffers[1], _IOFBF, sizeof buffers[1]);
  dup2(STDERR_FILENO, STDOUT_FILENO); /* what the runtime prints must stay off the wire */
}

static void greet(void) {
  pthread_t watcher;
  require(!pthread_create(&watcher, NULL, exit_with_the_host, NULL), "no thread could be started");
  fputs("\nautoscan: serving\n", replies);
  put_int(getauxval(AT_HWCAP));
  put_int(getauxval(AT_HWCAP2));
}
