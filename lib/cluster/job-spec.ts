// From the starter's plan to a machine's. The starter says what a task may do, and the machine with what it is done.

import { homedir } from "node:os";
import * as v from "valibot";
import { BUILT_IN_TOOLS, type Selectors } from "../../protocol/job.ts";
import { type Plan, planRun } from "../config/plan.ts";
import type { Parent } from "../domain/parent.ts";
import type { RunRequest } from "../domain/request.ts";
import type { Installation } from "../pi-adapter/installation.ts";
import { compileAll } from "../shared/selector.ts";
import { inWorktree } from "./checkpoint.ts";
import type { SnapshotCheckout } from "./node/snapshot-checkout.ts";
import { JobSpec } from "./wire.ts";

const READING_TOOLS = ["read", "grep", "find", "ls"];
/** Stand for the folders that every machine has in a place of its own. */
const PLACES = ["<project>", "<agent>", "<home>"];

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
    selectors: moved(session.selectors, [root, session.agentDir, homedir()], PLACES),
    entries: transcript.entries,
    settings,
  });
}

/** The machine's own settings fill in what the terms leave open, and its selectors hold beside the starter's. */
export async function planFrom(
  request: RunRequest,
  spec: JobSpec,
  {
    parent,
    installation,
    snapshotCheckout,
  }: { parent: Parent; installation: Installation; snapshotCheckout: SnapshotCheckout },
): Promise<Plan> {
  const { contextFiles, basePrompt, appendPrompt } = spec;
  const [model, ...fallbackModels] = [spec, ...spec.fallbacks].map(({ model, thinking }) => `${model}:${thinking}`);
  const plan = await planRun(
    { prompt: request.prompt, model, outputSchema: request.outputSchema },
    { ...parent, cwd: snapshotCheckout.cwd },
    installation,
    // What a run below this one did would stay on the machine.
    { settings: { ...spec.settings, fallbackModels, maxDepth: 1 } },
  );
  const { session } = plan;
  const own = session.parentTools.active;
  const isHere = (tool: string): boolean =>
    own.includes(tool) || (READING_TOOLS.includes(tool) && own.includes("bash"));
  const active = [...spec.tools.filter(isHere), ...own.filter((tool) => !BUILT_IN_TOOLS.includes(tool))];
  const places = [snapshotCheckout.repository.root, installation.agentDir, homedir()];
  Object.assign(session, {
    parentTools: { ...session.parentTools, active },
    selectors: [...session.selectors, ...moved(spec.selectors, PLACES, places)],
    contextFiles,
    basePrompt,
    appendPrompt,
  });
  const isApart = !!request.worktree || mayWrite(plan);
  return {
    ...plan,
    request: isApart ? inWorktree(request) : request,
    repository: isApart ? snapshotCheckout.repository : undefined,
    transcript: { ...plan.transcript, entries: spec.entries },
  };
}

/** Tasks that can only read share the snapshot, which spares each a checkout. */
function mayWrite({ session: { parentTools, selectors }, settings }: Plan): boolean {
  const { active, indirect, pendingNamespaces } = parentTools;
  const tools = [...active, ...indirect].filter(compileAll(selectors.map(({ tools }) => tools)));
  return !!settings.verify || pendingNamespaces.length > 0 || tools.some((tool) => !READING_TOOLS.includes(tool));
}

function moved(selectors: Selectors[], from: string[], to: string[]): Selectors[] {
  const move = (text: string): string => {
    const at = from.findIndex((place) => `${text.replace(/^!/, "")}/`.startsWith(`${place}/`));
    return at < 0 ? text : text.replace(from[at] as string, () => to[at] as string);
  };
  return selectors.map((own) => ({
    ...own,
    extensions: own.extensions.map(({ pattern, base }) => ({ pattern: move(pattern), base: move(base) })),
  }));
}
