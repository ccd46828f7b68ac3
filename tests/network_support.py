"""Small networks for the tests of models, and a way to check them."""

import numpy as np
import onnx

from autoscan.engine.result import Result
from autoscan.places import Place
from autoscan.programs.feeding import InputWishes, generated_inputs
from autoscan.programs.testdata import DataSet
from autoscan.runners.models.scan import Model, ModelScan

HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]> '


def network(text, **weights):
    model = onnx.parser.parse_model(text if text.startswith("<") else HEADER + text)
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def mlp(depth, width=32, *, quantised=False):
    """Layer n is m{n} = MatMul, a{n} = Add and r{n} = Relu. Quantised, each MatMul is in QDQ."""
    random, lines, weights, x = np.random.default_rng(0), [], {}, "x"
    for n in range(depth):
        w = random.normal(0, (2 / width) ** 0.5, (width, width)).astype(np.float32)
        weights[f"b{n}"] = random.normal(0, 0.2, width).astype(np.float32)
        if quantised:
            weights |= {f"k{n}": np.uint8(np.clip(np.rint(w * 128) + 128, 0, 255))}
            weights |= {"s": np.float32(0.061), "t": np.float32(1 / 128), "z": np.uint8(128)}
            lines.append(f"""
                p{n} = QuantizeLinear({x}, s, z) d{n} = DequantizeLinear(p{n}, s, z)
                w{n} = DequantizeLinear(k{n}, t, z) exact{n} = MatMul(d{n}, w{n})
                q{n} = QuantizeLinear(exact{n}, s, z) m{n} = DequantizeLinear(q{n}, s, z)""")
        else:
            weights[f"w{n}"] = w
            lines.append(f"m{n} = MatMul({x}, w{n})")
        lines.append(f"a{n} = Add(m{n}, b{n}) r{n} = Relu(a{n})")
        x = f"r{n}"
    signature = f"g (float[8,{width}] x) => (float[8,{width}] y)"
    return network(f"{signature} {{ {' '.join(lines)} y = Neg({x}) }}", **weights)


def planted(name, options):
    return (
        f'[nnadapter.{name}]\nonnx_backend = "planted.faulty_node"\n'
        f'precisions = ["fp32", "fp16"]\noptions = {{{options}}}\n'
    )


def record_of(engine, proto, out, place="host-fp32-nchw-t1", reduce_seconds=600, **options):
    model = Model(proto, [DataSet(generated_inputs(proto, InputWishes(), 0))], **options)
    result = Result("model", Place.parse(place))
    ModelScan(engine, out, 0, reduce_seconds).run(model, result)
    return result.record().to_json()
