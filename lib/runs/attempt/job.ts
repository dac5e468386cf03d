import { join } from "node:path";
import type { Job } from "../../../protocol/job.ts";
import type { Failure } from "../../../protocol/outcome.ts";
import type { Worktree } from "../../domain/changes/worktree.ts";
import { describeTool, VERBS } from "../../domain/tools.ts";
import { catalogOf } from "../../pi/catalog.ts";
import { shellEnvironment } from "../../pi/shell-environment.ts";
import type { Sdk } from "../../shared/pi/sdk.ts";
import { knownSecrets } from "../../shared/text/secrets.ts";
import { clipMiddle } from "../../shared/text/wording.ts";
import { withoutPrompts } from "../../system/processes/unattended.ts";
import { CONVERSATION } from "../../system/rpc/methods.ts";
import { environmentIn } from "../../worktrees/environment.ts";
import type { Run } from "../run.ts";

const ERROR_LIMIT = 2000;
const WORKTREE_NOTE = "The end of your task names that worktree. Commands and relative paths already start here.";

interface AttemptFacts extends Pick<Job, "isShared" | "sandbox"> {
  previousFailure: Failure | undefined;
}

/** Builds what a worker needs for one attempt. */
export function jobOf(run: Run, sdk: Sdk, { previousFailure, isShared, sandbox }: AttemptFacts): Omit<Job, "steering"> {
  const { plan, record, worktree } = run;
  const place =
    worktree &&
    `You work in ${worktree.path}, a copy of ${worktree.root}. A path in that one means the same path in your copy.`;
  // Runs that share a prompt cache need the same system prompt, so only the task can name the directory.
  const unnamedWorktree = plan.options.promptCacheKey ? worktree : undefined;
  return {
    runId: run.id,
    session: { ...plan.session, model: run.modelChoice.model, thinking: run.modelChoice.thinking },
    sessionName: `subagents:${run.name}:attempt-${record.attempts}`,
    cwd: run.cwd,
    cwdInPrompt: unnamedWorktree && `${join("<your worktree>", unnamedWorktree.prefix)}\n${WORKTREE_NOTE}`,
    worktree: worktree && { path: worktree.path, parent: worktree.root, startedAt: record.startedAt },
    env: commandEnvironment(sdk, worktree),
    envChanges: run.envChanges,
    secrets: knownSecrets(),
    catalog: catalogOf(run.services.models),
    task: { text: taskOf(run, place, previousFailure), place },
    delegation:
      run.depth < plan.settings.maxDepth ? VERBS.map((verb) => describeTool(verb, plan.settings.concurrency)) : [],
    checksToolCalls: !!(run.services.permissions ?? worktree),
    reportsFileReads: run.recordsFileReads,
    transcriptPath: record.transcriptPath as string,
    logPath: join(run.folder, "output.log"),
    isShared,
    sandbox,
    graceMs: plan.settings.stopGraceMs,
  };
}

/** The environment of the commands that run in this worktree, or without one in the user's directory. */
export function commandEnvironment(sdk: Sdk, worktree: Worktree | undefined): NodeJS.ProcessEnv {
  const env = withoutPrompts(worktree ? environmentIn(worktree) : process.env);
  return { ...env, ...shellEnvironment(sdk, env), [CONVERSATION]: undefined };
}

function taskOf({ name, record, plan }: Run, place: string | undefined, previous: Failure | undefined): string {
  if (record.continues) return [place, plan.request.prompt].filter(Boolean).join("\n\n");
  const attempt =
    previous &&
    `Attempt: ${record.attempts}\nPrevious error: ${previous.code}: ${clipMiddle(previous.message, ERROR_LIMIT)}`;
  // A task's default label is made from its row or prompt, so sending it would repeat the task.
  const isInBatch = !!plan.options.promptCacheKey;
  const workflow = "Workflow: subagents";
  const agent = `Agent: ${isInBatch ? (record.role ?? "subagent") : name}`;
  const ownership = "This task is yours alone. Whoever gave it to you reads only your final answer.";
  const task = ["Task:", plan.request.prompt];
  // Providers cache a request's prefix, so whatever differs between runs comes last.
  const paragraphs = isInBatch
    ? [[workflow, agent, ownership], task, [place, attempt]]
    : [[workflow, agent, ownership, place, attempt], task];
  return paragraphs
    .map((lines) => lines.filter(Boolean).join("\n"))
    .filter(Boolean)
    .join("\n\n");
}
