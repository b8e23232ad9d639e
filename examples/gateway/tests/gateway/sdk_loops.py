"""Each SDK with its default settings, at each gateway whose URL is given. python.rs runs it."""

import asyncio
import json
import os
import sys
from typing import Any

import agents
import anthropic
import openai
import pydantic_ai

QUESTION = "When is low tide?"
ANSWER = "At 06:40."
SCHEMA: dict[str, object] = {
    "type": "object",
    "properties": {"port": {"type": "string"}},
}


def tide(port: str) -> str:
    """The time of low tide at a port."""
    assert port == "Brest"
    return "06:40"


def by_responses() -> str:
    client = openai.OpenAI()
    items: list[Any] = [{"role": "user", "content": QUESTION}]
    while True:
        with client.responses.stream(
            model="gpt-5.2",
            input=items,
            tools=[
                {
                    "type": "function",
                    "name": "tide",
                    "parameters": SCHEMA,
                    "strict": False,
                }
            ],
        ) as events:
            reply = events.get_final_response()
        calls = [item for item in reply.output if item.type == "function_call"]
        if not calls:
            return reply.output_text
        # The package adds this field to a call, and no API takes it back.
        items += [
            item.model_dump(exclude={"parsed_arguments"}, exclude_none=True)
            for item in reply.output
        ]
        for call in calls:
            result = tide(**json.loads(call.arguments))
            items.append(
                {
                    "type": "function_call_output",
                    "call_id": call.call_id,
                    "output": result,
                }
            )


def by_messages() -> str:
    client = anthropic.Anthropic()
    messages: list[Any] = [{"role": "user", "content": QUESTION}]
    while True:
        with client.messages.stream(
            model="claude-sonnet-4-5",
            max_tokens=4000,
            messages=messages,
            tools=[{"name": "tide", "input_schema": SCHEMA}],
        ) as events:
            reply = events.get_final_message()
        if reply.stop_reason != "tool_use":
            return "".join(
                block.text for block in reply.content if block.type == "text"
            )
        results = [
            {
                "type": "tool_result",
                "tool_use_id": block.id,
                "content": tide(str(block.input["port"])),
            }
            for block in reply.content
            if block.type == "tool_use"
        ]
        messages += [
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": results},
        ]


async def by_agents() -> str:
    agents.set_default_openai_client(openai.AsyncOpenAI(), use_for_tracing=False)
    agent = agents.Agent(name="tides", tools=[agents.function_tool(tide)])
    run = agents.Runner.run_streamed(agent, QUESTION)
    async for _ in run.stream_events():
        pass
    return str(run.final_output)


async def by_pydantic(model: str) -> str:
    agent = pydantic_ai.Agent(model, tools=[tide])
    async with agent.run_stream(QUESTION) as run:
        return await run.get_output()


def failures() -> None:
    """A broken stream and a wrong token are each SDK's own errors."""
    claude, gpt = anthropic.Anthropic(), openai.OpenAI()
    messages: list[Any] = [{"role": "user", "content": "Never finish"}]
    for key, kinds in [
        (None, (anthropic.APIStatusError, openai.APIError)),
        ("wrong", (anthropic.AuthenticationError, openai.AuthenticationError)),
    ]:
        try:
            list(
                claude.with_options(api_key=key).messages.create(
                    model="m", max_tokens=9, messages=messages, stream=True
                )
            )
        except anthropic.APIError as error:
            assert type(error) is kinds[0] and "'type': 'error'" in str(error.body), (
                error
            )
        else:
            raise AssertionError("Messages ended whole")
        try:
            list(
                gpt.with_options(api_key=key).responses.create(
                    model="m", input=messages, stream=True
                )
            )
        except openai.APIError as error:
            assert type(error) is kinds[1], error
        else:
            raise AssertionError("Responses ended whole")


async def main() -> None:
    agents.set_tracing_disabled(True)
    for url in sys.argv[1:]:
        os.environ.update(OPENAI_BASE_URL=f"{url}/v1", ANTHROPIC_BASE_URL=url)
        answers = [
            by_responses(),
            by_messages(),
            await by_agents(),
            await by_pydantic("openai:gpt-5.2"),
            await by_pydantic("anthropic:claude-sonnet-4-5"),
        ]
        assert answers == [ANSWER] * len(answers), answers
        failures()


if __name__ == "__main__":
    asyncio.run(main())
