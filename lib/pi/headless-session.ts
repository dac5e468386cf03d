import type {
  AgentSession,
  ExtensionAPI,
  InlineExtension,
  LoadExtensionsResult,
} from "@earendil-works/pi-coding-agent";
import type { Parent } from "../domain/parent.ts";
import { within } from "../shared/async.ts";
import { ignore } from "../shared/errors.ts";
import {
  builtInExtensions,
  configureHttp,
  isUsedUnprompted,
  piFile,
  withoutNeedlessShutdowns,
} from "../shared/pi/start-up.ts";
import { parentOf } from "./capture-session.ts";
import type { Installation } from "./installation.ts";
import { hasStoredTrust } from "./trust.ts";

const SHUTDOWN_MS = 2000;
const LLAMA = "llama.cpp";

/** The parent for a program with no Pi running: a session like the one `pi` would start, which is never prompted. */
export interface HeadlessSession {
  parent(activeTools?: readonly string[]): Parent;
  /** Extensions that failed to load, and the like. */
  problems: string[];
  close(): Promise<void>;
}

export async function openHeadlessSession(
  installation: Installation,
  cwd: string,
  trusted = hasStoredTrust(cwd, installation.sdk, installation.agentDir),
): Promise<HeadlessSession> {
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
    extensionsOverride: (loaded: LoadExtensionsResult) => withoutNeedlessShutdowns(loaded, isUsedUnprompted),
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
      ...parentOf(session.extensionRunner.createContext(), installation, api, activeTools),
      approved: trusted,
      sessionId: undefined,
      conversation: undefined,
    }),
    problems: [
      ...services.diagnostics.map(({ message }) => message),
      ...extensionsResult.errors.map(({ path, error }) => `${path}: ${error}`),
    ],
    async close() {
      await closeSession(session);
      // A refresh may have replaced a single-use token, which must reach the disk before the program exits.
      await services.modelRuntime.settleCredentialWrites();
    },
  };
}

/** Loads the llama.cpp provider only if it is configured: it is outside Pi's bundle and takes a second to import. */
async function llamaIfUsed({ sdk, agentDir }: Installation): Promise<InlineExtension[]> {
  if (!process.env.LLAMA_BASE_URL && !sdk.readStoredCredential(LLAMA, `${agentDir}/auth.json`)) return [];
  return [
    { name: LLAMA, builtin: true, factory: (await import(piFile(sdk, "dist/extensions/llama/index.js"))).default },
  ];
}

/** Gives the session's extensions a limited time to shut down, and then disposes of the session. */
export async function closeSession(session: AgentSession): Promise<void> {
  // An extension's failure to shut down must not keep the session open.
  await within(SHUTDOWN_MS, session.extensionRunner.emit({ type: "session_shutdown", reason: "quit" }).catch(ignore));
  session.dispose();
}
