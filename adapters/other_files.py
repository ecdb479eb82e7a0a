"""Files that are given as a model and are none that debias reads: what they are, and the way on."""

import re
from pathlib import Path

from debias.adapters.archives import InnerFile
from debias.errors import UnsupportedModelError

_READS = "debias reads trees from scikit-learn, XGBoost, LightGBM and treelite"
_SOURCE = "Pass the model that it was converted from"
_SWAPPED = "Check the order of the arguments: MODEL comes before DATA"
# The first match wins.
_KINDS = (
    (
        rb"RD[XAB][23]\n|[XAB]\n\0\0\0[\2\3]",
        "an R data file",
        "In R, write the model with xgb.save(model, 'model.json') or lgb.save(model, 'model.txt')",
    ),
    (rb"CBM1|\s*{.*\"(features_info|oblivious_trees)\"", "a CatBoost model", _READS),
    (
        rb"\s*{.*\"(tree_info|num_tree_per_iteration)\"",
        "a LightGBM dump_model() file",
        "Write the model with save_model()",
    ),
    (
        rb"\s*\[.*nodeid|booster\[0\]|0:(\[|leaf=)",
        "an XGBoost dump_model() file, which lacks the base score and the objective",
        "Write the model with save_model()",
    ),
    (rb"\s*{\s*\"class\"\s*:\s*\"org\.apache\.spark", "part of a Spark ML model", _READS),
    (
        rb"\x08[\x01-\x20][\x12\x3a]",
        "an ONNX model, which debias writes but does not read",
        _SOURCE,
    ),
    (rb".*<PMML", "a PMML model", _SOURCE),
    (rb"\[info\]\s+h2o_version", "part of an H2O model", _READS),
    (rb"\x89HDF", "an HDF5 file", _READS),
    (rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!", "packed with zstd, 7-Zip or RAR", "Unpack it first"),
    (rb"version https://git-lfs", "a Git LFS pointer", "Fetch the file with `git lfs pull`"),
    (rb"PAR1", "a Parquet table", _SWAPPED),
    (
        rb"\s*[{[]\s*[\"{[]",
        "JSON, but no model saved by XGBoost",
        "Write the model with save_model()",
    ),
    (rb"([^\0\n,;\t]*[,;\t][^\0\n]*\n){2}", "a table of text", _SWAPPED),
)


def refusal(path: Path, members: list[InnerFile]) -> UnsupportedModelError:
    for magic, kind, remedy in _KINDS:
        for member in members:
            if re.match(magic, member.start, re.DOTALL):
                return UnsupportedModelError(f"{member.name} is {kind}. {remedy}.")
    if len(members) != 1:
        found = f"holds {', '.join(member.name for member in members[:5]) or 'no file'}"
    else:
        found = f"starts with {members[0].start[:16]!r}" if members[0].start else "is empty"
    return UnsupportedModelError(
        f"{path} {found}, so it is no whole model in a form that debias reads: XGBoost JSON, "
        "UBJSON or legacy binary, LightGBM text, a treelite checkpoint, skops, .debias, an MLflow "
        "folder, or a pickle."
    )
