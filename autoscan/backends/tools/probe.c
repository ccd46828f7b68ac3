/* Built and started by `autoscan setup arm` without TVM, to see the compiler and QEMU work. */
int main(void) { return 0; }
