import { stat } from "node:fs/promises";
import { isAbsolute } from "node:path";
import type { AgentSession } from "@earendil-works/pi-coding-agent";
import type { PermissionDecision } from "../../../protocol/messages.ts";
import type { Ask, CallToCheck, PermissionChecker, PermissionState } from "../../domain/permissions.ts";
import { ignore } from "../../shared/errors.ts";
import { closeSession } from "../headless-session.ts";
import type { Installation } from "../installation.ts";
import { SessionPermissions, savedEntries } from "./session.ts";

interface Loaded {
  session: AgentSession;
  /** The tools that the extensions turned off as they started. */
  turnedOff: string[];
}

/** Checks tool calls after the parent has exited, by loading its extensions with the state that they had saved. */
export class OfflinePermissions implements PermissionChecker {
  readonly #permissionState: PermissionState;
  readonly #installation: Installation;
  /** `savedAt` is the modification time of the conversation's file when the session was loaded. */
  #loaded: { session: Promise<Loaded>; savedAt: number | undefined } | undefined;

  constructor(permissionState: PermissionState, installation: Installation) {
    this.#permissionState = permissionState;
    this.#installation = installation;
  }

  async checkToolCall(call: CallToCheck, ask: Ask, signal: AbortSignal): Promise<PermissionDecision> {
    const { extensions, sessionFile } = this.#permissionState;
    if (extensions.length === 0) return {};
    // An inline extension was passed to Pi as a function, so there is no file to load it from.
    const inline = extensions.find((path) => !isAbsolute(path));
    if (inline) {
      const reason = `Extension ${inline} checks this run's tool calls, and the program that had it has ended.`;
      return { block: { reason, terminate: true } };
    }
    // The user may have opened the conversation again, and changed a mode. Without a readable file, the entries that
    // were captured at the launch are used.
    const savedAt = sessionFile === undefined ? undefined : (await stat(sessionFile).catch(ignore))?.mtimeMs;
    if (!this.#loaded || this.#loaded.savedAt !== savedAt)
      this.#loaded = {
        savedAt,
        session: this.close().then(() => this.#open(savedAt === undefined ? undefined : sessionFile)),
      };
    const { session, turnedOff } = await this.#loaded.session;
    const activeTools = (): string[] => (turnedOff.includes(call.toolName) ? [] : [call.toolName]);
    const permissions = new SessionPermissions(session.extensionRunner, this.#installation.sdk, activeTools);
    return permissions.checkToolCall(call, ask, signal);
  }

  permissionState(): PermissionState {
    return this.#permissionState;
  }

  async close(): Promise<void> {
    // A failure to load has already blocked the call that needed the session.
    const loaded = await this.#loaded?.session.catch(ignore);
    if (loaded) await closeSession(loaded.session);
  }

  async #open(sessionFile: string | undefined): Promise<Loaded> {
    const { sdk, agentDir } = this.#installation;
    const { cwd, trusted, extensions, flags } = this.#permissionState;
    const entries = sessionFile
      ? savedEntries(sdk.SessionManager.open(sessionFile).getBranch())
      : this.#permissionState.entries;
    const settingsManager = sdk.SettingsManager.inMemory({}, { projectTrusted: trusted });
    const resourceLoader = new sdk.DefaultResourceLoader({
      ...{ noExtensions: true, noSkills: true, noPromptTemplates: true, noThemes: true, noContextFiles: true },
      cwd,
      agentDir,
      settingsManager,
      additionalExtensionPaths: extensions,
    });
    await resourceLoader.reload();
    const { errors, runtime } = resourceLoader.getExtensions();
    if (errors[0]) throw new Error(`Extension ${errors[0].path} failed, which blocks the call: ${errors[0].error}`);
    for (const [name, value] of flags) runtime.flagValues.set(name, value);
    const sessionManager = sdk.SessionManager.inMemory(cwd);
    for (const { customType, data } of entries) sessionManager.appendCustomEntry(customType, data);
    const { session } = await sdk.createAgentSession({
      cwd,
      agentDir,
      settingsManager,
      resourceLoader,
      sessionManager,
    });
    const before = session.getActiveToolNames();
    await session.bindExtensions({ mode: "print" });
    return { session, turnedOff: before.filter((tool) => !session.getActiveToolNames().includes(tool)) };
  }
}
