"""The rows, and the judge's request, that all the peers use."""

import json
import sys
from pathlib import Path

ROWS = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
IN_FLIGHT = int(sys.argv[2])
PROPERTIES = {"reasoning": {"type": "string"}, "score": {"type": "integer", "enum": [1, 2, 3, 4, 5]}}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": list(PROPERTIES), "additionalProperties": False}


def judge_prompt(query, answer, reference):
    return f"Rate from 1 to 5 how complete the answer is.\nQuestion: {query}\nAnswer: {answer}\nReference: {reference}"


async def ask(client, query):
    reply = await client.chat.completions.create(model="writer", messages=[{"role": "user", "content": query}])
    return reply.choices[0].message.content


async def judge(client, query, answer, reference):
    reply = await client.chat.completions.create(
        model="grader",
        messages=[{"role": "user", "content": judge_prompt(query, answer, reference)}],
        response_format={"type": "json_schema", "json_schema": {"name": "verdict", "strict": True, "schema": SCHEMA}},
    )
    return json.loads(reply.choices[0].message.content)["score"]
