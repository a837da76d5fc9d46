"""LangSmith's aevaluate, uploading nothing, with the SDK's default client."""

import asyncio
import uuid

from langsmith import aevaluate
from langsmith.schemas import Example
from openai import AsyncOpenAI
from work import IN_FLIGHT, ROWS, ask, judge

client, dataset = AsyncOpenAI(), uuid.uuid4()


async def target(inputs):
    return {"answer": await ask(client, inputs["query"])}


async def exact_match(outputs, reference_outputs):
    return outputs["answer"] == reference_outputs["answer"]


async def completeness(inputs, outputs, reference_outputs):
    return await judge(client, inputs["query"], outputs["answer"], reference_outputs["answer"])


async def main():
    data = [
        Example(
            id=uuid.uuid4(), dataset_id=dataset, inputs={"query": row["query"]}, outputs={"answer": row["reference"]}
        )
        for row in ROWS
    ]
    results = await aevaluate(
        target, data=data, evaluators=[exact_match, completeness], max_concurrency=IN_FLIGHT, upload_results=False
    )
    scores = [result.score async for row in results for result in row["evaluation_results"]["results"]]
    assert len(scores) == 2 * len(ROWS)
    assert None not in scores


asyncio.run(main())
