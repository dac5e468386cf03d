import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { ContextScope, type SessionPlan } from "../../protocol/job.ts";
import { priceRefusal } from "../domain/caps.ts";
import type { VerifyResult } from "../domain/changes/verify-result.ts";
import type { Repository, SavedWork } from "../domain/changes/worktree.ts";
import type { CommandOptions, RunCommandOptions, Sandbox } from "../domain/options.ts";
import type { Cap, Parent, ParentFacts } from "../domain/parent.ts";
import type { RunRecord } from "../domain/record.ts";
import type { RunRequest, TranscriptStart } from "../domain/request.ts";
import type { Installation } from "../pi/installation.ts";
import { failureOf, messageOf, SubagentError } from "../shared/errors.ts";
import { readUserFile } from "../shared/input/user-file.ts";
import { type Configuration, isFromProject, requireApproval, whyApprovalIsNeeded } from "./approval.ts";
import { forkOf } from "./fork.ts";
import { clampToUserLimits, overlay } from "./limits.ts";
import { loadSettings } from "./load-settings.ts";
import { adapterBans } from "./mcp-adapter.ts";
import { type Catalog, resolveModel } from "./models.ts";
import { checkOutputSchema } from "./output-schema.ts";
import type { Role } from "./roles/file.ts";
import { findRole } from "./roles/find.ts";
import { appendedBy, limitSettings, requestUnder } from "./roles/limits.ts";
import { hasShell, selectorsOf } from "./roles/selectors.ts";
import { sandboxOf } from "./sandbox.ts";
import { joinSelectors, type SelectorLayer } from "./selectors.ts";
import { type ConfigLocation, type Settings, SHARED_FOLDER } from "./settings.ts";

/** The tokens of a model's context that Pi keeps free. */
const PI_RESERVE = 4096;

/** Earlier work that a run starts from: that of a run which it retries, continues or resumes. */
export interface StartingPoint {
  /** The fields that its record takes over. With an `id`, it is that same run going on. */
  record: Partial<RunRecord>;
  /** The conversation to copy into a new run. */
  transcript?: TranscriptStart;
  /** Saved changes to start from, in place of the parent's present files. */
  work?: SavedWork;
}

/** What a launch adds to its request. These win over the settings and the role. */
export interface Overrides {
  verification?: RunCommandOptions;
  settings?: Partial<Settings>;
  from?: StartingPoint;
  /** The cap of its batch, which holds beside its budget. */
  cap?: Cap;
}

/** How a caller that manages many runs, or another process, wants this one executed. */
export interface RunOptions {
  /** Default: a new one. */
  id?: string;
  /** The ID of the batch, for the record. */
  batch?: string;
  isDetached?: boolean;
  /** The caller has a concurrency limit of its own. */
  isOutsideLimit?: boolean;
  /** Runs with one key share a provider's cache. Whatever differs between them goes at the end of the prompt. */
  promptCacheKey?: string;
  recordsFileReads?: boolean;
  /** How the verify command failed in an untouched worktree. With `isFinal`, that failure does not go back to the model. */
  baseline?: VerifyResult & { isFinal?: boolean };
}

/** Everything that is decided before a run starts, as plain data. */
export interface Plan {
  request: RunRequest;
  sessionId: string | undefined;
  approved: ParentFacts["approved"];
  /** Present when a run launched this one. */
  parentRun: ParentFacts["run"];
  inherited: ParentFacts["inherited"];
  settings: Settings;
  session: SessionPlan;
  /** True if a program gave the model an address other than its registered one. */
  hasOwnAddress: boolean;
  /** The models that take over when the session's model cannot go on. */
  fallbacks: Pick<SessionPlan, "model" | "thinking">[];
  /** Present when the run gets a worktree. */
  repository: Repository | undefined;
  transcript: TranscriptStart;
  verification: Overrides["verification"];
  from: StartingPoint | undefined;
  options: RunOptions;
  warnings: string[];
}

/** What is decided before a worktree that belongs to no run is prepared. */
export interface WorktreePlan extends Pick<Plan, "settings" | "parentRun"> {
  repository: Repository;
  /** Whose shell settings apply. */
  project: Pick<SessionPlan, "agentDir" | "projectDir" | "trusted">;
  sandbox: Sandbox | undefined;
  /** The files to start from, in place of the parent's present ones. */
  work?: SavedWork;
  /** Whether those files hold runs' changes, so that an install from other files is of no use. */
  isMergedResult?: boolean;
  /** The batch whose tasks may start from the output of this command, which is the first to run there. */
  firstBuild?: { batch: string; command: string };
}

