import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { resolve } from "node:path";
import type { WorktreePlan } from "../../config/plan.ts";
import type { VerifyResult } from "../../domain/changes/verify-result.ts";
import type { Worktree } from "../../domain/changes/worktree.ts";
import type { Services } from "../../domain/parent.ts";
import { encodePath } from "../../git/file-names.ts";
import { ignore, messageOf, SubagentError } from "../../shared/errors.ts";
import { RUN_MARKER } from "../../shared/process-id.ts";
import { acquire } from "../../shared/semaphore.ts";
import { endCommands } from "../../system/processes/commands.ts";
import { PiShell } from "../../system/processes/shell.ts";
import { removeAbandonedSlots } from "../../worktrees/abandoned.ts";
import { type ChangeVariables, writeChangedList } from "../../worktrees/changed-list.ts";
import { createWorktree, nameWorktree } from "../../worktrees/create/create.ts";
import type { FirstBuild } from "../../worktrees/create/preparation.ts";
import { redirectToWorktree } from "../../worktrees/create/set-up.ts";
import { endLease, type Lease, writeLease } from "../../worktrees/lease.ts";
import { Redirects } from "../../worktrees/redirects.ts";
import { inSlot, leaseFolder } from "../../worktrees/slot.ts";
import { commandEnvironment } from "../attempt/job.ts";
import { acquireSlot } from "../attempt/prepare-worktree.ts";
import type { RunSandbox } from "../attempt/run-sandbox.ts";
import type { RunDependencies } from "../run.ts";
import { signatureOf } from "./failure-signature.ts";
import { ranToEnd } from "./first-build.ts";
import { cores, DEFAULT_VERIFY_TIMEOUT_MS } from "./verify-limits.ts";

export interface TestCommand {
  command: string;
  /** From the top of the worktree. Default: the prefix of the plan's repository. */
  directory?: string;
  /** Variables to add. */
  env?: Record<string, string>;
  /** What PI_SUBAGENT_BASE and PI_SUBAGENT_CHANGED describe. Default: no change. It is the same for every command. */
  changes?: { base: string; tree: string };
  /** Default: the plan's `verifyTimeoutMs`. */
  timeoutMs?: number;
}

/** A worktree that is prepared as a run's is, in which commands run with no model or worker. Nothing in it is saved. */
export class TestWorktree {
  readonly #id = randomUUID();
  readonly #plan: WorktreePlan;
  readonly #dependencies: RunDependencies;
  readonly #shell: PiShell;
  readonly #closing = new AbortController();
  readonly #signal: AbortSignal;
  /** What `close` has to wait for: the preparation, and each command. */
  readonly #work: Promise<unknown>[] = [];
  /** By directory. Each list is written once, since another command may be reading it. */
  readonly #changedLists = new Map<string, Promise<ChangeVariables>>();
  #lease: Lease | undefined;
  #sandbox: RunSandbox | undefined;
  /** Present once the worktree is ready. */
  #worktree: Worktree | undefined;
  /** The result of the plan's first build, if it ran during the preparation. */
  #built: VerifyResult | undefined;
  #closed: Promise<void> | undefined;

  /** The signal ends the set-up and the commands. `close` must be called even then, and also if `prepare` fails. */
  constructor(plan: WorktreePlan, dependencies: RunDependencies, signal: AbortSignal) {
    this.#plan = plan;
    this.#dependencies = dependencies;
    this.#shell = new PiShell(dependencies.installation.sdk, plan.project);
    this.#signal = AbortSignal.any([signal, this.#closing.signal]);
  }

  prepare(services: Services): Promise<void> {
    return this.#track(this.#prepare(services));
  }

  /** Why its dependencies may not be those that its manifests name. */
  get doubts(): string[] {
    return this.#worktree?.packages?.doubts ?? [];
  }

  /** Waits for a free core. Commands may run at once, and each sees what the others wrote. Rejects if it is stopped. */
  run(command: TestCommand): Promise<VerifyResult> {
    return this.#track(this.#run(command));
  }

