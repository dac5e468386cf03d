// Fills in a batch's `verify` and `scope` from each task's row.

import { isAbsolute, relative } from "node:path";
import type { CommandOptions, TaskCheck, VerifyVariables } from "../../domain/options.ts";
import { messageOf } from "../../shared/errors.ts";
import { escapeGlob } from "../../shared/input/globs.ts";
import { likelyTypoOf } from "../../shared/input/suggest.ts";
import { clip } from "../../shared/text/wording.ts";
import { mark, withReferences } from "./shell-template.ts";
import { type Fields, fill, normalizeColumn, pathsIn } from "./template.ts";

/** Linux allows 128 KiB for one environment variable. */
const VALUE_LIMIT_BYTES = 100_000;
/** Go's templates, as in `go list -f '{{range .Deps}}{{.}}{{end}}'`, have nothing that looks like this. */
const FIELD_NAME = /^(?!(?:end|else|break|continue)$)[\p{L}_][\p{L}\d_-]*(?:[. ][\p{L}\d_-]+)*$/u;

export class CheckTemplates {
  readonly #options: Pick<CommandOptions, "verify" | "scope">;
  readonly #cwd: string;
  readonly #warn: (warning: string) => void;
  /** The first row decides which braces name a field, so that every task has the same command. */
  #command: { text: string; paths: string[]; otherPaths: string[] } | undefined;

  constructor(options: Pick<CommandOptions, "verify" | "scope">, cwd: string, warn: (warning: string) => void) {
    this.#options = options;
    this.#cwd = cwd;
    this.#warn = warn;
  }

  /** Throws if the row cannot fill a template. */
  checkFor(row: Fields): TaskCheck {
    const { verify, scope } = this.#options;
    return {
      ...(verify && forFlag("--verify", () => this.#verifyFor(verify, row))),
      ...(scope && { scope: forFlag("--scope", () => scope.flatMap((glob) => globsFor(glob, row, this.#cwd))) }),
    };
  }

  #verifyFor(template: string, row: Fields): TaskCheck {
    if (!this.#command) {
      const all = [...new Set(pathsIn(template))];
      const paths = all.filter((path) => isField(path, row) || isNearMiss(path, row));
      const otherPaths = all.filter((path) => !paths.includes(path));
      const marked = fill(template, (path, written) =>
        paths.includes(path) ? mark(variableAt(paths.indexOf(path))) : written,
      );
      this.#command = { text: withReferences(marked), paths, otherPaths };
      for (const path of otherPaths.filter((other) => FIELD_NAME.test(other)))
        this.#warn(`{{${clip(path)}}} in --verify names no field of the rows, so it stays as it is.`);
    }
    const { text, paths, otherPaths } = this.#command;
    const uneven = otherPaths.find((path) => isField(path, row));
    if (uneven) throw new Error(`the first row has no "${clip(uneven)}", and this one has. Give it to every row.`);
    if (paths.length === 0) return {};
    const verifyVariables: VerifyVariables = {};
    for (const [at, path] of paths.entries()) verifyVariables[variableAt(at)] = variableValue(path, row);
    return { verify: text, verifyVariables };
  }
}

function forFlag<T>(flag: string, work: () => T): T {
  try {
    return work();
  } catch (cause) {
    throw new Error(`${flag}: ${messageOf(cause)}.`, { cause });
  }
}

/** By number, since a field's name may be any text. */
function variableAt(index: number): string {
  return `PI_SUBAGENT_ROW_${index + 1}`;
}

function variableValue(path: string, row: Fields): string {
  const value = row.textAt(path);
  if (value.includes("\0"))
    throw new Error(`"${clip(path)}" has a NUL character, which no command can take. Remove it.`);
  if (Buffer.byteLength(value) > VALUE_LIMIT_BYTES)
    throw new Error(`"${clip(path)}" is longer than ${VALUE_LIMIT_BYTES} bytes. Put it in a file, and name that.`);
  return value;
}

/** `textAt` throws only if there is no such field. */
function isField(path: string, row: Fields): boolean {
  try {
    row.textAt(path);
    return true;
  } catch {
    return false;
  }
}

function isNearMiss(path: string, row: Fields): boolean {
  if (!FIELD_NAME.test(path)) return false;
  const firstPart = (name: string): string => normalizeColumn(name.split(".")[0] ?? "");
  const letters = (name: string): string => [...name].sort().join("");
  const typed = firstPart(path);
  const names = row.names().map(firstPart);
  return !!likelyTypoOf(typed, names) || names.some((name) => letters(name) === letters(typed));
}

/** A value of several lines, as `--group` gives, makes a glob for each line. */
function globsFor(template: string, row: Fields, cwd: string): string[] {
  const linesAt = (path: string): string[] => row.textAt(path).split("\n");
  const count = Math.max(1, ...pathsIn(template).map((path) => linesAt(path).length));
  return Array.from({ length: count }, (_, at) =>
    fill(template, (path) => {
      const value = linesAt(path)[at] ?? linesAt(path)[0];
      if (!value) throw new Error(`"${clip(path)}" is empty. Fill it in, or remove the row.`);
      return escapeGlob(isAbsolute(value) ? relative(cwd, value) || "." : value);
    }),
  );
}
