// Whether the user has decided to trust a project, as opposed to Pi trusting it without asking.

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { ParentFacts } from "../domain/parent.ts";
import type { Ask } from "../domain/permissions.ts";
import type { Sdk } from "../shared/pi/sdk.ts";
import { piArguments } from "./installation.ts";

/** An RPC client may never answer the approval question, and a launch must not wait for ever. */
const RPC_TIMEOUT_MS = 60_000;

/** Whether Pi asked about trust, by directory. Cached, since files added later were not part of Pi's question. */
const wasAskedByPi = new Map<string, boolean>();
/** By directory: the user's answer to our own question, which holds until Pi exits or reloads. */
const questions = new Map<string, { answer: Promise<boolean>; isApproved?: boolean }>();

/** Records and returns whether Pi asked the user to trust this directory. Call it when a session starts. */
export function noteTrustQuestion(cwd: string, sdk: Sdk): boolean {
  const wasAsked = wasAskedByPi.get(cwd) ?? sdk.hasTrustRequiringProjectResources(cwd);
  wasAskedByPi.set(cwd, wasAsked);
  return wasAsked;
}

export function trustOf(
  context: ExtensionContext,
  sdk: Sdk,
  agentDir: string,
): Pick<ParentFacts, "cwd" | "trusted" | "approved"> {
  const { cwd } = context;
  const trusted = context.isProjectTrusted();
  const isDecided = (): boolean =>
    !!piArguments(sdk).projectTrustOverride ||
    noteTrustQuestion(cwd, sdk) ||
    !!questions.get(cwd)?.isApproved ||
    hasStoredTrust(cwd, sdk, agentDir);
  return { cwd, trusted, approved: trusted && isDecided() };
}

/** What the user has told Pi about this directory, or about all projects. */
export function hasStoredTrust(cwd: string, sdk: Sdk, agentDir: string): boolean {
  const byDefault = (): string =>
    sdk.SettingsManager.create(cwd, agentDir, { projectTrusted: false }).getDefaultProjectTrust();
  return new sdk.ProjectTrustStore(agentDir).get(cwd) ?? byDefault() === "always";
}

/** Returns the function that asks the user, at most once for each project. */
export function approvalRequester({ cwd, mode }: ExtensionContext, ask: Ask): (reason: string) => Promise<boolean> {
  const confirm = async (reason: string): Promise<boolean> => {
    const message = `${reason}\n\nApproving lets ${cwd} run its commands and change your limits until Pi exits. /trust stores a decision.`;
    const signal = mode === "tui" ? new AbortController().signal : AbortSignal.timeout(RPC_TIMEOUT_MS);
    return (await ask({ kind: "confirm", callId: 0, title: "Approve this project?", message }, signal)) === true;
  };
  return async (reason) => {
    const question = questions.get(cwd) ?? { answer: confirm(reason) };
    questions.set(cwd, question);
    question.isApproved = await question.answer;
    return question.isApproved;
  };
}
