"""A small matrix, and what the store holds of it."""

from evalfleet_collector.store import matrices

PRICE = {"input": 1, "output": 10}
CALL = (10 * PRICE["input"] + 5 * PRICE["output"]) / 1e6  # what the scripted provider bills
PROMPTS = {"plain": "{{ query }}", "polite": "Please: {{ query }}", "terse": "Be brief. {{ query }}"}
MODELS = {name: {"model": name, "price": PRICE, "params": {"max_tokens": 5}} for name in ("right", "wrong")}
KEYS = {
    "target": {},
    "models": MODELS,
    "matrix": {"target.model": ["wrong", "right"], "target.prompt": PROMPTS},
    "evaluators": ["exact_match"],
}


def questions(count):
    return [{"id": f"q{n}", "query": f"say {n}", "reference": str(n)} for n in range(count)]


def variants(project, name="trial"):
    with project.store() as db:
        matrix = matrices.lookup(db, name)
        return matrices.variants_of(db, matrix) if matrix else []


def done(project):
    return sum(variant.done for variant in variants(project))


def scores(board):
    return {tuple(entry["variant"].values()): entry["metrics"]["exact_match"]["mean"] for entry in board["entries"]}


EXPECTED = {(model, prompt): float(model == "right") for model in MODELS for prompt in PROMPTS}
