"""The openai-agents package runs its own tool loop against the server."""

import asyncio

import agents
import openai
import pydantic
import pytest

from serving import Server
from tool_model import CITIES, tool_model_flags


class Verdict(pydantic.BaseModel):
    warm: bool


async def converse(url, model_class, streamed):
    asked = []

    @agents.function_tool
    def weather(city: str) -> str:
        """Looks outside."""
        asked.append(city)
        return "20"

    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as client:
        agent = agents.Agent(
            "forecaster", instructions="Be brief.", tools=[weather], model=model_class("any", client)
        )
        history = []
        for _ in range(2):
            history.append({"role": "user", "content": "Warm?"})
            if streamed:
                result = agents.Runner.run_streamed(agent, history)
                assert [event async for event in result.stream_events()]
            else:
                result = await agents.Runner.run(agent, history)
            assert Verdict.model_validate_json(result.final_output).warm
            history = result.to_input_list()
    return asked


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("model_class", [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
def test_an_agent_completes_its_loop(treadle, tmp_path, model_class, streamed):
    agents.set_tracing_disabled(True)
    with Server(treadle, *tool_model_flags(tmp_path), "--threads", 1) as server:
        assert sorted(asyncio.run(converse(server.url, model_class, streamed))) == sorted(CITIES * 2)
