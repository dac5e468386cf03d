import { setImmediate as nextTurn } from "node:timers/promises";
import type { Failure } from "../../../protocol/outcome.ts";
import { sandboxOf } from "../../config/sandbox.ts";
import { scopesOf } from "../../config/scope.ts";
import type { RunRequest } from "../../domain/request.ts";
import { failureOf, SubagentError } from "../../shared/errors.ts";
import { clip } from "../../shared/text/wording.ts";
import { CheckTemplates } from "../input/check-templates.ts";
import { optionsKey, type Planner } from "../planner.ts";
import { type BatchSettings, type Entry, type Provenance, parseTask, rowDigest, type Task } from "../task.ts";
import { requestsOf } from "./best-of.ts";

const MOST_PROBLEMS = 20;
const TASKS_BETWEEN_YIELDS = 200;

type Problem = Failure & { place: string | undefined };

export interface Source {
  entries: Iterable<Entry> | AsyncIterable<Entry>;
  defaults?: Partial<RunRequest>;
}

export type CheckedTask = Task & { from: Provenance };

/**
 * Yields each valid task, and throws at the end, naming every place, if any was not. So read it all before spending.
 * With `streaming`, it throws at the first invalid task.
 */
export async function* checkTasks(
  { entries, defaults }: Source,
  planner: Planner,
  settings: BatchSettings,
): AsyncGenerator<CheckedTask> {
  const { streaming, bestOf } = settings;
  const problems: Problem[] = [];
  const places = new Map<string, string>();
  const identities = new Map<string, number>();
  const refusals = new Set<unknown>();
  const templates = new CheckTemplates(settings, planner.cwd, (warning) => planner.warnings.add(warning));
  let position = 0;
  for await (const { place, read, key: defaultKey, input, isTemplated, name, fields: row } of entries) {
    if (++position % TASKS_BETWEEN_YIELDS === 0) await nextTurn();
    let where: string | undefined = place;
    try {
      const fields = read();
      const task = parseTask(fields, defaultKey ?? position, defaults, name);
      const key = String(task.key);
      if (places.has(key))
        throw new Error(`the key "${clip(key)}" is also that of ${places.get(key)}. Make each key unique.`);
      places.set(key, place);
      const duplicates = identities.get(task.identity) ?? 0;
      identities.set(task.identity, duplicates + 1);
      task.identity += `/${duplicates}`;
      if (input && isTemplated) task.row = rowDigest(input);
      task.check = row && templates.checkFor(row);
      // If the task sets no option of its own, an error in its plan comes from the flags or settings, so no row is named.
      if (optionsKey(task.request) === optionsKey(defaults)) where = undefined;
      for (const request of requestsOf(task.request, settings)) {
        const plan = await planner.planFor(request, task.check);
        task.verify = plan.settings.verify;
        task.scopes = scopesOf(plan);
        task.sandbox = sandboxOf(plan);
      }
      if (bestOf && !task.verify)
        throw new Error("--best-of needs a verify command to tell which attempts pass. Give --verify.");
      if (problems.length === 0) yield { ...task, from: { position, input: input ?? (fields as Provenance["input"]) } };
    } catch (error) {
      // Tasks with the same options share their plan's error, which is reported once.
      if (refusals.has(error)) continue;
      refusals.add(error);
      if (problems.push({ ...failureOf(error, "INVALID_METADATA"), place: where }) === MOST_PROBLEMS || streaming)
        break;
    }
  }
  const [first] = problems;
  const consequence = streaming ? "No later task was run." : "Nothing was run.";
  if (first) throw new SubagentError(first.code, [...describe(problems), consequence].join("\n"));
}

/** A mistake in a template gives every row the same error, which is shown once. */
function describe(problems: Problem[]): string[] {
  const lineOf = ({ place, message }: Problem): string => (place ? `${place}: ${message}` : message);
  const [first, ...others] = problems;
  if (!first || others.length < 2 || others.some(({ place, message }) => !place || message !== first.message))
    return problems.map(lineOf);
  const more = problems.length === MOST_PROBLEMS ? ", and perhaps more" : "";
  return [lineOf(first), `The same in ${others.map(({ place }) => place).join(", ")}${more}.`];
}
