import { setImmediate as nextTurn } from "node:timers/promises";
import { type Failure, failureOf, SubagentError } from "../../protocol/errors.ts";
import type { Plan } from "../launch/plan.ts";
import type { RunRequest } from "../shapes/request.ts";
import { clip } from "../text/wording.ts";
import { type Entry, parseTask, type Task } from "./task.ts";

const MOST_PROBLEMS = 20;
const TASKS_BETWEEN_YIELDS = 200;

export interface Source {
  entries: Iterable<Entry> | AsyncIterable<Entry>;
  defaults?: Partial<RunRequest>;
}

/** Yields each valid task, and throws at the end, naming every place, if any was not. So read it all before spending. */
export async function* checkTasks(
  { entries, defaults }: Source,
  plan: (request: RunRequest) => Promise<Plan>,
): AsyncGenerator<Task> {
  const problems: Failure[] = [];
  const places = new Map<string, string>();
  const identities = new Map<string, number>();
  const gates = new Map<string, string | undefined>();
  let position = 0;
  for await (const { place, read } of entries) {
    if (++position % TASKS_BETWEEN_YIELDS === 0) await nextTurn();
    let where = `${place}: `;
    try {
      const task = parseTask(read(), position, defaults);
      const key = String(task.key);
      if (places.has(key))
        throw new Error(`the key "${clip(key)}" is also that of ${places.get(key)}. Make each key unique.`);
      places.set(key, place);
      const twins = identities.get(task.identity) ?? 0;
      identities.set(task.identity, twins + 1);
      task.identity += `/${twins}`;
      const options = optionsOf(task.request);
      if (!gates.has(options)) {
        // Noted first, so that a fault which many tasks share is told once.
        gates.set(options, undefined);
        // A task that chooses nothing for itself is not to blame for the flags or the settings.
        if (options === optionsOf(defaults)) where = "";
        gates.set(options, (await plan(task.request)).settings.verify);
      }
      task.verify = gates.get(options);
      if (problems.length === 0) yield task;
    } catch (error) {
      const { code, message } = failureOf(error, "INVALID_METADATA");
      if (problems.push({ code, message: where + message }) === MOST_PROBLEMS) break;
    }
  }
  const [first] = problems;
  if (first)
    throw new SubagentError(first.code, [...problems.map(({ message }) => message), "Nothing was run."].join("\n"));
}

/** All that a plan depends on. Most tasks differ only in the rest. */
function optionsOf({ prompt, label, mode, worktree, ...options }: Partial<RunRequest> = {}): string {
  return JSON.stringify([options, !!worktree]);
}
