// Finds and masks credentials in files of any size, a piece at a time.

import { createHash } from "node:crypto";
import { closeSync, openSync, readSync, writeSync } from "node:fs";
import type { KeyPrint } from "../../domain/changes/worktree.ts";
import { addSecrets, mask } from "../../shared/text/secrets.ts";

const PIECE_BYTES = 2 ** 22;
/** Pieces overlap by more than the length of any key. */
const OVERLAP_BYTES = 2 ** 14;
const HEADER_BYTES = 128;
const START_LENGTH = 3;

export function printOf(key: string): KeyPrint {
  return { start: key.slice(0, START_LENGTH), length: key.length, hash: hashOf(key) };
}

/** The keys in each object that has any. `file` has the output of `git cat-file --batch`. */
export function findKeys({ file, prints }: { file: string; prints: KeyPrint[] }): [object: string, keys: string[]][] {
  const found: [string, string[]][] = [];
  const descriptor = openSync(file, "r");
  try {
    for (let position = 0; ; ) {
      const [header = ""] = read(descriptor, position, HEADER_BYTES).split("\n", 1);
      if (!header) return found;
      const [object = "", , size] = header.split(" ");
      position += header.length + 1;
      const isMissing = size === undefined;
      if (isMissing) continue;
      const end = position + Number(size);
      const keys = keysBetween(descriptor, position, end, prints);
      if (keys.length > 0) found.push([object, keys]);
      position = end + 1;
    }
  } finally {
    closeSync(descriptor);
  }
}

/** Masks in place, so a process that is still writing to the file loses nothing. */
export function maskFile({ file, secrets }: { file: string; secrets: string[] }): void {
  addSecrets(secrets);
  const descriptor = openSync(file, "r+");
  try {
    for (let at = 0; ; at += PIECE_BYTES) {
      const text = read(descriptor, at, PIECE_BYTES + OVERLAP_BYTES);
      const masked = mask(text);
      if (masked !== text) writeSync(descriptor, masked, at, "latin1");
      if (text.length <= PIECE_BYTES) return;
    }
  } finally {
    closeSync(descriptor);
  }
}

function keysBetween(descriptor: number, start: number, end: number, prints: KeyPrint[]): string[] {
  const keys = new Set<string>();
  for (let at = start; at < end; at += PIECE_BYTES) {
    const text = read(descriptor, at, Math.min(end - at, PIECE_BYTES + OVERLAP_BYTES));
    for (const key of prints.flatMap((print) => keyIn(text, print))) keys.add(key);
  }
  return [...keys];
}

function keyIn(text: string, { start, length, hash }: KeyPrint): string[] {
  for (let at = text.indexOf(start); at >= 0; at = text.indexOf(start, at + 1)) {
    const candidate = text.slice(at, at + length);
    if (hashOf(candidate) === hash) return [candidate];
  }
  return [];
}

function hashOf(text: string): string {
  return createHash("sha256").update(text).digest("hex");
}

function read(descriptor: number, position: number, length: number): string {
  const buffer = Buffer.allocUnsafe(length);
  return buffer.toString("latin1", 0, readSync(descriptor, buffer, 0, length, position));
}
