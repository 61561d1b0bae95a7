// Runs a task with the Vercel AI SDK's ToolLoopAgent.

import { readFileSync } from "node:fs";
import { ToolLoopAgent, jsonSchema, tool } from "ai";
import type { LanguageModelUsage, ToolSet } from "ai";
import { modelSettings } from "./adapter_models.ts";
import { env } from "./adapter_task.ts";
import type { AgentSettings, Task } from "./adapter_task.ts";

// The SDK ignores what it does not know, so these are the settings that JSON can express.
const OPTIONS = new Set<string>([
  "activeTools",
  "allowSystemInMessages",
  "frequencyPenalty",
  "headers",
  "id",
  "instructions",
  "maxOutputTokens",
  "maxRetries",
  "presencePenalty",
  "providerOptions",
  "seed",
  "stopSequences",
  "temperature",
  "timeout",
  "toolChoice",
  "topK",
  "topP",
] satisfies (keyof AgentSettings)[]);

async function post(url: string, body: unknown): Promise<string> {
  const headers = { "content-type": "application/json" };
  const response = await fetch(url, { method: "POST", headers, body: JSON.stringify(body) });
  const text = await response.text();
  // The SDK gives the error to the model as a failed result, from version 7 prefixed by its name.
  if (!response.ok) throw Object.assign(new Error(text), { name: "" });
  return text;
}

async function report(steps: LanguageModelUsage[]): Promise<void> {
  const sum = (count: (usage: LanguageModelUsage) => number | undefined): number =>
    steps.reduce((total, usage) => total + (count(usage) ?? 0), 0);
  const totals = {
    input: sum((usage) => usage.inputTokens),
    cache_read: sum((usage) => usage.inputTokenDetails.cacheReadTokens),
    cache_write: sum((usage) => usage.inputTokenDetails.cacheWriteTokens),
    output: sum((usage) => usage.outputTokens),
  };
  await post(env("CETERIS_REPORT_URL"), {
    usage: steps,
    convention: "input_includes_cache",
    totals,
  });
}

const task = JSON.parse(readFileSync(env("CETERIS_TASK"), "utf8")) as Task;
const unknown = Object.keys(task.options).filter((name) => !OPTIONS.has(name));
if (unknown.length > 0) throw new Error(`ToolLoopAgent has no option ${unknown.join(", ")}`);

const tools: ToolSet = {};
for (const { name, description, input_schema } of task.tools) {
  const execute = (input: unknown): Promise<string> =>
    post(`${env("CETERIS_TOOLS_URL")}/${name}`, input);
  // Left unset, Responses makes a schema strict, and so its optional fields required.
  const strict = task.protocol === "openai-responses" ? false : undefined;
  tools[name] = tool({ description, inputSchema: jsonSchema(input_schema), strict, execute });
}

const agent = new ToolLoopAgent({
  instructions: task.system || undefined,
  tools,
  temperature: task.settings.temperature,
  topP: task.settings.top_p,
  maxOutputTokens: task.settings.max_tokens,
  // hasToolCall would also stop on a rejected call, which is not among the results.
  stopWhen: ({ steps }) =>
    steps.length === task.limits.steps ||
    steps.some((step) => step.toolResults.some((result) => result.toolName === task.final_tool)),
  ...(await modelSettings(task)),
  ...task.options,
});

// totalUsage is the sum of these, but is out of reach when the run throws.
const usages: LanguageModelUsage[] = [];
try {
  await agent.generate({
    prompt: task.prompt,
    onStepFinish: (step) => void usages.push(step.usage),
  });
} finally {
  await report(usages);
}
