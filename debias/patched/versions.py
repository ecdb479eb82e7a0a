"""The format versions of a stored patch, and the facts that each one added."""

from typing import Any

FORMAT_VERSION = 3
# The facts that each version added, with what they are for a model that was stored before it.
ADDED_FACTS: dict[int, dict[str, dict[str, Any]]] = {
    2: {
        "inputs": {"labels_are_lost": False, "integer_frames_are_float32": False},
        "outputs": {"start_clip": 2.0**-52, "start_is_centred": True, "variance_power": None},
        "training": {
            "count_slack": 0.0,
            "n_counted_trees": None,
            "n_rows": None,
            "never_rivals": None,
            "rivals_refusal": "",
        },
        "correction": {"method": "", "n_unjudged": 0, "twin_sides": []},
        "evidence": {"is_confirmed": None, "n_unreached": 0},
    },
    3: {
        "inputs": {
            "given_names": None,
            "labels_are_cut": False,
            "nan_refused_in": [],
            "nan_refusal": "",
        },
        "outputs": {"losses": []},
        "origin": {"served_method": ""},
        "training": {
            "uses_some_rows": False,
            "categorical_features": [],
            "bundles_features": False,
            "row_covers": [],
            "max_row_cover": None,
            "unseen_refusal": "",
            "min_rows": 0,
        },
        "correction": {"rows_are_confirmed": False, "model_sha256": ""},
    },
}


def corrected(header: dict[str, Any]) -> dict[str, Any]:
    """Correct the facts that version 2 recorded without knowing them. No prediction uses them."""
    origin, training = header["origin"], header["training"]
    if header["version"] == 2 and "monotone" in training["rivals_refusal"]:
        return header | {"training": training | {"unseen_refusal": training["rivals_refusal"]}}
    is_xgboost_file = origin["library"] == "XGBoost" and origin["name"].endswith(("file", "binary"))
    if header["version"] != 2 or not (is_xgboost_file or origin["library"] == "treelite"):
        return header
    # Such a source cannot show its monotone constraints, so it listed only categorical features.
    unknown = {"never_rivals": None, "categorical_features": training["never_rivals"] or []}
    return header | {"training": training | unknown}
