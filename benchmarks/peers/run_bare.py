"""Two SDK calls an item on aiohttp, with no limiter and no store."""

import asyncio

from openai import AsyncOpenAI, DefaultAioHttpClient
from work import IN_FLIGHT, ROWS, ask, judge


async def main():
    rows, scores = iter(ROWS), []

    async def lane(client):
        for row in rows:
            answer = await ask(client, row["query"])
            scores.append((answer == row["reference"], await judge(client, row["query"], answer, row["reference"])))

    async with AsyncOpenAI(http_client=DefaultAioHttpClient()) as client:
        await asyncio.gather(*(lane(client) for _ in range(IN_FLIGHT)))
    assert len(scores) == len(ROWS)


asyncio.run(main())
