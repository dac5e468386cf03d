// Turns rows into tasks: skips an earlier stage's failures, applies --each and --group, and fills the templates.

import * as v from "valibot";
import { RunId } from "../../domain/record.ts";
import { messageOf } from "../../shared/errors.ts";
import { isPlainObject } from "../../shared/input/schemas.ts";
import { clip } from "../../shared/text/wording.ts";
import type { Entry } from "../task.ts";
import { optionsIn } from "./option-columns.ts";
import { type Data, isResult, type Row, withoutBookkeeping } from "./rows.ts";
import { asText, type Fields, fieldsIn, fill, lookUp, normalizeColumn, pathsIn, valueAt } from "./template.ts";

/** The task's fields that are made from a row. */
export type Templates = { prompt: string } & Partial<Record<"key" | "label" | "worktree" | "model" | "role", string>>;

interface StageOptions {
  templates: Templates;
  /** The path of a list in each row. Every element becomes a task. */
  each?: string;
  group?: number;
  /** Whether a CSV's columns that are named for a task's options are those options. */
  hasOptionColumns: boolean;
}

/** What one task is made from. Its `data` becomes the result's `input`. */
interface TaskRow extends Row, Fields {
  key?: Entry["key"];
}

/** The tasks made from an input. Each iteration parses the rows again, so they need not be kept in memory. */
export class Stage implements Iterable<Entry> {
  /** How many rows the earlier stage did not complete. Set by iterating. */
  skipped = 0;
  /** The earlier stage's run IDs, if the rows are results. Set by iterating. */
  runIds: string[] = [];
  /** The `model` and `role` columns, if they are neither options nor in a template. Set by iterating. */
  unusedColumns: string[] = [];
  readonly #read: () => Iterable<Row>;
  readonly #options: StageOptions;

  constructor(read: () => Iterable<Row>, options: StageOptions) {
    this.#read = read;
    this.#options = options;
  }

  *[Symbol.iterator](): Generator<Entry> {
    const { templates, group, hasOptionColumns } = this.#options;
    const used = Object.values(templates).flatMap(pathsIn).map(normalizeColumn);
    for (const taskRow of group ? grouped(this.#taskRows(), group) : this.#taskRows()) {
      const { place, key, data, columns } = taskRow;
      // A CSV's key column becomes the task's key, so the task keeps its identity when its prompt changes.
      const own = columns && templates.key === undefined && { key };
      if (columns && !hasOptionColumns)
        this.unusedColumns = ["model", "role"].filter(
          (name) => lookUp(data, name) !== undefined && !used.includes(name),
        );
      const read = (): object => ({
        ...own,
        ...fieldsOf(taskRow, templates),
        ...(hasOptionColumns && optionsIn(data)),
      });
      yield {
        place,
        key,
        input: data,
        isTemplated: true,
        columns,
        fields: taskRow,
        read,
        name: () => (group ? place : pathsIn(templates.prompt).map(taskRow.textAt).join(" ")),
      };
    }
  }

  *#taskRows(): Generator<TaskRow> {
    const { each } = this.#options;
    let position = 0;
    this.skipped = 0;
    this.runIds = [];
    for (const row of this.#read()) {
      const { data } = row;
      const taskRow: TaskRow = { ...row, key: keyIn(data), ...fieldsIn(data) };
      position++;
      if (isResult(data) && v.is(RunId, data.id)) this.runIds.push(data.id);
      if (isResult(data) && data.state !== "completed") this.skipped++;
      else if (each === undefined || row.problem) yield taskRow;
      else yield* expandList({ ...taskRow, key: taskRow.key ?? position }, each);
    }
  }
}

/** Strips the `rows` prefix from a path in a group's template: "" for `rows`, "value" for `rows.value`. */
export function withinRows(path: string): string | undefined {
  const [first = "", ...rest] = path.split(".");
  return normalizeColumn(first) === "rows" ? rest.join(".") : undefined;
}

function keyIn(data: Data): Entry["key"] {
  const key = lookUp(data, "key");
  if (typeof key === "string") return key.trim() || undefined;
  return typeof key === "number" ? key : undefined;
}

function fieldsOf({ problem, textAt, columns }: TaskRow, templates: Templates): Record<string, string> {
  if (problem) throw new Error(problem);
  const needed = pathsIn(templates.prompt);
  if (!needed.some(textAt))
    throw new Error(`${columns ? "the column " : ""}"${needed.join('", "')}" is empty. Fill it in, or remove the row.`);
  return Object.fromEntries(
    Object.entries(templates).flatMap(([field, template]) => (template ? [[field, fill(template, textAt)]] : [])),
  );
}

function* expandList(row: TaskRow, path: string): Generator<TaskRow> {
  let list: unknown;
  try {
    list = valueAt(row.data, path);
    if (!Array.isArray(list)) throw new Error(`"${clip(path)}" must be a list, not ${clip(JSON.stringify(list), 60)}.`);
  } catch (error) {
    return yield { ...row, problem: `--each: ${messageOf(error)}` };
  }
  // Omit the list from each element's data, or the output would grow with the square of the list's length.
  const rest = without(row.data, list);
  for (const [at, item] of list.entries()) {
    yield {
      place: `${row.place}, item ${at + 1}`,
      key: `${row.key}#${at + 1}`,
      data: { ...rest, item },
      ...fieldsIn({ ...row.data, item }),
    };
  }
}

function without(data: Data, list: unknown): Data {
  const kept = Object.entries(data).filter(([, value]) => value !== list);
  return Object.fromEntries(kept.map(([name, value]) => [name, isPlainObject(value) ? without(value, list) : value]));
}

function* grouped(taskRows: Iterable<TaskRow>, size: number): Generator<TaskRow> {
  const members: TaskRow[] = [];
  for (const taskRow of taskRows) {
    if (taskRow.problem) yield taskRow;
    else members.push(taskRow);
    if (members.length === size) yield groupOf(members.splice(0));
  }
  if (members.length > 0) yield groupOf(members);
}

function groupOf(members: TaskRow[]): TaskRow {
  const data = { rows: members.map((member) => withoutBookkeeping(member.data)) };
  const textAt = (path: string): string => {
    const inner = withinRows(path);
    if (inner === undefined)
      throw new Error(`with --group there is no "${clip(path)}". Write {{rows}}, or {{rows.${clip(path)}}}.`);
    if (inner === "") return data.rows.map(asText).join("\n");
    return /^\d+\./.test(inner)
      ? asText(valueAt(data, path))
      : members.map((member) => member.textAt(inner)).join("\n");
  };
  const names = (): string[] => ["rows", ...members.flatMap((member) => member.names())];
  return { place: [...new Set([members[0]?.place, members.at(-1)?.place])].join(" to "), data, textAt, names };
}
