"""A model that gains much from batching, since each run reads 16 MiB of weights."""

from pathlib import Path

import onnx.parser

GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
dense (float[N, 16] x) => (float[N, 16] y)
<int64[2] up = {16, 2048}, int64[2] across = {2048, 2048}, int64[2] down = {2048, 16}> {
    first = ConstantOfShape<value = float[1] {0.01}>(up)
    second = ConstantOfShape<value = float[1] {0.01}>(across)
    third = ConstantOfShape<value = float[1] {0.01}>(down)
    wide = MatMul(x, first)
    mixed = MatMul(wide, second)
    y = MatMul(mixed, third)
}
"""


def write(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.parser.parse_model(GRAPH), path)
    return path
