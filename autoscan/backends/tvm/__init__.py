"""TVM as a backend. Here is all in which it differs from `tvm.compile(from_onnx(model), "llvm")`.

stock.py keeps only the cache and the tensors' poison and guards. plain_calls.py keeps nothing.

- graph.py, passes.py: it decomposes, folds and fuses. `tvm.compile` does none of that on the CPU,
  so those passes would go untested.
- schedule.py, tiling.py, tuning.py: kernels for a CPU are scheduled. Unscheduled, they have no
  parallel or vector loop, and a place's threads would have nothing to act on.
- x86.py: the code is for this CPU, so that its vector instructions are used.
- layouts.py, packing.py, opencl/images.py: tensors are packed, as a layout is an axis of a place.
- shortcuts.py: argument checks that are proven are dropped, and the kernels of constant folding
  are not optimised, and reused. Both only save compile time.
- arm/, opencl/: their own runtimes, as TVM's wheel can run neither target here.
- codegen.py, library.py, base.py: machine code is linked by us and cached, and small programs
  share one run of LLVM, without its optimiser. That also saves time.
- running.py: memory is poisoned and guarded, so that an unwritten element or a write past the end
  shows at once. graph.py does the same for a kernel's scratch buffers.

`repro` copies the source of some modules, which it lists, into a repro.py that needs them. They
import nothing from autoscan but names from each other.
"""
