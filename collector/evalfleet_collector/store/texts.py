"""An item's query and response as plain text, wherever people read them."""

import json
import re

from evalfleet_collector.store.rows import ItemRow
from evalfleet_shared.json_values import as_text, encodable
from evalfleet_shared.records.conversation import Message, answer_in, as_messages, reread, tool_calls_in

_STARTS_AS_JSON = re.compile(r'\s*+[\[{"]')
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?')  # the last may be cut off


def query_of(row: ItemRow) -> str:
    """Returns what the user asked, or else the row's inputs as JSON."""
    said = user_message(row)
    return unescaped((said.text if said else "") or as_text(row.example.inputs or None))


def response_of(row: ItemRow) -> str:
    return unescaped(exact_response_of(row))


def exact_response_of(row: ItemRow) -> str:
    """Returns the text that was scored, or else the refusal, the tool calls or the outputs."""
    if (answer := row.answer) is None or answer.empty:
        return ""
    calls = (f"{call.name}({unescaped(call.arguments_text)})" for call in tool_calls_in(answer.messages))
    return answer.response or answer.refusal or "\n".join(calls) or as_text(answer.outputs or None)


def user_message(row: ItemRow) -> Message | None:
    """Returns the user's last message before the answer, or the first of a simulated conversation."""
    example, answer = row.example, row.answer
    history, query = answer.history if answer else [], as_messages((answer and answer.query) or example.query)
    if answer and answer.simulation:
        sources = [history[::-1], query[::-1]]
    elif example.recorded is not None:
        # Beside a recorded conversation, the example's query may be only a column that was left over.
        unread = answer is None or answer.error
        sources = [(answer_in(example.recorded) or []) if unread else history, query]
    else:
        # A prompt that was made of several columns starts alike in every row, so the columns say more.
        sources = [query, [] if example.inputs else history]
    messages = (message for source in sources for message in reversed(reread(source)))
    return next((message for message in messages if message.role == "user"), None)


def readable(value: object, indent: int | None = None) -> str:
    """Returns a text as it is and any other value as JSON, with every character as itself."""
    return unescaped(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent))


def unescaped(text: str) -> str:
    """Writes the characters that JSON spells by their codes as themselves. Any other text stays as it is."""
    if "\\u" not in text or not _STARTS_AS_JSON.match(text):
        return text
    return _JSON_STRING.sub(_unescaped_string, text)


def _unescaped_string(literal: re.Match[str]) -> str:
    if "\\u" not in literal[0]:
        return literal[0]
    try:
        value = json.loads(literal[0])
    except ValueError:
        return literal[0]
    return encodable(json.dumps(unescaped(value), ensure_ascii=False))  # a string may itself hold JSON
