"""The results that a release got wrong, and the right values. Correcting a wrong result breaks no promise."""

from functools import reduce

_V3 = "run bot.yaml --id v3 --set models.small.model=picky --set notify= --set repetitions=2"
_JAPAN = {"item": 4, "example_id": "japan", "repetition": 0, "value": None, "baseline_value": None}
_CORRECTED_EVALUATORS = {  # with the version of each
    **dict.fromkeys(("gleu", "f1", "string_distance", "string_similarity", "keywords", "exact_match"), "2"),
    **dict.fromkeys(("contains", "numeric_match", "non_empty", "json_schema"), "2"),
    **dict.fromkeys(("tool_called", "tool_call_args"), "3"),
}

# By recorded file, and then by the keys that lead to the value.
CORRECTIONS = {
    # A `max_drop` passed although one of the three examples had errored.
    "0.1.0/documents.json": {
        **{(run, "json", "gate", "rules", 3, "verdict"): "inconclusive" for run in (_V3, "resume v3 --retry-errors")},
        **{(run, "json", "gate", "rules", 3, "offenders"): [_JAPAN] for run in (_V3, "resume v3 --retry-errors")},
        ("junit v3", "errors"): "7",
        ("junit v3", "children", 0, "errors"): "5",
        ("junit v3", "children", 0, "children", 4, "children"): [{"tag": "error"}],
    },
    # These evaluators gave wrong scores, so a comparison with their first versions says that they differ.
    **{
        f"0.1.0/{store}-build_on.json": {
            ("compare every-evaluator every-again", "json", "comparisons", 0, "differences"): [
                {"part": "evaluator", "what": f"{name}.version", "base": "1", "candidate": version}
                for name, version in _CORRECTED_EVALUATORS.items()
            ]
        }
        for store in ("sqlite", "postgres")
    },
    # The interval of two equal values was a point.
    "0.1.0/python_objects.json": {
        ("summary", "metrics", "length", "ci95"): [4.1085627, 19.8914373],
        ("summary", "metrics", "words", "ci95"): [1.0271407, 4.9728593],
        # The tags of `traceable` were dropped, and `create_example` left out what `list_examples` gave.
        ("evaluator's run", "child_runs", 0, "tags"): ["ignored"],
        ("added alone", "created_at"): "<any text>",
        ("added alone", "dataset_id"): "<any text>",
    },
}


def corrected(document, name):
    for (*parents, key), value in CORRECTIONS.get(name, {}).items():
        container = reduce(lambda inner, step: inner[step], parents, document)
        assert container[key] != value, f"{name} already has this value at {[*parents, key]}"
        container[key] = value
    return document
