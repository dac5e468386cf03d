// The command that deals with a group of failures. It must run as it is pasted, from any directory, and pay only for
// that group.
import type { BatchCommand, BatchRecord } from "../../domain/batch.ts";
import { wasCutShort } from "../../domain/states.ts";
import { shortId } from "../../domain/views.ts";
import { pastable, quoteWord } from "../../shared/text/shell.ts";
import type { Report, TaskFacts } from "./types.ts";

/** A larger group is not named key by key, if the batch has no task that it has yet to start. */
const MOST_KEYS = 100;
const LEAST_TIMEOUT_MS = 60_000;
export const PI_COMMAND = "/subagents";

export interface CommandContext {
  /** The batch's own command, if it can be repeated. */
  invocation?: BatchCommand;
  cap?: BatchRecord["cap"];
  /** Whether the command is shown in the Pi that ran the batch. */
  isInPi?: boolean;
  /** Whether every task of the batch has a result here. */
  isWhole: boolean;
  totals: Report["totals"];
}

/** Undefined if neither the batch's command nor the runs are known. */
export function nextFor(group: TaskFacts[], context: CommandContext): string | undefined {
  const first = group[0] as TaskFacts;
  const code = first.error?.code;
  const ids = group.flatMap(({ id, isStored, changes }) =>
    id && isStored && changes !== "discarded" ? shortId(id) : [],
  );
  const again = (...flags: string[]): string | undefined => batchAgain(group, flags, context) ?? continueEach(ids);

  if (code === "BUDGET_EXHAUSTED" && first.cause === "costCap") return again(...higherCap("cost", context));
  if (code === "BUDGET_EXHAUSTED" && first.cause === "tokenCap") return again(...higherCap("tokens", context));
  if (ids.length < group.length) return again();
  if (code === "NEEDS_INPUT") return `printf 'Your answer: ' && read -r answer && ${continueEach(ids, '"$answer"')}`;
  if (code === "VERIFY_FAILED" && first.cause !== "machine") return continueEach(ids, "'Make the verify command pass'");
  if (code === "RESULT_INVALID" || code === "BUDGET_EXHAUSTED") return `subagents transcript ${ids[0]}`;
  if (code !== "AGENT_TIMEOUT") return again();
  // A task's own limit wins over the flag, but a continuation has that much time again.
  if (group.some(({ hasOwnTimeout }) => hasOwnTimeout)) return continueEach(ids);
  const longest = group.reduce((most, { error }) => Math.max(most, Number(/\d+/.exec(error?.message ?? "") ?? 0)), 0);
  return again("--timeout-ms", String(Math.max(LEAST_TIMEOUT_MS, 4 * longest)));
}

function continueEach(ids: string[], quotedMessage = ""): string | undefined {
  const command = (id: string): string => `subagents continue ${id} ${quotedMessage}`.trimEnd();
  if (ids.length > 1) return `for id in ${ids.join(" ")}; do ${command("$id")}; done`;
  return ids[0] && command(ids[0]);
}

/** `flags` is one flag and its value, or nothing. */
function batchAgain(group: TaskFacts[], flags: string[], context: CommandContext): string | undefined {
  const { words = [], cwd, inputCopy, out } = context.invocation ?? {};
  if (!cwd) return undefined;
  const [program, ...own] = withoutFlag(words, flags[0]);
  const isRepeated = (word: string): boolean => word === "--retry-failed" && own.includes(word);
  const added = [...flags, ...selectionOf(group, context).filter((word) => !isRepeated(word))];
  if (context.isInPi) return [PI_COMMAND, ...own, ...added].map(quoteWord).join(" ");
  // Pi gives a batch an output file by default, and the shell does not.
  const args = program === PI_COMMAND && out ? [...withoutFlag(own, "--out"), "--out", out] : own;
  const input = inputCopy ? ` < ${pastable([inputCopy])}` : "";
  return `${pastable(["cd", cwd])} && ${pastable(["subagents", ...args, ...added])}${input}`;
}

function selectionOf(group: TaskFacts[], { isWhole }: CommandContext): string[] {
  if (isWhole && group.length > MOST_KEYS)
    return group.every((task) => !task.id || wasCutShort(task)) ? [] : ["--retry-failed"];
  const keys = group.map(({ key }) => String(key));
  return keys.some((key) => key.startsWith("-")) ? keys.map((key) => `--only=${key}`) : ["--only", ...keys];
}

function withoutFlag(words: string[], flag: string | undefined): string[] {
  if (!flag) return words;
  return words.filter((word, at) => word !== flag && words[at - 1] !== flag && !word.startsWith(`${flag}=`));
}

/** At least twice the cap, and half as much again as the completed tasks suggest for them all. */
function higherCap(kind: "cost" | "tokens", { cap, totals }: CommandContext): string[] {
  const spent = totals[kind];
  const old = (kind === "cost" ? cap?.maxCostUsd : cap?.maxTokens) ?? spent;
  const needed = totals.completed > 0 ? (1.5 * spent * totals.tasks) / totals.completed : 10 * old;
  const higher = Number(Math.max(2 * old, needed).toPrecision(2));
  return kind === "cost" ? ["--max-cost", String(higher)] : ["--max-tokens", String(Math.ceil(higher))];
}
