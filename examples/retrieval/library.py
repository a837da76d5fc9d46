"""A tiny retrieval system: it ranks the handbook's passages by shared words, and answers with the best."""

import re
from pathlib import Path

PASSAGES = Path(__file__).with_name("handbook.md").read_text(encoding="utf-8").strip().split("\n\n")


def words(text):
    return set(re.findall(r"\w{4,}", text.lower()))


def search(question):
    return sorted(PASSAGES, key=lambda passage: -len(words(passage) & words(question)))[:3]


def answer(inputs):
    """The target. It returns what it retrieved beside its answer, so that both can be judged."""
    passages = search(inputs["question"])
    return {"answer": passages[0], "passages": passages}
