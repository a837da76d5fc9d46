"""A tiny retrieval system: it ranks the handbook's sections by shared words, and answers with the best."""

import re
from pathlib import Path

HANDBOOK = Path(__file__).with_name("handbook.md").read_text(encoding="utf-8")
SECTIONS = [{"id": name, "text": text} for name, text in re.findall(r"## (\w+)\n(.+)", HANDBOOK)]


def words(text):
    return set(re.findall(r"\w{4,}", text.lower()))


def search(question):
    return sorted(SECTIONS, key=lambda section: -len(words(section["text"]) & words(question)))[:3]


def answer(inputs):
    """The target. It returns what it retrieved beside its answer, so that both can be scored."""
    passages = search(inputs["question"])
    return {"answer": passages[0]["text"], "passages": passages}
