// --csv: the input's rows in their order, each with its outcome, for a spreadsheet.

import { type FileHandle, mkdtemp, open, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import Papa from "papaparse";
import { ignore } from "../../shared/errors.ts";
import { isPlainObject } from "../../shared/input/schemas.ts";
import { clip } from "../../shared/text/wording.ts";
import { withoutBookkeeping } from "../input/rows.ts";
import { asText, flatten, normalizeColumn } from "../input/template.ts";
import type { BatchResult, Entry } from "../task.ts";

/** Excel allows 32,767 characters in a cell. This leaves room for an apostrophe and an ellipsis. */
const CELL_LIMIT = 32_765;
/** A value whose fields are data, such as a count for each word, would need more columns than a sheet has. */
const MAX_FIELDS = 200;
const ROWS_BETWEEN_YIELDS = 500;
/** Matches cells that a spreadsheet could run as a formula, including full-width signs but not negative numbers. */
const FORMULA = /^(?!-\d+([.,]\d+)?$)(\s*[=+\-@＝＋－＠]|[\t\r])/;

/** Matches the header of a CSV that we wrote, even after a spreadsheet has saved it again. */
export const HEADER = /^.*\bstate\b.*\berror\W+cost\W*$/m;

type RowResult = Pick<BatchResult, "state" | "value" | "error"> & { cost: number };

/** Builds the CSV. Its columns are known only at the end, so outcomes are spooled to a temporary file until then. */
export class Table {
  readonly #spool: FileHandle;
  readonly #starts: number[] = [];
  readonly #lengths: number[] = [];
  readonly #fields = new Set<string>();
  #size = 0;
  #hasPlainValue = false;

  static async open(): Promise<Table> {
    const folder = await mkdtemp(join(tmpdir(), "subagent-table-"));
    const spool = await open(join(folder, "outcomes"), "a+");
    // Unlink the file now: it stays usable while open, and a killed process leaves nothing behind.
    // Windows may refuse to remove an open file, which then stays among the temporary files.
    await rm(folder, { recursive: true }).catch(ignore);
    return new Table(spool);
  }

  private constructor(spool: FileHandle) {
    this.#spool = spool;
  }

  async add({ position, state, value, error, accounting }: BatchResult): Promise<void> {
    if (!isPlainObject(value)) this.#hasPlainValue ||= value !== undefined;
    else if (this.#fields.size <= MAX_FIELDS) for (const field of Object.keys(value)) this.#fields.add(field);
    const bytes = Buffer.from(JSON.stringify({ state, value, error, cost: accounting.cost } satisfies RowResult));
    await this.#spool.appendFile(bytes);
    this.#starts[position] = this.#size;
    this.#lengths[position] = bytes.length;
    this.#size += bytes.length;
  }

  write(path: string, entries: Iterable<Entry>): Promise<void> {
    return writeFile(path, this.#lines(entries));
  }

  close(): Promise<void> {
    return this.#spool.close();
  }

  async *#lines(entries: Iterable<Entry>): AsyncGenerator<string> {
    const inputs = await columnsOf(entries);
    const fields = this.#fields.size > MAX_FIELDS ? [] : [...this.#fields];
    const whole = this.#hasPlainValue || fields.length === 0 ? ["value"] : [];
    const taken = new Set(["state", ...whole, "error", "cost"]);
    const names = [distinct(inputs, "input", taken), "state", whole, distinct(fields, "value", taken), "error", "cost"];
    // Without a byte order mark, Excel assumes the system's encoding instead of UTF-8.
    yield `\uFEFF${lineOf(names.flat())}`;
    let position = 0;
    for (const entry of entries) {
      const cells = cellsOf(entry);
      const { state = "pending", value, error, cost } = (await this.#outcomeAt(++position)) ?? {};
      const parts = new Map(isPlainObject(value) && fields.length > 0 ? Object.entries(value) : undefined);
      yield lineOf([
        ...inputs.map((column) => cells.get(column)),
        state,
        ...whole.map(() => (parts.size > 0 ? undefined : value)),
        ...fields.map((field) => parts.get(field)),
        error && `${error.code}: ${error.message}`,
        cost && Number(cost.toFixed(6)),
      ]);
    }
  }

  async #outcomeAt(position: number): Promise<RowResult | undefined> {
    const length = this.#lengths[position];
    if (!length) return undefined;
    const { buffer } = await this.#spool.read(Buffer.allocUnsafe(length), 0, length, this.#starts[position]);
    return JSON.parse(String(buffer));
  }
}

function cellsOf({ input = {}, columns }: Entry): Map<string, unknown> {
  return new Map(columns?.map((column) => [column, input[column]]) ?? flatten(withoutBookkeeping(input)));
}

async function columnsOf(entries: Iterable<Entry>): Promise<string[]> {
  const columns = new Set<string>();
  let read = 0;
  for (const entry of entries) {
    for (const column of cellsOf(entry).keys()) columns.add(column);
    if (++read % ROWS_BETWEEN_YIELDS === 0) await nextTurn();
  }
  return [...columns];
}

/** Makes column names unique by prefixing a duplicate with its origin, as in `input.state`. */
function distinct(names: string[], origin: string, taken: Set<string>): string[] {
  return names.map((wanted) => {
    let name = wanted;
    while (taken.has(normalizeColumn(name))) name = `${origin}.${name}`;
    taken.add(normalizeColumn(name));
    return name;
  });
}

function lineOf(values: unknown[]): string {
  const cells = values.map((value) => (typeof value === "number" ? value : clip(asText(value), CELL_LIMIT)));
  return `${Papa.unparse([cells], { escapeFormulae: FORMULA })}\r\n`;
}
