import { resolve } from "node:path";
import type { Parent } from "../domain/parent.ts";
import type { PermissionChecker } from "../domain/permissions.ts";
import type { RunRecord, RunStatus } from "../domain/record.ts";
import type { RunDetail } from "../domain/views.ts";
import { createManager } from "../extension/engine.ts";
import { type HeadlessSession, openHeadlessSession } from "../pi-adapter/headless-session.ts";
import { findSdk } from "../pi-adapter/installation.ts";
import { OfflinePermissions } from "../pi-adapter/permissions/offline.ts";
import type { Methods } from "../rpc/methods.ts";
import { CONVERSATION } from "../rpc/methods.ts";
import { Peer } from "../rpc/peer.ts";
import { checkRemotely } from "../rpc/remote-permissions.ts";
import type { Manager } from "../runs/manager.ts";
import { ignore, SubagentError } from "../shared/errors.ts";
import { RUN_MARKER } from "../shared/process-id.ts";
import { recordUserAction } from "../store/user-actions.ts";
import { plain } from "../text/plain.ts";

export const EXIT = { ok: 0, failed: 1, usage: 2, interrupted: 130 } as const;

const UNREACHABLE = `This command was started from a Pi that does not answer, so that Pi's permission checks cannot be made. Run it again from Pi, or unset ${CONVERSATION} to run it by itself.`;

interface ParentPi {
  peer: Peer;
  facts: Awaited<ReturnType<Methods["describeParent"]>>;
}

/** What every command has: its output, and a manager and a parent that are opened when first asked for. */
export class Shell {
  exitCode: number = EXIT.ok;
  readonly #write = process.stdout.write.bind(process.stdout);
  #interruption: AbortSignal | undefined;
  #conversation: Promise<ParentPi | undefined> | undefined;
  #manager: Promise<Manager> | undefined;
  #headless: Promise<HeadlessSession> | undefined;
  #offline: OfflinePermissions | undefined;
  #isPiUnreachable = false;

  constructor() {
    // Standard output is for data alone, whatever the user's extensions print.
    process.stdout.write = process.stderr.write.bind(process.stderr);
    process.stdout.on("error", ignore);
  }

  /** Rejects if the reader has gone, as `head` does. */
  write(text: string | Uint8Array): Promise<void> {
    return new Promise((written, reject) => this.#write(text, (error) => (error ? reject(error) : written())));
  }

  /** Prints data as JSON, or else as text that is safe for a terminal. */
  print(data: unknown, asText: () => string, { json }: { json?: boolean }): Promise<void> {
    return this.write(`${json ? JSON.stringify(data, null, 2) : plain(asText())}\n`);
  }

  /** From here on the usage was right, so a refusal is a failure. */
  async failingOnRefusal<T>(work: () => Promise<T>): Promise<T> {
    return work().catch((error) => {
      this.exitCode = EXIT.failed;
      throw error;
    });
  }

  say(text: string): void {
    process.stderr.write(`${plain(text)}\n`);
  }

  /** Aborts at Ctrl-C and the like. A second signal ends the process at once, which is as safe as any other kill. */
  interruption(): AbortSignal {
    if (this.#interruption) return this.#interruption;
    const controller = new AbortController();
    const interrupt = (): void => (controller.signal.aborted ? process.exit(EXIT.interrupted) : controller.abort());
    for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(name, interrupt);
    this.#interruption = controller.signal;
    return controller.signal;
  }

  /** The Pi whose shell this command is in, if any. */
  conversation(): Promise<ParentPi | undefined> {
    this.#conversation ??= (async () => {
      const peer = await Peer.dial(process.env[CONVERSATION]);
      const facts = await peer?.remote.describeParent({}).catch(ignore);
      this.#isPiUnreachable = !!process.env[CONVERSATION] && !facts;
      // A script may have been given an agent directory of its own.
      if (peer && facts && facts.agentDir === resolve((await findSdk()).getAgentDir())) return { peer, facts };
      return void peer?.close();
    })();
    return this.#conversation;
  }

  /** The subagent whose shell this command is in, if any. */
  async shellOwner(): Promise<RunRecord | undefined> {
    const id = process.env[RUN_MARKER];
    if (!id) return undefined;
    // A script may have been given a store of its own. Any other failure must not make it the user's shell.
    const unlessUnknown = (error: SubagentError): undefined => {
      if (error.code !== "RUN_NOT_FOUND") throw error;
    };
    return (await (await this.manager()).find(id).catch(unlessUnknown))?.record;
  }

  /** A subagent's shell is not the user's. */
  async refuseSubagent(why: string): Promise<void> {
    if (await this.shellOwner()) throw new SubagentError("AGENT_FAILED", why);
  }

  manager(): Promise<Manager> {
    this.#manager ??= this.conversation().then((inPi) => createManager({ storageDir: inPi?.facts.storageDir }));
    return this.#manager;
  }

  async id(start: string): Promise<string> {
    return (await this.manager()).completeId(start);
  }

  /** Tells the run's model, unless this command is the model's own. */
  async recordUserAction(run: RunStatus, action: string): Promise<void> {
    const isOwn = (await this.conversation())?.facts.sessionId === run.sessionId || process.env[RUN_MARKER];
    if (!isOwn) recordUserAction(await this.manager(), run, action);
  }

  /** The conversation needs no follow-up for what its own command has printed. */
  async noteSeen(runs: RunDetail[]): Promise<void> {
    const ids = runs.filter(({ state }) => state !== "running").map(({ id }) => id);
    await (await this.conversation())?.peer.remote.markSeen(ids).catch(ignore);
  }

  headless(trusted?: boolean): Promise<HeadlessSession> {
    this.#headless ??= this.manager().then(({ installation }) =>
      openHeadlessSession(installation, process.cwd(), trusted),
    );
    return this.#headless;
  }

  async parent(trusted?: boolean): Promise<Parent> {
    const inPi = await this.conversation();
    const { parent, problems } = await this.headless(inPi ? inPi.facts.trusted : trusted);
    for (const problem of problems) this.say(`Warning: ${problem}`);
    if (!inPi) return this.#isPiUnreachable ? { ...parent(), refusal: UNREACHABLE } : parent();
    return { ...parent(), ...inPi.facts, permissions: await this.#permissionsIn(inPi) };
  }

  async close(): Promise<void> {
    await (await this.#manager?.catch(ignore))?.dispose();
    await (await this.#headless?.catch(ignore))?.close();
    await this.#offline?.close();
  }

  /** The command may outlive that Pi. */
  async #permissionsIn({ peer, facts: { permissionState } }: ParentPi): Promise<PermissionChecker | undefined> {
    if (!permissionState) return undefined;
    this.#offline ??= new OfflinePermissions(permissionState, (await this.manager()).installation);
    const offline = this.#offline;
    return {
      permissionState: () => permissionState,
      checkToolCall: async (call, ask, signal) =>
        (await checkRemotely(peer, call, permissionState)) ?? offline.checkToolCall(call, ask, signal),
    };
  }
}
