import { mkdirSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { slotPaths } from "../slot.ts";
import { removePath } from "./walk.ts";

export function emptyDirectory(path: string): void {
  removePath(path);
  mkdirSync(path, { recursive: true });
}

/** Removes everything in a slot except the files that name its owner and its holder. */
export function emptySlot(slot: string): void {
  const { owner, holder } = slotPaths(slot);
  for (const path of readdirSync(slot).map((name) => join(slot, name)))
    if (path !== owner && path !== holder) removePath(path);
}

/** Removes the owner's file last, so that a later manager can finish an interrupted removal. */
export function removeSlot(slot: string): void {
  emptySlot(slot);
  removePath(slot);
}