/** Refuses early what the relay would refuse at the first request. */
export function checkPrices(choices: Plan["fallbacks"], caps: (Cap | undefined)[]): void {
  for (const { model } of choices) {
    const refusal = priceRefusal(model, caps);
    if (refusal) throw new SubagentError("CONFIG_ERROR", refusal);
  }
}

/** Layers the global settings, the project's, the role and the call. It refuses whatever it can tell will not work. */
export async function planRun(
  asked: RunRequest,
  parent: Parent,
  installation: Installation,
  overrides: Overrides,
): Promise<Plan> {
  const { agentDir, sdk } = installation;
  const { cwd, trusted } = parent;
  const configured = await configure(asked, parent, agentDir, overrides);
  const { role, settings, place } = configured;
  const { approved } = place;
  const warnings = [...settings.warnings, ...(role?.warnings ?? [])];
  const request = role ? requestUnder(role, asked, settings.detach, warnings) : asked;
  const catalog = { model: parent.model, models: parent.models, sdk };
  const modelSource = request.model || !role ? "The call" : role.path;
  const { model, thinking } = resolveModel(request.model ?? role?.model, modelSource, settings.aliases, catalog);
  const { parentTools, selectors } = planTools(request, parent, configured, warnings);
  if (request.outputSchema) await checkOutputSchema(request.outputSchema);
  const repository = request.worktree ? await repositoryOf(parent, role) : undefined;

  const session: SessionPlan = {
    agentDir,
    projectDir: cwd,
    trusted,
    hasUI: parent.ask !== undefined,
    model,
    thinking: thinking ?? role?.thinking ?? parent.thinking,
    parentTools,
    parentFlags: parent.flags,
    selectors,
    contextFiles: request.contextFiles ?? role?.contextFiles ?? [...ContextScope.options],
    basePrompt: role?.replacesPrompt ? role.body : sharedSystemPrompt(place),
    isRolePrompt: role?.replacesPrompt,
    appendPrompt: role && appendedBy(role, settings),
    readsGit: role?.readsGit && hasShell(parent),
    outputSchema: request.outputSchema,
  };
  if (model.contextWindow > 0 && model.contextWindow <= PI_RESERVE)
    warnings.push(
      `Pi reserves ${PI_RESERVE} tokens of ${model.id}'s contextWindow, which leaves no room for an answer. Raise it, or leave it out.`,
    );
  const isFork = role?.context === "fork" && !overrides.from?.transcript;
  if (isFork && !parent.conversation)
    warnings.push(`${role.path} has "context: fork", but there is no conversation here.`);
  const entries = isFork ? forkOf((await parent.conversation?.()) ?? []) : "";
  const fallbacks = fallbacksOf(session, settings, catalog, warnings);
  // A child run is also under the budgets of the runs above it, so the relay decides for it.
  if (!parent.run) checkPrices([session, ...fallbacks], [settings.budget, overrides.cap]);
  return {
    fallbacks,
    request,
    sessionId: parent.sessionId,
    approved,
    parentRun: parent.run,
    inherited: parent.inherited,
    settings,
    session,
    hasOwnAddress: parent.models.find(model.provider, model.id)?.baseUrl !== model.baseUrl,
    repository,
    warnings,
    verification: Object.keys(overrides.verification ?? {}).length > 0 ? overrides.verification : undefined,
    from: overrides.from,
    options: {},
    transcript: overrides.from?.transcript ?? { version: sdk.CURRENT_SESSION_VERSION, entries },
  };
}

/** Plans a worktree for commands alone, under the same settings and approval as a run's. It needs no model. */
export async function planWorktree(
  repository: Repository,
  parent: Parent,
  { agentDir }: Installation,
  options: Pick<CommandOptions, "install" | "sandbox">,
): Promise<WorktreePlan> {
  const asked = { prompt: "", worktree: "test" };
  // The caller brings the commands, so the project's own verify command needs no approval.
  const overrides = { verification: options, settings: { verify: undefined } };
  const { settings } = await configure(asked, parent, agentDir, overrides);
  return {
    repository,
    settings,
    parentRun: parent.run,
    project: { agentDir, projectDir: parent.cwd, trusted: parent.trusted },
    sandbox: sandboxOf({ settings, from: undefined, inherited: parent.inherited }),
  };
}

interface Configured extends Configuration {
  place: ConfigLocation;
  /** Present for an unapproved project: the configuration without its files. */
  users?: Configuration;
}

