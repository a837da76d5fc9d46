"""Takes out of an answer what is not meant to be scored: reasoning, and an assessment of itself."""

import re

from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.conversation import Message, assistant_text
from evalfleet_worker.llm.providers import join_paragraphs, split_reasoning
from evalfleet_worker.storable import map_strings

ASK_FOR_ASSESSMENT = (
    "When your answer is complete, say briefly how accurate and complete you think it is, "
    "between <self_assessment> and </self_assessment>."
)

_TAGGED = re.compile(r"<self[-_ ]assessment>(.*?)(?:</self[-_ ]assessment>|\Z)", re.IGNORECASE | re.DOTALL)
_HEADED = re.compile(
    r"(?:^|(?<=[.!?] ))[#*_ ]{0,8}self[- ](?:assessment|evaluation)[*_ ]{0,3}(?::[*_]{0,2}|\r?$)",
    re.IGNORECASE | re.MULTILINE,
)


def split_assessment(text: str) -> tuple[str, str | None]:
    """Returns the answer, and an assessment that is between tags or runs from a heading to the end."""
    if tagged := _TAGGED.findall(text):
        return _TAGGED.sub("", text).strip(), join_paragraphs(*tagged)
    if headings := list(_HEADED.finditer(text)):
        answer = text[: headings[-1].start()].rstrip().removesuffix("\n---").rstrip()
        return answer, join_paragraphs(text[headings[-1].end() :])
    return text, None


def separate_unscored(answer: Answer, assesses_itself: bool) -> Answer:
    """Moves reasoning and any assessment out of the response, the messages and the outputs, into their fields."""
    texts = [message.text for message in answer.messages if message.role == "assistant"]
    is_joined = bool(texts) and answer.response == assistant_text(answer.messages)
    changes: dict[str, str] = {}

    def cleaned(text: str) -> str:
        return changes.get(text, text)

    for text in dict.fromkeys(texts if is_joined else [*texts, answer.response]):
        rest, reasoning = split_reasoning(text)
        rest, assessment = split_assessment(rest) if assesses_itself else (rest, None)
        if rest != text:
            changes[text] = rest
            answer.reasoning = join_paragraphs(answer.reasoning, reasoning)
            answer.self_assessment = join_paragraphs(answer.self_assessment, assessment)
    if changes:
        answer.messages = [Message(map_strings(message.root, cleaned)) for message in answer.messages]
        if is_joined:
            changes[answer.response] = assistant_text(answer.messages)
        answer.outputs = map_strings(answer.outputs, cleaned)
        answer.response = cleaned(answer.response)
    return answer
