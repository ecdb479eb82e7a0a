"""The formats, each with its writer and the runtime that verifies it."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from debias.adapters import lightgbm_writer, onnx_writer, treelite_writer, xgboost_writer
from debias.adapters.writing import PlainModel, Runtime
from debias.errors import DebiasError, UnsupportedModelError, missing_package
from debias.nodes import Ensemble
from debias.patch import check_choice

Format: TypeAlias = Literal["xgboost-json", "xgboost-ubj", "lightgbm", "onnx", "treelite"]


class Target(NamedTuple):
    title: str
    extension: str
    extra: str
    packages: tuple[str, ...]  # the last one is the runtime
    write: Callable[[PlainModel], bytes]
    load: Callable[[bytes, Ensemble], Runtime]
    only_from: str | None = None  # the library of the only sources that it takes
    float32: Literal["sums", "results"] | None = None  # what the runtime rounds

    def runtime_version(self) -> str:
        """Nothing is written that cannot be verified, so this refuses a missing package."""
        for package in self.packages:
            try:
                module = import_module(package)
            except ImportError as error:
                purpose = f"Writing and verifying {self.title}"
                raise missing_package(package, self.extra, purpose) from error
        return f"{self.packages[-1]} {module.__version__}"

    def check_source(self, ensemble: Ensemble) -> None:
        origin = ensemble.origin
        if self.only_from not in (None, origin.library):
            others = [
                t.extension for t in TARGETS.values() if t.only_from in (None, origin.library)
            ]
            raise UnsupportedModelError(
                f"{self.title} is written only for a model from {self.only_from}, and this one is "
                f"from {origin.library} ({origin.name}). Export it as {' or '.join(others)}."
            )


def _xgboost(title: str, extension: str, write: Callable[[PlainModel], bytes]) -> Target:
    load = xgboost_writer.load
    return Target(title, extension, "xgboost", ("xgboost",), write, load, "XGBoost", "sums")


TARGETS: dict[Format, Target] = {
    "xgboost-json": _xgboost("XGBoost JSON", ".json", xgboost_writer.write_json),
    "xgboost-ubj": _xgboost("XGBoost UBJSON", ".ubj", xgboost_writer.write_ubjson),
    "lightgbm": Target(
        title="LightGBM text",
        extension=".txt",
        extra="lightgbm",
        packages=("lightgbm",),
        write=lightgbm_writer.write,
        load=lightgbm_writer.load,
        only_from="LightGBM",
    ),
    "onnx": Target(
        title="ONNX",
        extension=".onnx",
        extra="onnx",
        packages=("onnx", "onnxruntime"),
        write=onnx_writer.write,
        load=onnx_writer.load,
        float32="results",
    ),
    "treelite": Target(
        title="a treelite checkpoint",
        extension=".tl",
        extra="treelite",
        packages=("treelite",),
        write=treelite_writer.write,
        load=treelite_writer.load,
    ),
}
EXTENSIONS = {target.extension: name for name, target in TARGETS.items()}


def choose_format(path: Path, asked: Format | None) -> Format:
    extension = path.suffix.lower()
    if extension == ".debias":
        raise DebiasError(f"{path} names a .debias file, which is no export. Call patched.save().")
    implied = EXTENSIONS.get(extension)
    if asked is None:
        if implied is None:
            raise DebiasError(
                f"The extension of {path} names no format. End it in {', '.join(EXTENSIONS)}, "
                f"or pass format= one of {', '.join(map(repr, TARGETS))}."
            )
        return implied
    check_choice("format", asked, tuple(TARGETS))
    if implied not in (None, asked):  # XGBoost, for one, goes by the extension
        raise DebiasError(
            f"format is {asked!r}, but the extension of {path} stands for {implied!r}. "
            f"End the name in {TARGETS[asked].extension}."
        )
    return asked
