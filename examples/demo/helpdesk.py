"""The application under test: the help desk of a bike-sharing service, which answers from its FAQ."""

import csv
import re
from pathlib import Path

with Path(__file__).with_name("faq.csv").open(encoding="utf-8", newline="") as file:
    FAQ = list(csv.DictReader(file))

NO_ANSWER = "Sorry, I could not find that. Please write to our support team."
COMMON_WORDS = {"a", "and", "can", "do", "for", "have", "how", "i", "in", "is", "it", "my", "or", "the", "to", "with"}


def words(text):
    """Version 1 matches whole words."""
    return set(re.findall(r"\w+", text.lower()))


def stems(text):
    """Version 2 matches the first letters of uncommon words, and pairs of Chinese characters."""
    english = {word[:4] for word in re.findall(r"[a-z]+", text.lower()) if word not in COMMON_WORDS}
    return english | set(re.findall(r"(?=([\u4e00-\u9fff]{2}))", text))


def look_up(question, terms):
    def shared(entry):
        return len(terms(question) & terms(entry["question"]))

    best = max(FAQ, key=shared)
    return best["answer"] if shared(best) else NO_ANSWER


def answer_v1(inputs):
    return look_up(inputs["question"], words)


def answer_v2(inputs):
    return look_up(inputs["question"], stems)
