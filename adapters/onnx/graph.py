"""An ONNX graph under construction, in which values go by their names."""

from typing import Any

import numpy as np

from debias.nodes import Array

_ML_DOMAIN = "ai.onnx.ml"
# Those of ONNX 1.12, from 2022, so that older runtimes load the file too.
_IR_VERSION = 8
_OPSETS = {"": 17, _ML_DOMAIN: 3}


class Graph:
    def __init__(self) -> None:
        import onnx

        self._onnx = onnx
        self.model = onnx.ModelProto(ir_version=_IR_VERSION, producer_name="debias")
        for domain, version in _OPSETS.items():
            self.model.opset_import.add(domain=domain, version=version)
        self._graph = self.model.graph
        self._graph.name = "debias"

    def input(self, name: str, dtype: str, width: int) -> str:
        self._graph.input.append(self._declare(name, np.dtype(dtype), ["rows", width]))
        return name

    def output(self, name: str, value: str, dtype: np.dtype[Any], width: int | None) -> None:
        """With no width, the output is a vector."""
        self._graph.node.add(op_type="Identity", input=[value], output=[name])
        self._graph.output.append(self._declare(name, dtype, ["rows", width][: 2 if width else 1]))

    def apply(self, operator: str, *operands: Any, n_results: int = 1, **attributes: Any) -> str:
        """Add a node, and name its first result. An operand that is no name is a constant."""
        names = [x if isinstance(x, str) else self._constant(np.asarray(x)) for x in operands]
        result = f"{operator}_{len(self._graph.node)}"
        node = self._graph.node.add(op_type=operator, name=result, input=names)
        node.output.extend([result, *(f"{result}_{i}" for i in range(1, n_results))])
        node.domain = _ML_DOMAIN if operator.startswith("TreeEnsemble") else ""
        for name, value in attributes.items():
            self._set(node, name, value)
        return result

    def sort(self, values: str, width: int) -> tuple[str, str]:
        """Each row in rising order, and the columns that its values came from."""
        result = self.apply("TopK", values, [width], n_results=2, axis=1, largest=0)
        return result, f"{result}_1"

    def cast(self, value: str, dtype: type) -> str:
        return self.apply("Cast", value, to=self._type(np.dtype(dtype)))

    def _set(self, node: Any, name: str, value: Any) -> None:
        kinds = self._onnx.AttributeProto
        if isinstance(value, np.ndarray):
            node.attribute.add(name=name, type=kinds.TENSOR, t=self._tensor(value, name))
        elif not isinstance(value, list):
            node.attribute.add(name=name, type=kinds.INT, i=value)
        # onnx.helper would check the type of each of millions of entries.
        elif isinstance(value[0], bytes):
            node.attribute.add(name=name, type=kinds.STRINGS, strings=value)
        else:
            node.attribute.add(name=name, type=kinds.INTS, ints=value)

    def _constant(self, array: Array) -> str:
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(self._tensor(array, name))
        return name

    def _tensor(self, array: Array, name: str) -> Any:
        return self._onnx.numpy_helper.from_array(array, name)

    def _type(self, dtype: np.dtype[Any]) -> int:
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(dtype))

    def _declare(self, name: str, dtype: np.dtype[Any], shape: list[Any]) -> Any:
        return self._onnx.helper.make_tensor_value_info(name, self._type(dtype), shape)