  /** The path is from the top of the worktree, and must be that of a regular file in its tree. */
  async replaceFile(path: string, text: string): Promise<void> {
    await writeFile(encodePath(resolve(this.#ready().path, path)), text);
  }

  /** Ends every process that was started here, and gives the worktree up. Never rejects. */
  close(): Promise<void> {
    this.#closed ??= this.#close();
    return this.#closed;
  }

  #track<T>(work: Promise<T>): Promise<T> {
    this.#work.push(work);
    return work;
  }

  async #prepare(services: Services): Promise<void> {
    const { store, worktrees, installation } = this.#dependencies;
    const { repository, settings, sandbox, parentRun, work, isMergedResult, project } = this.#plan;
    const storageDir = store.folders.root;
    const signal = this.#signal;
    await store.open();
    // A process that was killed since this manager started may have left a test's server running. What cannot
    // be removed now stays for a later manager.
    await removeAbandonedSlots(storageDir).catch(ignore);
    signal.throwIfAborted();

    const unplaced = nameWorktree("test", this.#id, repository, storageDir);
    const slot = await acquireSlot(worktrees, this.#plan, { isSandboxed: !!sandbox, branch: unplaced.branch });
    const named = inSlot(unplaced, slot.path);
    this.#lease = { id: this.#id, owner: store.owner, checkout: named, isSandboxed: !!sandbox };
    const logFolder = leaseFolder(storageDir, this.#id);
    await writeLease(logFolder, this.#lease);
    if (sandbox) this.#sandbox = await this.#openSandbox(sandbox, services);
    try {
      const ready = await createWorktree(named, {
        runId: this.#id,
        agentDir: installation.agentDir,
        storageDir,
        logFolder,
        slot,
        setup: settings.worktreeSetup ?? {},
        parentWorktree: parentRun?.worktree,
        parentSandbox: parentRun?.sandbox,
        resume: work,
        isMergedResult,
        shell: () => this.#shell,
        isTrusted: project.trusted,
        mayRunCode: true,
        mustInstall: true,
        hasPermissionChecks: !!services.permissions?.permissionState().extensions.length,
        sandbox: this.#sandbox,
        firstBuild: this.#firstBuild(),
        signal,
        warn: ignore,
      });
      await redirectToWorktree(ready, signal);
      this.#worktree = ready;
    } catch (cause) {
      signal.throwIfAborted();
      throw new SubagentError("WORKTREE_FAILED", messageOf(cause), { cause });
    }
  }

  async #openSandbox(asked: NonNullable<WorktreePlan["sandbox"]>, { models }: Services): Promise<RunSandbox> {
    const { openSandbox } = await import("../attempt/run-sandbox.ts");
    const { project, repository } = this.#plan;
    const user = {
      id: this.#id,
      projectDir: project.projectDir,
      repository,
      mayEdit: true,
      models,
      worktree: () => this.#worktree,
      warn: ignore,
    };
    return openSandbox(user, asked, this.#dependencies.installation);
  }

  #firstBuild(): FirstBuild | undefined {
    const { firstBuild } = this.#plan;
    if (!firstBuild) return undefined;
    const run = async (worktree: Worktree): Promise<boolean> => {
      this.#built = await this.#execute(worktree, { command: firstBuild.command });
      await endCommands({ runId: this.#id, commands: [], since: this.#dependencies.store.owner.start });
      return ranToEnd(this.#built);
    };
    return { batch: firstBuild.batch, run };
  }

  #ready(): Worktree {
    if (!this.#worktree) throw new SubagentError("INTERNAL_ERROR", "The worktree has not been prepared.");
    return this.#worktree;
  }

  #changeVariables(worktree: Worktree, changes: TestCommand["changes"]): Promise<ChangeVariables> {
    const { prefix, base: start = "" } = worktree;
    const { base, tree } = changes ?? { base: start, tree: start };
    const variables = this.#changedLists.get(prefix) ?? writeChangedList(worktree, base, tree);
    this.#changedLists.set(prefix, variables);
    return variables;
  }

  async #run(test: TestCommand): Promise<VerifyResult> {
    if (this.#built && test.command === this.#plan.firstBuild?.command) return this.#built;
    return this.#execute(this.#ready(), test);
  }

  async #execute(worktree: Worktree, test: TestCommand): Promise<VerifyResult> {
    const { command, directory, changes, timeoutMs } = test;
    const releaseCore = await acquire(cores, this.#signal);
    try {
      this.#signal.throwIfAborted();
      const prefix = directory ?? worktree.prefix;
      const cwd = resolve(worktree.path, prefix);
      const env = { ...(await this.#changeVariables({ ...worktree, prefix }, changes)), ...test.env };
      const shellCommand = {
        command: new Redirects(worktree.redirects ?? []).text(command),
        cwd,
        env: { ...commandEnvironment(this.#dependencies.installation.sdk, worktree), ...env, [RUN_MARKER]: this.#id },
        timeoutMs: timeoutMs ?? this.#plan.settings.verifyTimeoutMs ?? DEFAULT_VERIFY_TIMEOUT_MS,
        sandbox: this.#sandbox?.forUsersCommands({ ...worktree, prefix }, command),
      };
      const result = existsSync(cwd)
        ? await this.#shell.run(shellCommand, this.#signal)
        : { trouble: "could not be run (its directory does not exist)", output: "" };
      return { ...result, signature: signatureOf(result) };
    } finally {
      releaseCore?.();
    }
  }

  async #close(): Promise<void> {
    const { store, worktrees } = this.#dependencies;
    this.#closing.abort();
    // Whoever started each piece of work gets its error.
    await Promise.allSettled(this.#work);
    await this.#sandbox?.close();
    const lease = this.#lease;
    if (!lease) return;
    // If this fails, the lease stays for a later manager, and the commands' results still stand.
    await endLease(leaseFolder(store.folders.root, lease.id), lease, this.#worktree && worktrees).catch(ignore);
    worktrees.discard(lease.checkout);
  }
}
