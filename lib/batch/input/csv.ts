import Papa from "papaparse";
import type { SubagentError } from "../../shared/errors.ts";
import { invalid } from "../../shared/input/issues.ts";
import { clip, plural } from "../../shared/text/wording.ts";
import type { Row } from "./rows.ts";
import { normalizeColumn } from "./template.ts";

interface Line {
  line: number;
  cells: string[];
  problem: string | undefined;
}

export function* csvRows(
  text: string,
  columns: Record<"inPrompt" | "anywhere", string[]>,
  delimiter?: string,
): Generator<Row> {
  const wanted = columns.anywhere.map(normalizeColumn);
  const rows = parseRows(text, delimiter);
  const start = headerIndexOf(rows, wanted);
  const header = rows[start];
  if (!header) throw invalid("the file is empty");
  const names = header.cells.map(normalizeColumn);
  const missing = wanted.filter((name) => !names.includes(name));
  if (missing.length > 0) throw missingColumns(header, missing);
  const duplicate = [...wanted, "key"].find((name) => names.indexOf(name) !== names.lastIndexOf(name));
  if (duplicate) throw invalid(`line ${header.line}: two columns are called "${duplicate}". Rename one`);
  // Files that were joined together repeat their header.
  const body = rows
    .slice(start + 1)
    .filter(({ cells }) => names.length === 1 || cells.join("\0") !== header.cells.join("\0"));
  if (body.length === 0) throw invalid(`there are no rows below the header on line ${header.line}`);
  const empty = columns.inPrompt
    .map(normalizeColumn)
    .find((name) => body.every(({ cells }) => cells[names.indexOf(name)] === ""));
  if (empty) throw invalid(`the column "${empty}" is empty in every row. Fill it in, or take it out of --prompt`);

  const titles = titlesOf(header, body);
  for (const row of body) {
    const data = Object.fromEntries(titles.map((title, at) => [title, row.cells[at] ?? ""]));
    yield { place: `line ${row.line}`, data, columns: titles, problem: problemOf(row, names) };
  }
}

/** The header is the first row if that has every wanted column, or else the first with several filled cells. */
function headerIndexOf(rows: Line[], wanted: string[]): number {
  const first = rows[0]?.cells.map(normalizeColumn);
  if (wanted.length > 0 && wanted.every((name) => first?.includes(name))) return 0;
  const firstWide = rows.findIndex(({ cells }) => cells.filter(Boolean).length > 1);
  return Math.max(0, firstWide);
}

/** Names the columns. An unnamed or duplicate column gets its number, and empty trailing ones are dropped. */
function titlesOf({ cells: names }: Line, body: Line[]): string[] {
  const last = names.findLastIndex((name, at) => name || body.some(({ cells }) => cells[at]));
  return names
    .slice(0, last + 1)
    .map((name, at) => (name && names.indexOf(name) === at ? name : `${name} (column ${at + 1})`.trim()));
}

function problemOf({ cells, problem }: Line, names: string[]): string | undefined {
  if (problem) return `${problem}. A quote inside a quoted cell is written twice.`;
  const lacksNamedColumn = cells.length <= names.findLastIndex(Boolean);
  const hasExtraCell = cells.slice(names.length).some(Boolean);
  if (lacksNamedColumn || hasExtraCell)
    return `it has ${plural(cells.length, "cell")}, and the header has ${names.length}. Put quotes round a cell that holds the separator.`;
}

function parseRows(text: string, delimiter: string | undefined): Line[] {
  const rows: Line[] = [];
  let line = 1;
  let counted = 0;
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

function missingColumns(header: Line, missing: string[]): SubagentError {
  const found = `line ${header.line} has ${clip(header.cells.map((cell) => JSON.stringify(cell)).join(", "), 500)}`;
  return invalid(`there is no column "${missing.join('", "')}": ${found}. ${remedyFor(header, missing)}`);
}

function remedyFor(header: Line, missing: string[]): string {
  if (missing.includes("prompt")) return `Give --prompt, such as 'Review {{${clip(header.cells[0] ?? "")}}}'`;
  if (missing.includes("line")) return "For a list with no header, give --lines";
  return "Correct the name, or give --delimiter if the columns ran together";
}
