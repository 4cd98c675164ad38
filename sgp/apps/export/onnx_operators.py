"""Translations to ONNX for operators of PyTorch that its exporter lacks, or translates to a risky form."""

from typing import Any

import torch
from onnxscript import DOUBLE, opset20

op: Any = opset20
OPSET = 20


def stable_sort(values: Any, *, stable: bool = True, dim: int = -1, descending: bool = False) -> tuple[Any, Any]:
    """TopK orders ties by index. onnxruntime has it for few types, so the values are sorted as doubles."""
    length = op.Gather(op.Shape(values), op.Constant(value_ints=[dim]))
    ordered, order = op.TopK(op.Cast(values, to=DOUBLE.dtype), length, axis=dim, largest=int(descending), sorted=1)
    return op.CastLike(ordered, values), order


def index_add(total: Any, dim: int, index: Any, terms: Any) -> Any:
    """By ScatterElements. ScatterND, the exporter's choice, is run in parallel over indices that here repeat."""
    shape = [-1 if axis == dim % len(terms.shape) else 1 for axis in range(len(terms.shape))]
    indices = op.Expand(op.Reshape(index, op.Constant(value_ints=shape)), op.Shape(terms))
    return op.ScatterElements(total, indices, terms, axis=dim, reduction="add")


TRANSLATIONS: dict[Any, Any] = {torch.ops.aten.sort.stable: stable_sort, torch.ops.aten.index_add.default: index_add}
