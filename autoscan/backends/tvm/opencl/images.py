"""Keeping packed tensors in image objects, with a schedule that writes whole texels."""

import itertools
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, s_tir, tirx

from autoscan.backends.tvm.graph import kernels_of
from autoscan.backends.tvm.layouts import operator_of, shape_of
from autoscan.backends.tvm.opencl.runtime import CHANNEL_TYPES, image_size
from autoscan.backends.tvm.schedule import SPATIAL, find_all

# Both put four channels in a texel. See `HEIGHT_AXES` for where the texels go.
SCOPES = {"imagedefault": "global.texture", "imagefolder": "global.texture-nhwc"}
WORK_GROUP = 64
NO_SUCH_SHAPE = "TVM has no texture of symbolic or empty shape"


def kernel_called(value: Any) -> str:
    return str(value.args[0].name_hint) if operator_of(value) == "call_tir" else ""


def role_of(value: Any) -> str:
    return kernel_called(value).rstrip("0123456789")


def holds_texels(value: Any) -> bool:
    shape = shape_of(value)
    return shape is not None and len(shape) == 5 and str(value.ty.dtype) in CHANNEL_TYPES


def packed_tensors(bindings: list[Any]) -> set[Any]:
    """What is computed from a pack kernel's result, up to the next unpack kernel."""
    packed: set[Any] = set()
    for binding in bindings:
        role = role_of(binding.value)
        operands = relax.analysis.free_vars(binding.value)
        if role == "pack" or (role != "unpack" and packed.intersection(operands)):
            packed.add(binding.var)
    return packed


def choose_images(
    bindings: list[Any],
    packed: set[Any],
    scope: str,
    limits: tuple[int, int, int],
    problems: list[str],
) -> set[Any]:
    images = {b.var for b in bindings if b.var in packed and kernel_called(b.value)}
    for binding in bindings:
        if not kernel_called(binding.value):  # only a kernel can read an image
            images -= set(relax.analysis.free_vars(binding.value))
    unfit = {var: why_unfit(var, scope, limits) for var in images if holds_texels(var)}
    problems += sorted(set(filter(None, unfit.values())))
    return {var for var, why in unfit.items() if not why}


def why_unfit(tensor: Any, scope: str, limits: tuple[int, int, int]) -> str | None:
    shape = shape_of(tensor) or []
    if not all(isinstance(extent, tirx.IntImm) and extent.value for extent in shape):
        return NO_SUCH_SHAPE
    size = image_size([extent.value for extent in shape], scope)
    if any(extent > most for extent, most in zip(size, limits, strict=True)):
        return f"the device has no image of {size} texels"
    return None


@relax.expr_functor.mutator
class ImagePlacer(relax.PyExprMutator):
    """Gives each call that involves packed tensors its own kernel, whose parameters can differ.

    Pack and unpack kernels keep to buffers, and the driver copies to and from the image. So a
    kernel that addresses texels wrongly cannot cancel out, and there is less to compile.
    """

    def __init__(self, mod: tvm.IRModule, packed: set[Any], images: set[Any]) -> None:
        super().__init__(mod)
        self.mod, self.packed, self.images = mod, packed, images
        self.in_buffer, self.in_image = mod.global_infos["vdevice"]
        self.calls = itertools.count()

    def visit_var_binding_(self, binding: Any) -> None:
        call, builder = binding.value, self.builder_
        name = kernel_called(call)
        involved = self.packed.intersection([binding.var, *call.args[1].fields]) if name else None
        if not involved:
            super().visit_var_binding_(binding)
            return
        kernel = self.mod[name].with_attr("packed_call", next(self.calls))
        operands, result = self.visit_expr(call.args[1]), call.ty_args[0]
        if role_of(call) == "unpack" and involved <= self.images:
            copied = builder.emit(relax.op.to_vdevice(operands[0], self.in_buffer))
            operands = relax.Tuple([copied, *operands.fields[1:]])
        elif role_of(call) not in ("pack", "unpack") and any(map(holds_texels, involved)):
            kernel = kernel.with_attr("wants_images", True)
            if binding.var in self.images:
                result = relax.TensorType(result.shape, result.dtype, self.in_image)
        arguments = [builder.add_func(kernel, name), operands, *call.args[2:]]
        value = relax.Call(call.op, arguments, call.attrs, [result])
        if role_of(call) == "pack" and binding.var in self.images:
            value = relax.op.to_vdevice(builder.emit(value), self.in_image)
        leaves_block = builder.current_block_is_dataflow() and type(binding.var) is relax.Var
        self.set_var_remap(
            binding.var, (builder.emit_output if leaves_block else builder.emit)(value)
        )


