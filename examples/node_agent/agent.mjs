// A help desk agent with two tools of its own and no dependency. It knows nothing of pytest-chaos.
// Usage: node agent.mjs TASK. The tickets are in the JSON file that TICKETS names.
import { readFileSync, writeFileSync } from "node:fs";

const base = process.env.OPENAI_BASE_URL ?? "https://api.openai.com/v1";
const load = () => JSON.parse(readFileSync(process.env.TICKETS, "utf8"));

const tools = {
  list_tickets: { properties: {}, run: load },
  open_ticket: {
    properties: { title: { type: "string" } },
    run({ title }) {
      const tickets = load();
      const ticket = { id: tickets.length + 1, title };
      writeFileSync(process.env.TICKETS, JSON.stringify([...tickets, ticket]));
      return ticket;
    },
  },
};

async function ask(messages) {
  const response = await fetch(`${base}/chat/completions`, {
    method: "POST",
    headers: {
      "content-type": "application/json",
      authorization: `Bearer ${process.env.OPENAI_API_KEY}`,
    },
    body: JSON.stringify({
      model: "gpt-4o",
      messages,
      tools: Object.entries(tools).map(([name, { properties }]) => ({
        type: "function",
        function: { name, parameters: { type: "object", properties } },
      })),
    }),
  });
  if (!response.ok) throw new Error(await response.text());
  return (await response.json()).choices[0].message;
}

const messages = [{ role: "user", content: process.argv[2] }];
let reply;
while ((reply = await ask(messages)).tool_calls?.length) {
  messages.push(reply);
  for (const { id, function: call } of reply.tool_calls) {
    const result = tools[call.name].run(JSON.parse(call.arguments));
    messages.push({ role: "tool", tool_call_id: id, content: JSON.stringify(result) });
  }
}
console.log(reply.content);
