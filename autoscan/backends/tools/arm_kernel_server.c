/* Calls a hand-written kernel on buffers between inaccessible pages.
 * autoscan/kernels/arm.py is the other end, and autoscan/kernels/guards.py explains the method.
 *
 * Usage: server SVE_BYTES [LIBRARY [-- FILE_TO_REMOVE...]]
 */
#include "arm_wire.h"

#include <signal.h>
#include <sys/prctl.h>

enum { SVE_SET_VL = 50, SVE_GET_VL };
enum { REGISTERS = 8, STACK_WORDS = 24, MAX_BUFFERS = 32, MAX_TOUCHES = 64, GUARD = 16 << 20 };

static struct slot {
  char *memory, *image;
  size_t room, size;
  int canary;
} slots[MAX_BUFFERS];

static struct touch {
  struct slot *slot;
  char *address, *page;
} touches[MAX_TOUCHES];

static int slot_count, touch_count;
static size_t page_size;
static char handler_lock;

static void place(struct slot *slot, int at_end) {
  slot->canary = get_int();
  slot->size = get_int();
  if (!slot->memory || slot->size > slot->room) {
    if (slot->memory) munmap(slot->memory, slot->room + 2 * GUARD);
    for (slot->room = 1 << 20; slot->room < slot->size;) slot->room *= 2;
    slot->memory = mmap(NULL, slot->room + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(slot->memory != MAP_FAILED &&
                !mprotect(slot->memory + GUARD, slot->room, PROT_READ | PROT_WRITE),
            "out of memory");
  }
  slot->image = slot->memory + GUARD + (at_end ? slot->room - slot->size : 0);
  get(slot->image, slot->size);
}

/* Each is a slot and an offset into its image, or -1 and a number. */
static void get_words(void *words) {
  for (int64_t count = get_int(), i = 0; i < count; i++) {
    int64_t slot = get_int(), word = get_int();
    if (slot >= 0) word += (int64_t)slots[slot].image;
    memcpy((int64_t *)words + i, &word, sizeof word);
  }
}

static void reply(int signal_number, int64_t result) {
  put_int(DONE);
  put_int(signal_number);
  put_int(result);
  for (int i = 0; i < slot_count; i++) put_blob(slots[i].image, slots[i].size);
  put_int(touch_count);
  for (struct touch *each = touches; each < touches + touch_count; each++) {
    put_int(each->slot - slots);
    put_int(each->address - each->slot->image);
    put_int(each->page - each->slot->image);
    put_blob(each->page, page_size);
    mprotect(each->page, page_size, PROT_NONE);
  }
  touch_count = 0;
  fflush(replies);
}

static int opens_a_guard(char *address) {
  char *page = address - (size_t)address % page_size;
  for (int i = 0; i < touch_count; i++)
    if (touches[i].page == page) return 1; /* another thread came first */
  for (struct slot *slot = slots; slot < slots + slot_count && touch_count < MAX_TOUCHES; slot++)
    if ((size_t)(address - slot->memory) < slot->room + 2 * GUARD) {
      mprotect(page, page_size, PROT_READ | PROT_WRITE);
      memset(page, slot->canary, page_size);
      touches[touch_count++] = (struct touch){slot, address, page};
      return 1;
    }
  return 0;
}

static void handle(int number, siginfo_t *info, void *context) {
  while (__atomic_test_and_set(&handler_lock, __ATOMIC_ACQUIRE)) continue;
  if (number != SIGSEGV || !opens_a_guard(info->si_addr)) {
    reply(number, 0);
    _exit(1);
  }
  __atomic_clear(&handler_lock, __ATOMIC_RELEASE);
}

#define EIGHT(a, i) a[i], a[i + 1], a[i + 2], a[i + 3], a[i + 4], a[i + 5], a[i + 6], a[i + 7]
/* AAPCS64 passes these as it would the kernel's own arguments, and a callee ignores the rest. */
#define CALL(type) \
  ((type(*)(int64_t, ...))function)(EIGHT(x, 0), EIGHT(v, 0), EIGHT(stack, 0), EIGHT(stack, 8), \
                                    EIGHT(stack, 16))

static void call(void *library) {
  int64_t length = get_int();
  char symbol[length + 1];
  get(symbol, length);
  symbol[length] = 0;
  void *function = dlsym(library, symbol);
  require(function != NULL, "the library lacks the function");
  int64_t sve_bytes = get_int(), at_end = get_int(), returns_float = get_int();
  if (sve_bytes) prctl(SVE_SET_VL, sve_bytes, 0L, 0L, 0L);
  slot_count = get_int();
  for (int i = 0; i < slot_count; i++) place(&slots[i], at_end);
  int64_t x[REGISTERS] = {0}, stack[STACK_WORDS] = {0};
  double v[REGISTERS] = {0};
  get_words(x);
  get_words(v);
  get_words(stack);
  union {
    int64_t bits;
    double real;
  } result;
  if (returns_float) result.real = CALL(double);
  else result.bits = CALL(int64_t);
  reply(0, result.bits);
}

int main(int argc, char **argv) {
  require(argc > 1, "too few arguments");
  open_wire();
  page_size = sysconf(_SC_PAGESIZE);
  if (atoi(argv[1])) prctl(SVE_SET_VL, atol(argv[1]), 0L, 0L, 0L);
  void *library = NULL;
  int next = 2;
  if (next < argc && strcmp(argv[next], "--") && !(library = dlopen(argv[next++], RTLD_NOW)))
    require(0, dlerror());
  while (++next < argc) remove(argv[next]);

  struct sigaction action = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO};
  int fatal[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
  for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++) sigaction(fatal[i], &action, NULL);

  int sve = prctl(SVE_GET_VL, 0L, 0L, 0L, 0L);
  greet();
  put_int(sve < 0 ? 0 : sve & 0xffff);
  fflush(replies);
  for (;;) call(library);
}
