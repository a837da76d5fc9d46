"""Experiments whose scores are written in their rows."""

CHECKS = """
def given(inputs):
    if inputs["scores"] == "error":
        raise RuntimeError("no score")
    return [{"key": key, "value" if isinstance(v, str) else "score": v} for key, v in inputs["scores"].items()]
"""


def run_scores(project, scores, *flags, options=None, **keys):
    """Each example's scores are a dict by key, or "error"."""
    project.write("checks.py", CHECKS)
    rows = [{"id": f"e{n}", "query": f"q{n}", "said": f"a{n}", "scores": each} for n, each in enumerate(scores)]
    return project.run(rows, *flags, evaluators=[{"function": {"path": "checks:given", **(options or {})}}], **keys)


def matches(pattern, **columns):
    """Rows for exact_match: + passes, - fails, and ? errors for want of a reference."""
    return [
        {"id": f"e{n}", "query": f"q{n}", "said": "no" if mark == "-" else "yes"}
        | ({} if mark == "?" else {"reference": "yes"})
        | {name: values[n] for name, values in columns.items()}
        for n, mark in enumerate(pattern)
    ]


def run_matches(project, pattern, *flags, **keys):
    return project.run(matches(pattern), *flags, **{"evaluators": ["exact_match"], **keys})
