// The adapter contract: the task file and the environment.

import type { JSONSchema7, ToolLoopAgentSettings, ToolSet } from "ai";

export type AgentSettings = ToolLoopAgentSettings<never, ToolSet>;

export interface Task {
  system: string;
  prompt: string;
  tools: { name: string; description: string; input_schema: JSONSchema7 }[];
  final_tool: string | null;
  model: string;
  protocol: "anthropic-messages" | "openai-chat" | "openai-responses" | "gemini";
  settings: {
    temperature?: number;
    top_p?: number;
    max_tokens?: number;
    effort?: string;
    thinking_budget?: number;
  };
  limits: { steps: number | null };
  options: Partial<AgentSettings>;
}

export function env(name: string): string {
  const value = process.env[name];
  if (value === undefined) throw new Error(`${name} is not set`);
  return value;
}