def spread(sch: Any, loops: list[Any]) -> Any:
    """One work item for each step of `loops`. Returns the loop over a group's items."""
    group, item = sch.split(sch.fuse(*loops), [None, WORK_GROUP])
    sch.bind(group, "blockIdx.x")
    sch.bind(item, "threadIdx.x")
    return item


def schedule_packed(kernel: Any) -> Any:
    sch = s_tir.Schedule(kernel, error_render_level="fast")
    blocks = []
    for block in sch.get_child_blocks(sch.get_sblock("root")):
        if sch.get(block).init is None and not s_tir.schedule.analysis.is_output_block(sch, block):
            sch.compute_inline(block)
        else:
            blocks.append(block)
    written = sch.get(blocks[-1]).writes[0].source
    if "texture" in written.scope():
        # An image takes no less than a texel, so a work item collects four channels first.
        store = sch.cache_write(blocks[-1], 0, "local")
        *texels, channel = sch.get_loops(store)
        item = spread(sch, texels)
        sch.vectorize(channel)
        sch.compute_at(blocks.pop(), item)
        if blocks and tvm_ffi.structural_equal(
            sch.get(blocks[-1]).writes[0].source.shape, written.shape
        ):
            sch.compute_at(blocks[-1], item)
            sch.set_scope(blocks.pop(), 0, "local")
    for block in blocks:
        axes = zip(sch.get_loops(block), sch.get(block).iter_vars, strict=True)
        spatial = [loop for loop, axis in axes if axis.iter_type == SPATIAL]
        spread(sch, spatial or [sch.add_unit_loop(block)])
    return sch.mod["main"].with_attr("tirx.is_scheduled", True)


def flatten_textures(kernel: Any) -> Any:
    """TextureFlatten types a store as a pointer, which the vectoriser then splits into four."""

    def retype(call: Any) -> Any:
        if getattr(call.op, "name", "").endswith("texture2d_store"):
            return tvm.ir.Call(call.op, call.args, ret_ty=tvm.ir.PrimType("int32"))
        return call

    flatten = s_tir.backend.adreno.transform.TextureFlatten()
    kernel = flatten(tvm.IRModule({"main": kernel}))["main"]
    return kernel.with_body(tvm_ffi.structural_map(kernel.body, (tvm.ir.Call, retype)))


def move_to_images(
    mod: tvm.IRModule, problems: list[str], scope: str, limits: tuple[int, int, int]
) -> tvm.IRModule:
    bindings = find_all(mod["main"].body, relax.VarBinding)
    # A tensor that names no virtual device gets the first.
    places = [relax.VDevice(tvm.target.Target.current(), 0, each) for each in ("global", scope)]
    if not (packed := packed_tensors(bindings)):
        return mod
    mod = mod.clone()
    mod.update_global_info("vdevice", places)
    images = choose_images(bindings, packed, scope, limits, problems)
    placer = ImagePlacer(mod, packed, images)
    placer.builder_.update_func(mod.get_global_var("main"), placer.visit_expr(mod["main"]))
    mod = relax.transform.DeadCodeElimination()(placer.builder_.get())
    mod = relax.transform.SpecializePrimFuncBasedOnCallSite()(mod)
    for name, kernel in kernels_of(mod).items():
        if "packed_call" in kernel.attrs:
            mod[mod.get_global_var(name)] = flatten_textures(schedule_packed(kernel))
    return mod
