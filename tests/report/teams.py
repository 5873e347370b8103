"""A scripted model, and a bare loop in which agents hand off to each other."""

import json

import httpx


def in_turn(*replies):
    """Return a model that gives these replies in order. A pair is a call, and a list has parts."""
    left = iter(replies)

    def part(chat, reply):
        return reply if isinstance(reply, str) else chat.call(reply[0], **reply[1])

    def model(chat):
        reply = next(left)
        return [part(chat, each) for each in reply] if type(reply) is list else part(chat, reply)

    return model


def team(prompt=lambda name, turn: f"You are {name}."):
    """Return an agent that starts as triage. All of its team have the same tools."""

    def agent(env):
        name, history = "triage", [{"role": "user", "content": env.task}]
        names = [*(tool.__name__ for tool in env.tools), "transfer_to_agent"]
        tools = [{"type": "function", "function": {"name": each}} for each in names]
        with httpx.Client(base_url=env.model_url) as client:
            while True:
                system = {"role": "system", "content": prompt(name, len(history))}
                body = {"model": "gpt-4o", "messages": [system, *history], "tools": tools}
                reply = client.post("/chat/completions", json=body).json()["choices"][0]["message"]
                if not reply.get("tool_calls"):
                    return reply["content"]
                history.append(reply)
                for call in reply["tool_calls"]:
                    tool, args = call["function"]["name"], json.loads(call["function"]["arguments"])
                    if tool == "transfer_to_agent":
                        result = name = args["agent_name"]
                    else:
                        result = json.dumps(env.tools[tool](**args))
                    history.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    return agent
