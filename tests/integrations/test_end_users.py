"""Each adapter tells the planner of the end user that the framework's own settings name."""

import asyncio

import pytest

from support.provider import Reply, ScriptedProvider


def langchain(planner, url):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    from eviction_planner.integrations.langchain import EvictionMiddleware

    model = ChatOpenAI(model="gpt-4o", base_url=url, api_key="key", model_kwargs={"user": "user-7"})
    create_agent(model, [], middleware=[EvictionMiddleware(planner)]).invoke({"messages": "Hello."})


def pydantic_ai(planner, url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from eviction_planner.integrations.pydantic_ai import Eviction

    model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(base_url=url, api_key="key"))
    asyncio.run(Agent(model, capabilities=[Eviction(planner)]).run("Hello.", model_settings={"openai_user": "user-7"}))


def openai_agents(planner, url):
    from agents import Agent, ModelSettings, OpenAIResponsesModel, RunConfig, Runner
    from openai import AsyncOpenAI

    from eviction_planner.integrations.openai_agents import with_eviction

    model = OpenAIResponsesModel("gpt-4o", AsyncOpenAI(base_url=url, api_key="key"))
    agent = Agent("auditor", model=model, model_settings=ModelSettings(extra_args={"safety_identifier": "user-7"}))
    asyncio.run(Runner.run(with_eviction(agent, planner), "Hello.", run_config=RunConfig(tracing_disabled=True)))


def litellm(planner, url):
    from eviction_planner.integrations.litellm import completion

    messages = [{"role": "user", "content": "Hello."}]
    completion(planner, task_id="run", model="gpt-4o", messages=messages, api_base=url, api_key="key", user="user-7")


@pytest.mark.parametrize("call", [langchain, pydantic_ai, openai_agents, litellm])
def test_the_users_task_is_purged(planner, call):
    with ScriptedProvider(lambda received: Reply("Done.")) as provider:
        call(planner, f"{provider.url}/v1")
    assert len(planner.purge_user("user-7")) == 1
