import Papa from "papaparse";
import type { SubagentError } from "../../protocol/errors.ts";
import { invalid } from "../input/issues.ts";
import { clip, plural } from "../text/wording.ts";
import type { Entry } from "./task.ts";

const PLACEHOLDER = /\{\{([^{}]*)\}\}/g;

/** The task's fields that are made from a row. `{{name}}` stands for the cell in that column. */
export type Templates = { prompt: string; key?: string; label?: string; worktree?: string };

interface Row {
  line: number;
  cells: string[];
  problem: string | undefined;
}

/** The header is the first row with more than one cell filled, so a title above it does no harm. */
export function* csvEntries(text: string, templates: Templates, delimiter?: string): Generator<Entry> {
  const wanted = Object.values(templates).flatMap(columnsIn);
  if (columnsIn(templates.prompt).length === 0)
    throw invalid("--prompt names no column, so every task would be the same. Write a column as {{name}}");
  const rows = parseRows(text, delimiter);
  const hasColumns = (row: Row | undefined): boolean => wanted.every((name) => row?.cells.map(fold).includes(name));
  const start = hasColumns(rows[0])
    ? 0
    : Math.max(
        0,
        rows.findIndex(({ cells }) => cells.filter(Boolean).length > 1),
      );
  const header = rows[start];
  if (!header) throw invalid("the file is empty");
  const names = header.cells.map(fold);
  const missing = wanted.filter((name) => !names.includes(name));
  if (missing.length > 0) throw missingColumns(header, missing);
  const twice = [...wanted, "key"].find((name) => names.indexOf(name) !== names.lastIndexOf(name));
  if (twice) throw invalid(`line ${header.line}: two columns are called "${twice}". Rename one`);
  // Files that were joined together repeat their header.
  const body = rows
    .slice(start + 1)
    .filter(({ cells }) => names.length === 1 || cells.join("\0") !== header.cells.join("\0"));
  if (body.length === 0) throw invalid(`there are no rows below the header on line ${header.line}`);
  const empty = columnsIn(templates.prompt).find((name) =>
    body.every(({ cells }) => cells[names.indexOf(name)] === ""),
  );
  if (empty) throw invalid(`the column "${empty}" is empty in every row. Fill it in, or take it out of --prompt`);
  const used = { key: names.includes("key") ? "{{key}}" : undefined, ...templates };

  for (const row of body) yield { place: `line ${row.line}`, read: () => fieldsOf(row, names, used) };
}

function fieldsOf({ cells, problem }: Row, names: string[], templates: Templates): Record<string, string> {
  if (problem) throw new Error(`${problem}. A quote inside a quoted cell is written twice.`);
  const cell = (name: string): string | undefined => cells[names.indexOf(name)];
  if (cells.length <= names.findLastIndex(Boolean) || cells.slice(names.length).some(Boolean)) {
    throw new Error(
      `it has ${plural(cells.length, "cell")}, and the header has ${names.length}. Put quotes round a cell that holds the separator.`,
    );
  }
  const needed = columnsIn(templates.prompt);
  if (!needed.some(cell))
    throw new Error(`the column "${needed.join('", "')}" is empty. Fill it in, or remove the row.`);
  // One pass, with a function, so that neither {{…}} nor $& in a cell means anything.
  const fill = (template: string): string =>
    template.replace(PLACEHOLDER, (_match, name: string) => cell(fold(name)) ?? "");
  return Object.fromEntries(
    Object.entries(templates).flatMap(([field, template]) => (template ? [[field, fill(template)]] : [])),
  );
}

function parseRows(text: string, delimiter: string | undefined): Row[] {
  const rows: Row[] = [];
  let [line, counted] = [1, 0];
  Papa.parse<string[]>(text, {
    delimiter,
    newline: "\n",
    skipEmptyLines: "greedy",
    step({ data, errors, meta }) {
      // The cursor is past the row, and the row's own line breaks are in its cells.
      const lastLine = text[meta.cursor - 1] === "\n" ? meta.cursor - 1 : meta.cursor;
      for (; counted < lastLine; counted++) if (text[counted] === "\n") line++;
      const breaks = data.join("").split("\n").length - 1;
      rows.push({
        line: line - breaks,
        cells: data.map((cell) => (cell.includes("\n") ? cell : cell.trim())),
        problem: errors.find(({ type }) => type === "Quotes")?.message,
      });
    },
  });
  return rows;
}

function columnsIn(template: string | undefined): string[] {
  return [...(template ?? "").matchAll(PLACEHOLDER)].map(([, name = ""]) => fold(name));
}

function fold(name: string): string {
  return name
    .normalize("NFKC")
    .toLowerCase()
    .replace(/[\s_-]+/g, " ")
    .trim();
}

function missingColumns(header: Row, missing: string[]): SubagentError {
  const found = `line ${header.line} has ${clip(header.cells.map((cell) => JSON.stringify(cell)).join(", "), 500)}`;
  const remedy = missing.includes("prompt")
    ? `Give --prompt, such as 'Review {{${clip(header.cells[0] ?? "")}}}'`
    : "Correct the name, or give --delimiter if the columns ran together";
  return invalid(`there is no column "${missing.join('", "')}": ${found}. ${remedy}`);
}
