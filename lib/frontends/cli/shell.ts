import { once } from "node:events";
import type { Parent } from "../../domain/parent.ts";
import type { PermissionChecker, Restrictions } from "../../domain/permissions.ts";
import type { RunRecord, RunStatus } from "../../domain/record.ts";
import type { RunDetail } from "../../domain/views.ts";
import { agentDirectory, storageDirectory } from "../../pi/agent-directory.ts";
import type { HeadlessSession } from "../../pi/headless-session.ts";
import type { OfflinePermissions } from "../../pi/permissions/offline.ts";
import { Ledger } from "../../runs/ledger.ts";
import { callingRun } from "../../runs/service/calling-run.ts";
import type { Manager } from "../../runs/service/manager.ts";
import { RunAccess, type RunsById } from "../../runs/service/run-access.ts";
import { ignore, SubagentError } from "../../shared/errors.ts";
import { RUN_MARKER } from "../../shared/process-id.ts";
import { plain } from "../../shared/text/plain.ts";
import { RunStore } from "../../store/run-store.ts";
import { recordUserAction } from "../../store/user-actions.ts";
import { CONVERSATION, type Methods } from "../../system/rpc/methods.ts";
import { Peer } from "../../system/rpc/peer.ts";
import { checkOffline, checkRemotely } from "../../system/rpc/remote-permissions.ts";
import { RpcServer } from "../../system/rpc/server.ts";
import { isSandboxed, notInSandbox, ownRuns } from "./sandboxed.ts";

export const EXIT = { ok: 0, failed: 1, usage: 2, interrupted: 130 } as const;

const UNREACHABLE = `This command was started from a Pi that does not answer, so that Pi's permission checks cannot be made. Run it again from Pi, or unset ${CONVERSATION} to run it by itself. If pi-subagent-pool was updated, restart Pi.`;

interface ParentPi {
  peer: Peer;
  facts: Awaited<ReturnType<Methods["describeParent"]>>;
}

/** A process may open the store only once, so a manager that is loaded later takes over this store and its socket. */
interface Storage {
  access: RunAccess;
  server: RpcServer;
}

/** The context of one CLI command: its output, and a manager and a parent that are opened on first use. */
export class Shell {
  exitCode: number = EXIT.ok;
  readonly #write = process.stdout.write.bind(process.stdout);
  #interruption: AbortController | undefined;
  #conversation: Promise<ParentPi | undefined> | undefined;
  #manager: Promise<Manager> | undefined;
  #storage: Promise<Storage> | undefined;
  #ownRuns: Promise<RunsById> | undefined;
  #headless: Promise<HeadlessSession> | undefined;
  #offline: OfflinePermissions | undefined;
  /** As the parent Pi last reported them. */
  #restrictions: Restrictions | undefined;
  #isPiUnreachable = false;

  constructor() {
    // Send other writes, such as those of the user's extensions, to standard error, so that standard output is only
    // data.
    process.stdout.write = process.stderr.write.bind(process.stderr);
    for (const stream of [process.stdout, process.stderr]) stream.on("error", ignore);
  }

  /** Rejects if the pipe's reader has exited, as `head` does. */
  write(text: string | Uint8Array): Promise<void> {
    return new Promise((written, reject) => this.#write(text, (error) => (error ? reject(error) : written())));
  }

  /** Prints data as JSON, or else as text that is safe for a terminal. */
  print(data: unknown, asText: () => string, { json }: { json?: boolean }): Promise<void> {
    return this.write(`${json ? JSON.stringify(data, null, 2) : plain(asText())}\n`);
  }

  /** Makes an error from `work` exit as a failure, not as a usage error. Use it once the arguments are validated. */
  async exitAsFailureOnError<T>(work: () => Promise<T>): Promise<T> {
    return work().catch((error) => {
      this.exitCode = EXIT.failed;
      throw error;
    });
  }

  /** Adds what the runs that `work` starts have spent to the totals of the Pi whose shell this command is in. */
  async reportingUsage<T>(work: () => Promise<T>): Promise<T> {
    const spent = new Ledger();
    (await this.manager()).on("settled", ({ parent }, { spending }) => {
      // A child run's spending is part of its parent's.
      if (!parent) for (const entry of spending) spent.add(entry);
    });
    try {
      return await work();
    } finally {
      // A Pi that has gone has no totals to add to.
      await (await this.conversation())?.peer.remote.addUsage(spent.spending).catch(ignore);
    }
  }

  say(text: string): void {
    process.stderr.write(`${plain(text)}\n`);
  }

  /** Aborts on SIGINT, SIGTERM or SIGHUP. A second signal exits at once, which is as safe as any other kill. */
  interruption(): AbortSignal {
    if (this.#interruption) return this.#interruption.signal;
    const controller = new AbortController();
    const interrupt = (): void => (controller.signal.aborted ? process.exit(EXIT.interrupted) : controller.abort());
    for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(name, interrupt);
    this.#interruption = controller;
    return controller.signal;
  }

  /** The Pi whose shell this command is in, if any. */
  conversation(): Promise<ParentPi | undefined> {
    this.#conversation ??= (async () => {
      const peer = await Peer.dial(process.env[CONVERSATION], () => ({
        noteRestrictions: async (restrictions) => {
          this.#restrictions = restrictions;
        },
      }));
      // A Pi that does not answer is noted below, and `parent` then refuses to start runs.
      const facts = await peer?.remote.describeParent({}).catch(ignore);
      this.#isPiUnreachable = !!process.env[CONVERSATION] && !facts;
      // A script that sets a different agent directory runs independently of this Pi.
      if (peer && facts && facts.agentDir === agentDirectory()) return { peer, facts };
      peer?.close();
      return undefined;
    })();
    return this.#conversation;
  }

