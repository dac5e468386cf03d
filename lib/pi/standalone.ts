import type { ExtensionAPI, InlineExtension, LoadExtensionsResult } from "@earendil-works/pi-coding-agent";
import { ignore } from "../../protocol/errors.ts";
import { builtInExtensions, configureHttp, piFile } from "../../protocol/pi-start-up.ts";
import { within } from "../../protocol/waiting.ts";
import type { Installation } from "../launch/installation.ts";
import type { Parent } from "../shapes/parent.ts";
import { parentOf } from "./capture-session.ts";

const SHUTDOWN_MS = 2000;
const LLAMA = "llama.cpp";

/** The parent for a program with no Pi running: a session like the one `pi` would start, which is never prompted. */
export interface Standalone {
  parent(activeTools?: readonly string[]): Parent;
  /** Extensions that failed to load, and the like. */
  problems: string[];
  close(): Promise<void>;
}

export async function openStandalone(
  installation: Installation,
  cwd: string,
  trusted = isTrusted(installation, cwd),
): Promise<Standalone> {
  const { sdk, agentDir } = installation;
  const settingsManager = sdk.SettingsManager.create(cwd, agentDir, { projectTrusted: trusted });
  await configureHttp(sdk, settingsManager, { always: true });
  let api: ExtensionAPI | undefined;
  const capture = (given: ExtensionAPI): void => {
    api = given;
  };
  const extensionFactories = [...builtInExtensions(sdk), ...(await llamaIfUsed(installation)), capture];
  const resourceLoaderOptions = {
    extensionFactories,
    extensionsOverride: withoutNeedlessShutdowns,
    noSkills: true,
    noPromptTemplates: true,
    noThemes: true,
    noContextFiles: true,
  };
  sdk.initTheme();
  const services = await sdk.createAgentSessionServices({ cwd, agentDir, settingsManager, resourceLoaderOptions });
  const { session, extensionsResult } = await sdk.createAgentSessionFromServices({
    services,
    sessionManager: sdk.SessionManager.inMemory(cwd),
  });
  await session.bindExtensions({ mode: "print" });

  return {
    parent: (activeTools) => ({
      ...parentOf(session.extensionRunner.createContext(), sdk, api, activeTools),
      sessionId: undefined,
      conversation: undefined,
    }),
    problems: [
      ...services.diagnostics.map(({ message }) => message),
      ...extensionsResult.errors.map(({ path, error }) => `${path}: ${error}`),
    ],
    async close() {
      await within(
        SHUTDOWN_MS,
        session.extensionRunner.emit({ type: "session_shutdown", reason: "quit" }).catch(ignore),
      );
      session.dispose();
      // A refresh may have replaced a single-use token, which must reach the disk before the program exits.
      await services.modelRuntime.settleCredentialWrites();
    },
  };
}

/**
 * This session is never prompted, so only a provider, a gate or a `session_start` handler can have opened anything.
 * Any other extension would take the shutdown to mean that the user has quit, and might commit their work.
 */
function withoutNeedlessShutdowns(loaded: LoadExtensionsResult): LoadExtensionsResult {
  const { runtime } = loaded;
  const providers = [
    ...runtime.pendingProviderRegistrations,
    ...runtime.pendingNativeProviderRegistrations,
    ...runtime.pendingVirtualModelRegistrations,
  ];
  for (const { path, handlers } of loaded.extensions) {
    const isProvider = providers.some(({ extensionPath }) => extensionPath === path);
    if (!isProvider && !handlers.has("session_start") && !handlers.has("tool_call"))
      handlers.delete("session_shutdown");
  }
  return loaded;
}

/** What the user has told Pi. With no decision, and no one to ask, a project is not trusted. */
function isTrusted({ sdk, agentDir }: Installation, cwd: string): boolean {
  const byDefault = sdk.SettingsManager.create(cwd, agentDir, { projectTrusted: false }).getDefaultProjectTrust();
  return new sdk.ProjectTrustStore(agentDir).get(cwd) ?? byDefault === "always";
}

/** It is outside Pi's bundle and takes a second to import. */
async function llamaIfUsed({ sdk, agentDir }: Installation): Promise<InlineExtension[]> {
  if (!process.env.LLAMA_BASE_URL && !sdk.readStoredCredential(LLAMA, `${agentDir}/auth.json`)) return [];
  return [
    { name: LLAMA, builtin: true, factory: (await import(piFile(sdk, "dist/extensions/llama/index.js"))).default },
  ];
}
