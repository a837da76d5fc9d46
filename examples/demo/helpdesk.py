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


def best_entries(question, terms, count):
    def shared(entry):
        return len(terms(question) & terms(entry["question"]))

    return sorted(filter(shared, FAQ), key=shared, reverse=True)[:count]


def answer(question, terms):
    entries = best_entries(question, terms, 1)
    return entries[0]["answer"] if entries else NO_ANSWER


def prompt(question, terms):
    """For a model, which chooses among the three best entries."""
    entries = "".join(f"Q: {entry['question']}\nA: {entry['answer']}\n" for entry in best_entries(question, terms, 3))
    return f"FAQ:\n{entries}\nCustomer: {question}"


def answer_v1(inputs):
    return answer(inputs["question"], words)


def answer_v2(inputs):
    return answer(inputs["question"], stems)


def prompt_v1(item):
    return prompt(item.inputs["question"], words)


def prompt_v2(item):
    return prompt(item.inputs["question"], stems)
