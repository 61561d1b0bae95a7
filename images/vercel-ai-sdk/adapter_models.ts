// The SDK's provider for each protocol.

import { env } from "./adapter_task.ts";
import type { AgentSettings, Task } from "./adapter_task.ts";

interface GeminiRequest {
  tools?: { functionDeclarations: { name: string; [field: string]: unknown }[] }[];
}

// The Google provider has no setting that keeps `pattern`, bounds and `additionalProperties`.
function fetchWithWholeSchemas(tools: Task["tools"]): typeof fetch {
  const schemas = new Map(tools.map(({ name, input_schema }) => [name, input_schema]));
  return (url, request) => {
    const body = JSON.parse(request?.body as string) as GeminiRequest;
    for (const declaration of body.tools?.[0]?.functionDeclarations ?? []) {
      delete declaration.parameters;
      declaration.parametersJsonSchema = schemas.get(declaration.name);
    }
    return fetch(url, { ...request, body: JSON.stringify(body) });
  };
}

export async function modelSettings(task: Task): Promise<AgentSettings> {
  const { model, protocol, settings, tools } = task;
  const gateway = env("CETERIS_MODEL_URL");
  const { effort, thinking_budget: budget, max_tokens: maxTokens } = settings;
  switch (protocol) {
    case "anthropic-messages": {
      const { createAnthropic } = await import("@ai-sdk/anthropic");
      const thinking = budget ? { type: "enabled", budgetTokens: budget } : { type: "disabled" };
      return {
        model: createAnthropic({ baseURL: `${gateway}/v1` })(model),
        // The provider adds the thinking budget to this to make max_tokens.
        maxOutputTokens: maxTokens === undefined ? undefined : maxTokens - (budget ?? 0),
        providerOptions: {
          anthropic: { effort, thinking: budget === undefined ? undefined : thinking },
        },
      };
    }
    case "openai-chat":
    case "openai-responses": {
      const { createOpenAI } = await import("@ai-sdk/openai");
      const openai = createOpenAI({ baseURL: `${gateway}/v1` });
      const responses = protocol === "openai-responses";
      // On Responses, the provider drops the effort unless it knows that the model reasons.
      const forceReasoning = responses && effort !== undefined ? true : undefined;
      return {
        model: responses ? openai.responses(model) : openai.chat(model),
        providerOptions: { openai: { reasoningEffort: effort, forceReasoning } },
      };
    }
    case "gemini": {
      const { createGoogleGenerativeAI } = await import("@ai-sdk/google");
      const google = createGoogleGenerativeAI({
        baseURL: `${gateway}/v1beta`,
        apiKey: env("GEMINI_API_KEY"),
        fetch: fetchWithWholeSchemas(tools),
      });
      const thinkingConfig = { thinkingLevel: effort, thinkingBudget: budget };
      return {
        // The provider takes an id with a slash for a whole resource path.
        model: google(model.includes("/") ? `models/${model}` : model),
        providerOptions:
          (effort ?? budget) === undefined ? undefined : { google: { thinkingConfig } },
      };
    }
  }
}
