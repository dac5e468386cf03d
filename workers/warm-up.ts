import { devNull } from "node:os";
import { dirname } from "node:path";
import { fileURLToPath } from "node:url";
import type { Api, Model } from "@earendil-works/pi-ai";
import type { Sdk } from "../lib/shared/pi/sdk.ts";
import type { AttemptHost } from "../protocol/endpoints.ts";
import type { Job } from "../protocol/job.ts";
import type { Ending } from "../protocol/outcome.ts";
import { WorkerAttempt } from "./attempt.ts";
import { PartialMessage } from "./relay/partial-message.ts";

const EXTENSION = fileURLToPath(new URL("empty-extension.js", import.meta.url));
const MODEL = { id: "warm-up", provider: "warm-up", api: "warm-up", contextWindow: 1e6, input: ["text"] } as Model<Api>;

/**
 * Runs a dummy attempt that calls no model and loads no user code. A worker's first attempt spends an extra tenth
 * of a second on imports and compilation, so an idle worker does that work in advance.
 */
export async function warmUp(sdk: Sdk): Promise<Ending | undefined> {
  let outcome: Ending | undefined;
  const read = { type: "toolCall" as const, id: "read", name: "read", arguments: { path: EXTENSION } };
  const replies = [[read], [{ type: "text" as const, text: "Ready." }]];
  const nothing = async (): Promise<undefined> => undefined;
  const host: AttemptHost = {
    stream: async () => ({ message: { ...new PartialMessage(MODEL).message, content: replies.shift() ?? [] } }),
    async settle(result) {
      outcome = result;
      return { type: "over" };
    },
    report: nothing,
    callRuntime: nothing,
    delegate: async () => ({ content: [], details: undefined }),
    ask: nothing,
    checkToolCall: async () => ({}),
    lockFile: nothing,
    takeTurn: async () => {},
    cancel: nothing,
  };
  await new WorkerAttempt(sdk, jobIn(dirname(EXTENSION)), host).run();
  return outcome;
}

function jobIn(directory: string): Job {
  const switches = { noExtensions: true, noSkills: true, noMcp: false, noContextFiles: true };
  return {
    runId: "warm-up",
    sessionName: "warm-up",
    session: {
      agentDir: directory,
      projectDir: directory,
      trusted: false,
      hasUI: false,
      model: MODEL,
      thinking: "off",
      parentTools: { active: ["read", "bash", "edit", "write"], indirect: [], pendingNamespaces: [] },
      parentFlags: {
        ...switches,
        extensions: [EXTENSION, "builtin:codemode", "builtin:tool-search"],
        skills: [],
        extensionFlags: [],
      },
      selectors: [],
      contextFiles: [],
    },
    cwd: directory,
    env: { ...process.env },
    catalog: [],
    task: { text: "Warm up." },
    steering: { held: 0, later: [] },
    delegation: [],
    transcriptPath: devNull,
    logPath: devNull,
    graceMs: 1000,
    isShared: false,
  };
}
