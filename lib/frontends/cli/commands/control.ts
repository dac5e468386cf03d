// The commands that steer, stop and await runs, whichever process has them.

import { answerCommand } from "../../../domain/notices.ts";
import { parseArguments, SteerRequest, WaitRequest } from "../../../domain/request.ts";
import type { RunDetail } from "../../../domain/views.ts";
import { shortId } from "../../../domain/views.ts";
import type { Caller } from "../../../runs/remote/remote-runs.ts";
import { waitFor } from "../../../runs/service/waiting.ts";
import { valueText } from "../../ui/format.ts";

import { EXIT, type Shell } from "../shell.ts";

interface ControlFlags {
  json?: boolean;
}

export async function steer(shell: Shell, prefix: string, text: string, flags: ControlFlags): Promise<void> {
  const access = await shell.access();
  const { id, message } = parseArguments(SteerRequest, { id: await access.completeId(prefix), message: text });
  const run = await access.inspect(id);
  await shell.exitAsFailureOnError(async () => access.steer(id, message, { caller: await callerOf(shell) }));
  await shell.recordUserAction(run, "steered");
  await shell.print({ id, accepted: true }, () => "It will read that before its next turn.", flags);
}

export async function stop(shell: Shell, prefixes: string[], flags: ControlFlags): Promise<void> {
  const access = await shell.access();
  const named = await Promise.all(prefixes.map(async (prefix) => access.inspect(await shell.completeId(prefix))));
  const caller = await callerOf(shell);
  const outcomes = await Promise.allSettled(named.map(({ id }) => access.stop(id, { caller })));
  const runs = outcomes.flatMap((outcome) => (outcome.status === "fulfilled" ? [outcome.value] : []));
  for (const outcome of outcomes) if (outcome.status === "rejected") shell.say(outcome.reason.message);
  if (runs.length < named.length) shell.exitCode = EXIT.failed;
  await shell.markSeen(runs);
  await shell.print(runs, () => runs.map(outcomeOf).join("\n"), flags);
}

export async function wait(
  shell: Shell,
  ids: string[],
  { json, ...options }: ControlFlags & Omit<WaitRequest, "ids">,
): Promise<void> {
  const runs = await waitFor(await shell.runs(), parseArguments(WaitRequest, { ids, ...options }));
  const wanted = options.any ? 1 : new Set(await Promise.all(ids.map((id) => shell.completeId(id)))).size;
  const isTimedOut = runs.length < wanted;
  if (isTimedOut) shell.say("The time is up. The other runs go on.");
  if (isTimedOut || runs.some(({ state }) => state !== "completed")) shell.exitCode = EXIT.failed;
  await shell.markSeen(runs);
  const textOf = (run: RunDetail): string =>
    outcomeOf(run) + (run.state === "completed" ? `\n${valueText(run.value)}` : "");
  await shell.print(runs, () => runs.map(textOf).join("\n\n"), { json });
}

async function callerOf(shell: Shell): Promise<Caller> {
  await shell.refuseSubagent("A subagent controls its own runs with its tools, and no others.");
  return "user";
}

export function outcomeOf({ id, state, error }: RunDetail): string {
  const outcome = `Run ${shortId(id)} ${state}.${error ? ` ${error.code}: ${error.message}` : ""}`;
  return error?.code === "NEEDS_INPUT" ? `${outcome}\nTo go on: ${answerCommand(id)}` : outcome;
}
