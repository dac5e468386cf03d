import { isAbsolute } from "node:path";
import type { AgentSession } from "@earendil-works/pi-coding-agent";
import { ignore } from "../../../protocol/errors.ts";
import type { Ruling } from "../../../protocol/messages.ts";
import { within } from "../../../protocol/waiting.ts";
import type { Installation } from "../../launch/installation.ts";
import type { Ask, Gate, GatedCall, GateSeed } from "../../shapes/gate.ts";
import { LiveGate } from "./live.ts";

const SHUTDOWN_MS = 2000;

/** Rules for a parent that has gone: its gates, loaded when first needed, with what they had saved in its conversation. */
export class StandIn implements Gate {
  readonly #seed: GateSeed;
  readonly #installation: Installation;
  #session: Promise<AgentSession> | undefined;

  constructor(seed: GateSeed, installation: Installation) {
    this.#seed = seed;
    this.#installation = installation;
  }

  async judge(call: GatedCall, ask: Ask, signal: AbortSignal): Promise<Ruling> {
    const { extensions, isLive } = this.#seed;
    if (extensions.length === 0) return {};
    this.#session ??= this.#open();
    const { extensionRunner } = await this.#session;
    const ruling = await new LiveGate(extensionRunner, this.#installation.sdk).judge(call, ask, signal);
    const warning = `Its conversation was closed, so these extensions judged its tool calls by what they had saved there at its launch, and not by what they held only in memory: ${extensions.join(", ")}.`;
    return isLive ? { ...ruling, warnings: [warning, ...(ruling.warnings ?? [])] } : ruling;
  }

  seed(): GateSeed {
    return this.#seed;
  }

  async close(): Promise<void> {
    const session = await this.#session?.catch(ignore);
    if (!session) return;
    await within(SHUTDOWN_MS, session.extensionRunner.emit({ type: "session_shutdown", reason: "quit" }).catch(ignore));
    session.dispose();
  }

  async #open(): Promise<AgentSession> {
    const { sdk, agentDir } = this.#installation;
    const { cwd, trusted, extensions, flags, entries } = this.#seed;
    const settingsManager = sdk.SettingsManager.inMemory({}, { projectTrusted: trusted });
    const resourceLoader = new sdk.DefaultResourceLoader({
      ...{ noExtensions: true, noSkills: true, noPromptTemplates: true, noThemes: true, noContextFiles: true },
      cwd,
      agentDir,
      settingsManager,
      // One that a host gave as a function has no file.
      additionalExtensionPaths: extensions.filter((path) => isAbsolute(path)),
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
    await session.bindExtensions({ mode: "print" });
    return session;
  }
}
