import type {
  ExtensionContext,
  ExtensionRunner,
  SessionEntry,
  ToolCallEventResult,
} from "@earendil-works/pi-coding-agent";
import type { PermissionDecision } from "../../../protocol/messages.ts";
import type { Parent } from "../../domain/parent.ts";
import {
  type Ask,
  type CallToCheck,
  isTurnedOff,
  type PermissionChecker,
  type PermissionState,
  type Restrictions,
  turnedOffDecision,
} from "../../domain/permissions.ts";
import { ignore, messageOf } from "../../shared/errors.ts";
import { dialogsOver, keyOf, notifyOver } from "../../shared/pi/dialogs.ts";
import type { Sdk } from "../../shared/pi/sdk.ts";
import { newOwner } from "../../system/processes/owners.ts";
import { permissionExtensions, runnerOf } from "../internals.ts";
import { choicesIn, noteChoice } from "./answers.ts";
import { duringCheck } from "./kept-ui.ts";
import { type ExtensionMemory, memoryOf } from "./memory.ts";

const UNREACHABLE =
  "The parent's permission checks cannot be reached, so no subagent may start. If a program made this context, pass on the one that Pi gave it. Otherwise this version of Pi is not supported: update pi-subagent-pool.";

/** Builds a permission checker from the session's own handlers, so that each check sees their current state. */
export function permissionsOf(
  context: ExtensionContext,
  sdk: Sdk,
  activeTools?: () => string[],
): Pick<Parent, "permissions" | "refusal"> {
  // A program with no Pi session passes a hand-made context, which has no handlers to consult.
  if (!context.isIdle) return {};
  const runner = runnerOf(context, sdk);
  if (runner) return { permissions: new SessionPermissions(runner, sdk, activeTools) };
  // New launches are refused, but runs launched earlier may still ask for a check. Block their calls.
  const permissionState = { cwd: context.cwd, trusted: false, isLive: true, extensions: [], flags: [], entries: [] };
  const checkToolCall = async (): Promise<PermissionDecision> => ({ block: { reason: UNREACHABLE, terminate: true } });
  return {
    refusal: UNREACHABLE,
    permissions: { checkToolCall, permissionState: () => ({ ...permissionState, owner: newOwner() }) },
  };
}

export class SessionPermissions implements PermissionChecker {
  readonly #runner: ExtensionRunner;
  readonly #memory: ExtensionMemory;
  readonly #sdk: Sdk;
  readonly #activeTools: (() => string[]) | undefined;
  /** A copy of the context's values, so that the handlers still work for a run that outlives a reload. */
  readonly #context: ExtensionContext;
  readonly #trusted: boolean;
  #lastActive: string[] | undefined;

  constructor(runner: ExtensionRunner, sdk: Sdk, activeTools?: () => string[]) {
    this.#runner = runner;
    this.#memory = memoryOf(runner);
    this.#sdk = sdk;
    this.#activeTools = activeTools;
    this.#context = { ...runner.createContext() };
    this.#trusted = this.#context.isProjectTrusted();
  }

  async checkToolCall(call: CallToCheck, ask: Ask, signal: AbortSignal): Promise<PermissionDecision> {
    const { toolName, toolCallId, parentToolCallId, runId } = call;
    if (isTurnedOff(call, this.restrictions())) return turnedOffDecision(call);
    const extensions = permissionExtensions(this.#runner);
    if (extensions.length === 0) return {};

    const decision: PermissionDecision = { answers: choicesIn(this.#context.ui) };
    const context = this.#contextFor(call, decision, ask, signal);
    const input: unknown = JSON.parse(call.input);
    const event = { type: "tool_call", toolName, toolCallId, parentToolCallId, input, subagentRun: runId };
    for (const { path, handlers } of extensions) {
      for (const handler of [...(handlers.get("tool_call") ?? [])]) {
        try {
          const result = (await duringCheck(context.ui, () => handler(event, context))) as
            | ToolCallEventResult
            | undefined;
          if (result?.block) decision.block = { reason: result.reason, terminate: result.terminate };
        } catch (error) {
          decision.block = { reason: `Extension ${path} failed, which blocks the call: ${messageOf(error)}` };
        }
        if (!decision.block) continue;
        this.#memory.noteUse(path);
        return decision;
      }
    }
    const rewritten = JSON.stringify(input);
    return rewritten === call.input ? decision : { ...decision, input: rewritten };
  }

  permissionState(): PermissionState {
    const { cwd, sessionManager } = this.#context;
    const extensions = permissionExtensions(this.#runner).map(({ path }) => path);
    const entries = savedEntries(extensions.length > 0 ? sessionManager.getBranch() : []);
    const flags = [...this.#runner.getFlagValues()];
    // A headless session has no messages and no UI, so it does not count as live.
    const isLive = sessionManager.getBranch().some(({ type }) => type === "message") || this.#context.hasUI;
    const sessionFile = sessionManager.getSessionFile();
    const restrictions = this.restrictions();
    return {
      cwd,
      trusted: this.#trusted,
      isLive,
      owner: newOwner(),
      extensions,
      flags,
      entries,
      sessionFile,
      restrictions,
    };
  }

  restrictions(): Restrictions {
    try {
      this.#lastActive = this.#activeTools?.();
    } catch {
      // The session has been replaced, so keep using its last known tools.
    }
    return {
      hasHandlers: permissionExtensions(this.#runner).length > 0,
      usableTools: this.#lastActive,
      heldInMemory: this.#memory.holders,
    };
  }

  onRestrictionsChange(listener: () => void): () => void {
    this.#memory.on("change", listener);
    return () => this.#memory.off("change", listener);
  }

  /** Builds the handlers' context: the parent's conversation, with the run's directory, dialogs and abort. */
  #contextFor(
    { cwd, hasUI, callId }: CallToCheck,
    decision: PermissionDecision,
    ask: Ask,
    signal: AbortSignal,
  ): ExtensionContext {
    const { sessionManager, modelRegistry, ui } = this.#context;
    const unbound = new this.#sdk.ExtensionRunner([], {} as never, cwd, sessionManager as never, modelRegistry);
    const dialogs = dialogsOver(async (wording, options) => {
      const cancelled = options?.signal ? AbortSignal.any([signal, options.signal]) : signal;
      const answer = await ask({ ...wording, callId, timeout: options?.timeout }, cancelled);
      decision.answers = { ...decision.answers, [keyOf(wording)]: { answer } };
      noteChoice(ui, wording, answer);
      return answer;
    });
    const notify = notifyOver((text) => {
      decision.warnings = [...(decision.warnings ?? []), text];
    });
    const abort = (): void => {
      decision.block = { reason: "An extension of the parent's aborted this call.", terminate: true };
    };
    return {
      ...this.#context,
      cwd,
      hasUI,
      signal,
      mode: hasUI ? "rpc" : "print",
      ui: { ...unbound.getUIContext(), ...(hasUI && dialogs), notify },
      isProjectTrusted: () => this.#trusted,
      abort,
      shutdown: abort,
      compact: ignore,
    };
  }
}

export function savedEntries(branch: SessionEntry[]): PermissionState["entries"] {
  return branch.flatMap((entry) =>
    entry.type === "custom" ? [{ customType: entry.customType, data: entry.data }] : [],
  );
}
