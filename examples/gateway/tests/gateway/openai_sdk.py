"""The official client, set up by OPENAI_BASE_URL and OPENAI_API_KEY alone. python.rs runs it."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import openai
from openai.types.chat import (
    ChatCompletionFunctionToolParam,
    ChatCompletionMessage,
    ChatCompletionMessageParam,
)

MODEL = "gpt-4.1"
TIDE: ChatCompletionFunctionToolParam = {
    "type": "function",
    "function": {
        "name": "tide",
        "parameters": {"type": "object", "properties": {"port": {"type": "string"}}},
    },
}

client = openai.OpenAI()


def user(text: str) -> list[ChatCompletionMessageParam]:
    return [{"role": "user", "content": text}]


@contextmanager
def raises(kind: type[openai.APIError], saying: str) -> Iterator[None]:
    try:
        yield
    except kind as error:
        assert isinstance(error.body, dict) and saying in str(error.body), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def chat(source: str) -> None:
    raw = client.chat.completions.with_raw_response.create(
        model=MODEL, messages=user("Low tide")
    )
    assert raw.headers["x-ai-source"] == source
    reply = raw.parse()
    assert reply.choices[0].message.content == "Low tide"
    assert reply.usage and reply.usage.total_tokens > 0


def stream(source: str) -> None:
    events = client.chat.completions.create(
        model=MODEL,
        messages=user("One two three"),
        stream=True,
        stream_options={"include_usage": True},
    )
    assert events.response.headers["x-ai-source"] == source
    *chunks, last = events
    assert (
        "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        == "One two three"
    )
    assert chunks[-1].choices[0].finish_reason == "stop"
    assert last.usage and last.usage.total_tokens > 0


def tools() -> None:
    asked = user("Use the tool")
    whole = client.chat.completions.create(model=MODEL, messages=asked, tools=[TIDE])
    with client.chat.completions.stream(
        model=MODEL, messages=asked, tools=[TIDE]
    ) as events:
        assembled = events.get_final_completion()

    for choice in (whole.choices[0], assembled.choices[0]):
        assert choice.finish_reason == "tool_calls"
        [call] = choice.message.tool_calls or []
        assert call.type == "function" and call.function.name == "tide"
        assert json.loads(call.function.arguments) == {"port": "Brest"}

        # Programs send the reply's own message back, though the package's types do not allow it.
        turns = [
            *asked,
            choice.message,
            {"role": "tool", "tool_call_id": call.id, "content": "06:40"},
        ]
        raw = client.chat.completions.with_raw_response.create(
            model=MODEL,
            messages=turns,  # type: ignore[arg-type]
            tools=[TIDE],
        )
        assert raw.headers["x-ai-source"] != "embedder"
        assert raw.parse().choices[0].message.content == "At 06:40."


def tool_loop(providers: list[str]) -> None:
    """One turn at each provider, every other one streamed, with each reply sent back as it came."""
    turns = user("Use the tool")
    for turn, provider in enumerate(providers):
        if turn % 2:
            with client.chat.completions.stream(
                model=provider, messages=turns, tools=[TIDE], reasoning_effort="low"
            ) as events:
                message: ChatCompletionMessage = (
                    events.get_final_completion().choices[0].message
                )
        else:
            raw = client.chat.completions.with_raw_response.create(
                model=provider, messages=turns, tools=[TIDE], reasoning_effort="low"
            )
            assert raw.headers["x-ai-source"] == provider
            message = raw.parse().choices[0].message
        [call] = message.tool_calls or []
        turns.append(message)  # type: ignore[arg-type]
        turns.append({"role": "tool", "tool_call_id": call.id, "content": "06:40"})


def embeddings() -> list[list[float]]:
    reply = client.embeddings.create(
        model="text-embedding-3-small", input=["low", "high"]
    )
    low, high = (item.embedding for item in reply.data)
    assert len(low) == len(high) == 8 and low != high
    return [low, high]


def everything(source: str) -> list[list[float]]:
    chat(source)
    stream(source)
    tools()
    return embeddings()


def main() -> None:
    before = everything("primary")

    events = client.chat.completions.create(
        model=MODEL, messages=user("Never finish"), stream=True
    )
    next(chunk for chunk in events if chunk.choices[0].delta.content)
    print("mid-stream", flush=True)
    assert input() == "killed"
    with raises(openai.APIError, "server_error"):
        list(events)

    assert everything("backup") == before
    with raises(openai.AuthenticationError, "bearer token"):
        client.with_options(api_key="wrong").embeddings.create(model=MODEL, input="low")


if __name__ == "__main__":
    if sys.argv[1:]:
        tool_loop(sys.argv[1:])
    else:
        main()
