import { statSync } from "node:fs";
import type { Skill } from "@earendil-works/pi-coding-agent";
import type { Sdk } from "../../../lib/shared/pi/sdk.ts";
import type { SessionPlan } from "../../../protocol/job.ts";

let cached: { key: string; skills: Skill[] } | undefined;

/** Parsing dozens of skill files would be most of a warm launch, so the result stays until one of them changes. */
export function loadSkills(sdk: Sdk, { projectDir: cwd, agentDir }: SessionPlan, skillPaths: string[]): Skill[] {
  const stats = skillPaths.map((path) => statSync(path, { throwIfNoEntry: false }));
  const key = JSON.stringify([cwd, skillPaths, stats.map((stat) => [stat?.ctimeMs, stat?.size])]);
  // A directory's own times say nothing about the files in it.
  if (cached?.key !== key || stats.some((stat) => stat?.isDirectory())) {
    cached = { key, skills: sdk.loadSkills({ cwd, agentDir, skillPaths, includeDefaults: false }).skills };
  }
  return cached.skills;
}