/** The tools on offer, and every selector that the run must pass. */
function planTools(
  request: RunRequest,
  parent: Parent,
  { role, settings, users }: Configured,
  warnings: string[],
): Pick<SessionPlan, "parentTools" | "selectors"> {
  const mayDelegate = (parent.inherited?.depth ?? 0) + 1 < settings.maxDepth;
  const ofRole = role && selectorsOf(role, parent, mayDelegate, request.tools);
  warnings.push(...(ofRole?.warnings ?? []));
  const parentTools = ofRole?.offered ?? parent.tools;
  const roleLayers = ofRole ? [ofRole.layer] : [];
  const call: SelectorLayer = { ...request, base: parent.cwd, source: "The call", unknownTools: "refuse" };
  const joined = joinSelectors([...settings.layers, ...roleLayers, call], parentTools, warnings);

  const restrictions = [...(parent.inherited?.limits ?? [])];
  if (users) {
    // The run must also pass the selectors as they would be without the project's, so those can only take away.
    const usersLayers = [...users.settings.layers, ...(users.role ? roleLayers : []), call];
    restrictions.push(joinSelectors(usersLayers, parentTools, []));
  }
  restrictions.push(...(ofRole?.bans ?? []), joined);
  return { parentTools, selectors: [...adapterBans(restrictions, parentTools, warnings), ...restrictions] };
}

/** The role and the settings, once the user has approved what needs it. */
async function configure(
  asked: RunRequest,
  parent: Parent,
  agentDir: string,
  overrides: Overrides,
): Promise<Configured> {
  const { cwd, trusted, approved } = parent;
  const place: ConfigLocation = { agentDir, cwd, trusted, approved };
  if (parent.refusal) throw new SubagentError("CONFIG_ERROR", parent.refusal);
  if (!existsSync(cwd))
    throw new SubagentError(
      "AGENT_FAILED",
      `The run's directory, ${cwd}, no longer exists. Restore it, or launch a new run.`,
    );

  const role = asked.role === undefined ? undefined : findRole(asked.role, place);
  const settings = settingsFor(place, role, overrides, parent);
  if (!trusted || approved) return { role, settings, place };
  const users = withoutProject(place, role, overrides, parent);
  const reason = whyApprovalIsNeeded(asked, { role, settings }, users, place);
  if (!reason) return { role, settings: clampToUserLimits(settings, users.settings), users, place };
  await requireApproval(reason, parent);
  return configure(asked, { ...parent, approved: true }, agentDir, overrides);
}

function settingsFor(
  place: ConfigLocation,
  role: Role | undefined,
  overrides: Overrides,
  { inherited }: Parent,
): Settings {
  // These two differ between a batch's tasks, which share their settings. They stay in the plan's `verification`.
  const { scope, verifyVariables, ...options } = overrides.verification ?? {};
  const { install, ...verification } = options;
  const settings = [role?.settings, verification, overrides.settings].reduce<Settings>(overlay, loadSettings(place));
  if (install) settings.worktreeSetup = { ...settings.worktreeSetup, install };
  settings.maxDepth = inherited?.maxDepth ?? settings.maxDepth;
  if (role) limitSettings(settings, role);
  return settings;
}

/** What the run would have from the user's own files and the call alone. */
function withoutProject(
  place: ConfigLocation,
  given: Role | undefined,
  overrides: Overrides,
  parent: Parent,
): Configuration {
  const role = given && !isFromProject(given, place) ? given : undefined;
  return { role, settings: settingsFor({ ...place, trusted: false }, role, overrides, parent) };
}

async function repositoryOf({ cwd, run }: Parent, role: Role | undefined): Promise<Repository> {
  const { findRepository } = await import("../git/repository.ts");
  try {
    return await findRepository(run?.worktree ? resolve(run.worktree.path, run.worktree.prefix) : cwd);
  } catch (cause) {
    if (!role?.worktree) throw cause;
    const { code, message } = failureOf(cause, "WORKTREE_FAILED");
    throw new SubagentError(code, `${role.path} has "isolation: worktree". ${message}`, { cause });
  }
}

/** A fallback model that cannot be used is no reason to refuse a run that may never need it. */
function fallbacksOf(first: SessionPlan, settings: Settings, catalog: Catalog, warnings: string[]): Plan["fallbacks"] {
  return (settings.fallbackModels ?? []).flatMap((reference) => {
    try {
      const { model, thinking = first.thinking } = resolveModel(reference, "fallbackModels", settings.aliases, catalog);
      return model.provider === first.model.provider && model.id === first.model.id ? [] : [{ model, thinking }];
    } catch (error) {
      warnings.push(messageOf(error));
      return [];
    }
  });
}

function sharedSystemPrompt({ agentDir, cwd, trusted }: ConfigLocation): string | undefined {
  const homes = [...(trusted ? [join(cwd, ".pi")] : []), join(homedir(), ".pi"), agentDir];
  const path = homes.map((home) => join(home, SHARED_FOLDER, "SYSTEM.md")).find((file) => existsSync(file));
  try {
    return path && readUserFile(path);
  } catch (error) {
    throw new SubagentError("CONFIG_ERROR", `${path}: ${messageOf(error)}.`, { cause: error });
  }
}