  /** The subagent whose shell this command is in, if any. */
  async callingRun(): Promise<RunRecord | undefined> {
    return process.env[RUN_MARKER] ? callingRun((await this.access()).store) : undefined;
  }

  /** Throws if a subagent is running this command. Use it for actions that only the user may take. */
  async refuseSubagent(why: string): Promise<void> {
    if (isSandboxed || (await this.callingRun())) throw new SubagentError("AGENT_FAILED", why);
  }

  /** Reads runs without loading Pi. In a sandbox, it sees only the subagent's own. */
  runs(): Promise<RunsById> {
    if (!isSandboxed) return this.access();
    this.#ownRuns ??= ownRuns();
    return this.#ownRuns;
  }

  /** Reads, controls and changes runs without loading Pi. Rejects in a sandbox. */
  async access(): Promise<RunAccess> {
    if (this.#manager) return this.#manager;
    return (await this.#openStorage()).access;
  }

  /** Loads Pi, which takes most of a second. Only a command that starts a run or a test worktree needs this. */
  manager(): Promise<Manager> {
    this.#manager ??= this.#openStorage().then(async ({ access: { store }, server }) => {
      const { createManager } = await import("../extension/engine.ts");
      return createManager({ storageDir: store.folders.root }, server, store);
    });
    return this.#manager;
  }

  async completeId(prefix: string): Promise<string> {
    return (await this.runs()).completeId(prefix);
  }

  /** Tells the model of the run's conversation what the user did, unless that model or a subagent ran this command. */
  async recordUserAction(run: RunStatus, action: string): Promise<void> {
    const isOwn = (await this.conversation())?.facts.sessionId === run.sessionId || process.env[RUN_MARKER];
    if (!isOwn) recordUserAction(await this.access(), run, action);
  }

  /** Tells Pi that this command has printed these runs' outcomes, so that it sends no follow-up for them. */
  async markSeen(runs: RunDetail[]): Promise<void> {
    const ids = runs.filter(({ state }) => state !== "running").map(({ id }) => id);
    // A Pi that has gone sends no follow-up.
    await (await this.conversation())?.peer.remote.markSeen(ids).catch(ignore);
  }

  headless(trusted?: boolean): Promise<HeadlessSession> {
    this.#headless ??= Promise.all([this.manager(), import("../../pi/headless-session.ts")]).then(
      ([{ installation }, { openHeadlessSession }]) => openHeadlessSession(installation, process.cwd(), trusted),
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
    // What failed to open has nothing to close, and the command has reported the error.
    const manager = await this.#manager?.catch(ignore);
    const storage = await this.#storage?.catch(ignore);
    const headless = await this.#headless?.catch(ignore);
    await (manager ?? storage?.access)?.dispose();
    await headless?.close();
    await this.#offline?.close();
  }

  async #openStorage(): Promise<Storage> {
    if (isSandboxed) throw notInSandbox();
    this.#storage ??= this.conversation().then((inPi) => {
      const storageDir = inPi?.facts.storageDir ?? storageDirectory(agentDirectory());
      const server = new RpcServer(storageDir);
      return { server, access: new RunAccess(new RunStore(storageDir, server.path)) };
    });
    return this.#storage;
  }

  /** The parent Pi checks tool calls. The command may outlive it, and the offline checker then takes over. */
  async #permissionsIn({ peer, facts: { permissionState } }: ParentPi): Promise<PermissionChecker | undefined> {
    if (!permissionState) return undefined;
    const { OfflinePermissions } = await import("../../pi/permissions/offline.ts");
    this.#offline ??= new OfflinePermissions(permissionState, (await this.manager()).installation);
    const offline = this.#offline;
    return {
      permissionState: () => permissionState,
      checkToolCall: async (call, ask, signal) => {
        const decision = await checkRemotely(peer, call, permissionState, signal);
        if (decision) return decision;
        const check = await checkOffline(offline, this.#restrictions, call, ask, signal);
        if (check.kind === "decided") return check.decision;
        this.#stopWithoutConversation(check.reason);
        if (!signal.aborted) await once(signal, "abort");
        throw signal.reason;
      },
    };
  }

  /** A reopened conversation cannot find this command, so it stops as at Ctrl-C, from which its work can go on. */
  #stopWithoutConversation(reason: string): void {
    if (this.interruption().aborted) return;
    this.say(`This command stops. ${reason} Open the conversation, and go on from there.`);
    this.#interruption?.abort();
  }
}
