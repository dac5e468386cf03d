import { mkdirSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { slotPaths } from "../slot.ts";
import { removePath } from "./walk.ts";

export function emptyDirectory(path: string): void {
  removePath(path);
  mkdirSync(path, { recursive: true });
}

/** Removes everything in a slot except the file that names its owner. */
export function emptySlot(slot: string): void {
  for (const name of readdirSync(slot)) if (join(slot, name) !== slotPaths(slot).owner) removePath(join(slot, name));
}

/** Removes the owner's file last, so that a later manager can finish an interrupted removal. */
export function removeSlot(slot: string): void {
  emptySlot(slot);
  removePath(slot);
}
