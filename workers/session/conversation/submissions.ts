import type { AssistantMessage } from "@earendil-works/pi-ai";
import type { AgentSession, ToolDefinition } from "@earendil-works/pi-coding-agent";
import { endings } from "../../../lib/shared/endings.ts";
import { isDeeperThan } from "../../../lib/shared/input/depth.ts";
import { compileSchema, type Validator } from "../../../lib/shared/input/output-schema.ts";
import type { Evaluation } from "./answers.ts";
import { textOf, turnFailure } from "./answers.ts";
import { needsInput } from "./needs-input.ts";

type ResultSchema = Record<string, unknown>;

const TOOL = "workflow_result";
const MAX_INVALID = 5;
const MAX_REMINDERS = 2;
/** A deeper value could not be sent, stored or printed, since each of those recurses. */
const MAX_DEPTH = 1000;
/** Providers reject these at the root of a tool's parameters. */
const NOT_AT_ROOT = ["$ref", "anyOf", "oneOf", "allOf", "not", "enum", "const"];

/** Structured output: the tool that takes the result, and the count of what went wrong. */
export class Submissions {
  readonly instruction = `Finish by calling the ${TOOL} tool with your result. Text that you write is not a result.`;
  readonly tool: ToolDefinition;
  readonly #validate: Validator;
  #accepted: { value: unknown; turn: number } | undefined;
  #problems: string[] = [];
  #reminders = 0;
  #turn = 0;

  constructor(schema: ResultSchema) {
    this.#validate = compileSchema(schema);
    const isWrapped = schema.type !== "object" || NOT_AT_ROOT.some((keyword) => keyword in schema);
    this.tool = {
      name: TOOL,
      label: "Result",
      description: `Submit the result of your task${isWrapped ? ' as "value"' : ""}. This ends your work.`,
      exposure: "model-only",
      parameters: isWrapped ? wrap(schema) : schema,
      // Here the arguments are still as the model wrote them. Pi's own validation would coerce them and drop nulls.
      prepareArguments: (args) => {
        const holdsValue = isWrapped && typeof args === "object" && args !== null && "value" in args;
        this.#submit(holdsValue ? args.value : args);
        return (isWrapped && !holdsValue ? { value: args } : args) as never;
      },
      execute: async () => ({ content: [{ type: "text", text: "Accepted." }], details: undefined }),
    };
  }

  get isAccepted(): boolean {
    return this.#accepted?.turn === this.#turn;
  }

  get isExhausted(): boolean {
    return this.#problems.length >= MAX_INVALID;
  }

  /** Takes the result from a turn of an earlier attempt, if that has a valid one. */
  recover({ content }: AssistantMessage): void {
    for (const part of content) {
      try {
        if (part.type === "toolCall" && part.name === TOOL) this.tool.prepareArguments?.(part.arguments);
      } catch {
        // `#submit` has already counted the invalid submission.
      }
    }
  }

  /** Starts a turn. After a valid result only steering causes another turn, which may submit a replacement. */
  startTurn(): void {
    this.#turn++;
  }

  /** Discards the accepted result and resets the counts, after the verify command has failed. */
  startOver(): void {
    this.#accepted = undefined;
    this.#problems = [];
    this.#reminders = 0;
  }

  /** Returns the outcome of a round that ended with this message, or a reminder to send to the model. */
  evaluate(last: AssistantMessage | undefined, session: AgentSession): Evaluation {
    // A question outranks a result, which is then a placeholder or comes from before the last steering message.
    const question = last && last.stopReason !== "error" ? needsInput(textOf(last)) : undefined;
    if (question) return question;
    if (this.#accepted) {
      const { value } = this.#accepted;
      const questionInValue = typeof value === "string" ? needsInput(value) : undefined;
      return questionInValue ?? endings.answered(value);
    }
    if (!this.isExhausted) {
      const failure = turnFailure(last, session);
      if (failure) return failure;
      if (this.#reminders++ < MAX_REMINDERS) return { reminder: `You gave no valid result. ${this.instruction}` };
    }
    const problem = this.#problems.at(-1);
    return problem ? endings.resultInvalid(problem) : endings.resultMissing(TOOL, MAX_REMINDERS);
  }

  #submit(value: unknown): void {
    const problem = isDeeperThan(MAX_DEPTH, value)
      ? `it is nested more than ${MAX_DEPTH} levels deep`
      : this.#validate(value);
    if (problem) {
      this.#problems.push(problem);
      throw new Error(`Invalid result: ${problem}. Correct it and call ${TOOL} again.`);
    }
    if (!this.isAccepted) this.#accepted = { value, turn: this.#turn };
  }
}

/** A tool's parameters must be an object, so any other schema goes under `value`, and its references follow it. */
function wrap({ $defs, definitions, $schema, $id, ...value }: ResultSchema): ResultSchema {
  const wrapped = {
    type: "object",
    properties: { value },
    required: ["value"],
    additionalProperties: false,
    $defs,
    definitions,
  };
  return JSON.parse(JSON.stringify(wrapped), (key, part) =>
    key === "$ref" && typeof part === "string"
      ? part.replace(/^#(?=$|\/)(?!\/(\$defs|definitions)\/)/, "#/properties/value")
      : part,
  );
}
