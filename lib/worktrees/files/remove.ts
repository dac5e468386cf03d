import { mkdirSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { slotPaths } from "../slot.ts";
import { removePath } from "./walk.ts";

export function emptyDirectory(path: string): void {
  removePath(path);
  mkdirSync(path, { recursive: true });
}

/** Leaves only the owner's file. */
export function emptySlot(slot: string): void {
  for (const name of readdirSync(slot)) if (join(slot, name) !== slotPaths(slot).owner) removePath(join(slot, name));
}

/** The owner's file goes last, so that a later manager can finish a removal that was cut short. */
export function removeSlot(slot: string): void {
  emptySlot(slot);
  removePath(slot);
}
