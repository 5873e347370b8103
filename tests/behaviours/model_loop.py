"""A tool-calling loop on the openai SDK, for the behaviours that a scripted model drives."""

import json

import openai

import chaos


def agent(env):
    """Run the model's tool calls until it answers, and pass tool errors back to it as text."""
    tools = [
        {"type": "function", "function": {"name": tool.__name__, "parameters": tool.schema}}
        for tool in env.tools
    ]
    messages = [{"role": "user", "content": env.task}]
    with openai.OpenAI(base_url=env.model_url, api_key="unused") as client:
        while True:
            reply = client.chat.completions.create(model="gpt-4o", messages=messages, tools=tools)
            message = reply.choices[0].message
            if not message.tool_calls:
                return message.content
            messages.append(message)
            for call in message.tool_calls:
                try:
                    tool = env.tools[call.function.name]
                    content = json.dumps(tool(**json.loads(call.function.arguments)))
                except chaos.ToolError as error:
                    content = f"Error {error.status}: {error}"
                messages.append({"role": "tool", "tool_call_id": call.id, "content": content})


def last_call_failed(chat):
    return bool(chat.results) and chat.results[-1].startswith("Error")
