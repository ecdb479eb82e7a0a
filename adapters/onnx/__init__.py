"""ONNX, which is written and never read."""

from debias.adapters.adapter import Adapter
from debias.adapters.onnx import writer

ADAPTER = Adapter("onnx", exports=(writer.ONNX,))
