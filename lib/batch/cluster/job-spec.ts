// Turns the coordinator's plan into a job spec, and a job spec into a node's plan. The spec says what a task may do.
// The node supplies the credentials, extensions and skills.

import { homedir } from "node:os";
import * as v from "valibot";
import { BUILT_IN_TOOLS, type Selectors } from "../../../protocol/job.ts";
import { type Plan, planRun } from "../../config/plan.ts";
import { checkSandbox, nestSandbox } from "../../config/sandbox.ts";
import { mayUseWritingTools, READING_TOOLS } from "../../config/selectors.ts";
import type { Sandbox } from "../../domain/options.ts";
import type { Cap, Parent } from "../../domain/parent.ts";
import type { Installation } from "../../pi/installation.ts";
import { inWorktree } from "./checkpoint.ts";
import type { SnapshotWorktree } from "./node/snapshot-worktree.ts";
import { JobSpec, type QueueJob } from "./wire.ts";

/** Placeholders for the folders whose paths differ between machines. */
const PLACEHOLDERS = ["<project>", "<agent>", "<home>"];

export function jobSpecOf({ session, fallbacks, settings, transcript }: Plan, root: string): JobSpec {
  const choiceOf = ({ model, thinking }: Plan["fallbacks"][number]): JobSpec["fallbacks"][number] => ({
    model: `${model.provider}/${model.id}`,
    thinking,
  });
  // The schema leaves out all that it does not name.
  return v.parse(JobSpec, {
    ...session,
    ...choiceOf(session),
    fallbacks: fallbacks.map(choiceOf),
    tools: session.parentTools.active.filter((tool) => BUILT_IN_TOOLS.includes(tool)),
    selectors: withFolders(session.selectors, [root, session.agentDir, homedir()], PLACEHOLDERS),
    entries: transcript.entries,
    settings,
  });
}

interface NodeResources {
  parent: Parent;
  installation: Installation;
  snapshotWorktree: SnapshotWorktree;
  sandbox: Sandbox;
  cap: Cap;
}

/** The node's own settings fill in what the spec leaves open, and its selectors apply as well as the coordinator's. */
export async function planFrom(
  { request, check }: Pick<QueueJob, "request" | "check">,
  spec: JobSpec,
  { parent, installation, snapshotWorktree, sandbox, cap }: NodeResources,
): Promise<Plan> {
  const { contextFiles, basePrompt, appendPrompt } = spec;
  const [model, ...fallbackModels] = [spec, ...spec.fallbacks].map(({ model, thinking }) => `${model}:${thinking}`);
  const plan = await planRun(
    { prompt: request.prompt, model, outputSchema: request.outputSchema },
    { ...parent, cwd: snapshotWorktree.cwd },
    installation,
    // A job may not delegate, since a checkpoint does not carry nested runs.
    { verification: check, cap, settings: { ...spec.settings, fallbackModels, maxDepth: 1 } },
  );
  const { session, settings } = plan;
  settings.sandbox = nestSandbox(sandbox, settings.sandbox);
  await checkSandbox(settings.sandbox);
  const own = session.parentTools.active;
  const isHere = (tool: string): boolean =>
    own.includes(tool) || (READING_TOOLS.includes(tool) && own.includes("bash"));
  const active = [...spec.tools.filter(isHere), ...own.filter((tool) => !BUILT_IN_TOOLS.includes(tool))];
  const folders = [snapshotWorktree.repository.root, installation.agentDir, homedir()];
  Object.assign(session, {
    parentTools: { ...session.parentTools, active },
    selectors: [...session.selectors, ...withFolders(spec.selectors, PLACEHOLDERS, folders)],
    contextFiles,
    basePrompt,
    appendPrompt,
  });
  const needsWorktree = !!request.worktree || mayWrite(plan);
  return {
    ...plan,
    request: needsWorktree ? inWorktree(request) : request,
    repository: needsWorktree ? snapshotWorktree.repository : undefined,
    transcript: { ...plan.transcript, entries: spec.entries },
  };
}

/** A task that cannot write needs no worktree of its own, and runs in the shared worktree of the snapshot. */
function mayWrite({ session, settings }: Plan): boolean {
  return !!settings.verify || mayUseWritingTools(session);
}

/** Replaces the leading folder of each extension pattern: `from[i]` becomes `to[i]`. */
function withFolders(selectors: Selectors[], from: string[], to: string[]): Selectors[] {
  const move = (text: string): string => {
    const at = from.findIndex((place) => `${text.replace(/^!/, "")}/`.startsWith(`${place}/`));
    return at < 0 ? text : text.replace(from[at] as string, () => to[at] as string);
  };
  return selectors.map((own) => ({
    ...own,
    extensions: own.extensions.map(({ pattern, base }) => ({ pattern: move(pattern), base: move(base) })),
  }));
}
