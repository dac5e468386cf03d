import { setImmediate as nextTurn } from "node:timers/promises";
import type { Failure } from "../../../protocol/outcome.ts";
import { sandboxOf } from "../../config/sandbox.ts";
import { scopesOf } from "../../config/scope.ts";
import type { RunRequest } from "../../domain/request.ts";
import { failureOf, SubagentError } from "../../shared/errors.ts";
import { clip } from "../../shared/text/wording.ts";
import { CheckTemplates } from "../input/check-templates.ts";
import { optionsKey, type Planner } from "../planner.ts";
import {
  type BatchSettings,
  type CheckedTask,
  type Entry,
  type Provenance,
  parseTask,
  rowDigest,
  type Task,
} from "../task.ts";
import { requestsOf } from "./best-of.ts";

const MOST_PROBLEMS = 20;
const TASKS_BETWEEN_YIELDS = 200;

type Problem = Failure & { place: string | undefined };

export interface Source {
  entries: Iterable<Entry> | AsyncIterable<Entry>;
  defaults?: Partial<RunRequest>;
}

/**
 * Yields each valid task, and throws at the end, naming every place, if any was not. So read it all before spending.
 * With `streaming`, it throws at the first invalid task.
 */
export async function* checkTasks(
  { entries, defaults }: Source,
  planner: Planner,
  settings: BatchSettings,
): AsyncGenerator<CheckedTask> {
  const problems: Problem[] = [];
  const errors = new Set<unknown>();
  const parser = new TaskParser(
    defaults,
    new CheckTemplates(settings, planner.cwd, (warning) => planner.warnings.add(warning)),
  );
  let position = 0;
  for await (const entry of entries) {
    position++;
    if (position % TASKS_BETWEEN_YIELDS === 0) await nextTurn();
    let place: string | undefined = entry.place;
    try {
      const task = parser.parse(entry, position);
      // If the task sets no option of its own, an error in its plan comes from the flags or settings, so no row is named.
      if (optionsKey(task.request) === optionsKey(defaults)) place = undefined;
      const checks = await plannedChecksOf(task, planner, settings);
      if (problems.length === 0) yield { ...task, ...checks };
    } catch (error) {
      // Tasks with the same options share their plan's error, which is reported once.
      if (errors.has(error)) continue;
      errors.add(error);
      problems.push({ ...failureOf(error, "INVALID_METADATA"), place });
      if (problems.length === MOST_PROBLEMS || settings.streaming) break;
    }
  }
  const [first] = problems;
  const consequence = settings.streaming ? "No later task was run." : "Nothing was run.";
  if (first) throw new SubagentError(first.code, [...describe(problems), consequence].join("\n"));
}

/** Makes tasks of one source's entries, each with a key and an identity of its own. */
class TaskParser {
  readonly #defaults: Source["defaults"];
  readonly #templates: CheckTemplates;
  readonly #placesByKey = new Map<string, string>();
  readonly #timesSeen = new Map<Task["identity"], number>();

  constructor(defaults: Source["defaults"], templates: CheckTemplates) {
    this.#defaults = defaults;
    this.#templates = templates;
  }

  parse(entry: Entry, position: number): CheckedTask {
    const { input, fields } = entry;
    const given = entry.read();
    const task = parseTask(given, entry.key ?? position, this.#defaults, entry.name);
    this.#takeKey(String(task.key), entry.place);
    task.identity = this.#numbered(task.identity);
    if (input && entry.isTemplated) task.row = rowDigest(input);
    task.check = fields && this.#templates.checkFor(fields);
    return { ...task, from: { position, input: input ?? (given as Provenance["input"]) } };
  }

  #takeKey(key: string, place: string): void {
    const other = this.#placesByKey.get(key);
    if (other !== undefined) throw new Error(`the key "${clip(key)}" is also that of ${other}. Make each key unique.`);
    this.#placesByKey.set(key, place);
  }

  /** Tasks with no key may have the same prompt. */
  #numbered(identity: string): string {
    const duplicates = this.#timesSeen.get(identity) ?? 0;
    this.#timesSeen.set(identity, duplicates + 1);
    return `${identity}/${duplicates}`;
  }
}

type PlannedChecks = Pick<Task, "verify" | "scopes" | "sandbox">;

/** Plans each attempt, so that a model that cannot be used is refused now. They differ in nothing else. */
async function plannedChecksOf(task: Task, planner: Planner, settings: BatchSettings): Promise<PlannedChecks> {
  let checks: PlannedChecks = {};
  for (const request of requestsOf(task.request, settings)) {
    const plan = await planner.planFor(request, task.check);
    checks = { verify: plan.settings.verify, scopes: scopesOf(plan), sandbox: sandboxOf(plan) };
  }
  if (settings.bestOf && !checks.verify)
    throw new Error("--best-of needs a verify command to tell which attempts pass. Give --verify.");
  return checks;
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
