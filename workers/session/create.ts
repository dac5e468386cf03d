import type { AgentSession, ExtensionUIContext, ToolDefinition } from "@earendil-works/pi-coding-agent";
import { compileAll, parentHasTool, type Selector } from "../../lib/shared/input/selector.ts";
import { dialogsOver, keyOf, notifyOver } from "../../lib/shared/pi/dialogs.ts";
import type { Sdk } from "../../lib/shared/pi/sdk.ts";
import { readPiSettings } from "../../lib/shared/pi/settings.ts";
import { configureHttp } from "../../lib/shared/pi/start-up.ts";
import { BUILT_IN_TOOLS, type Job } from "../../protocol/job.ts";
import type { HostLink } from "../host-link.ts";
import { relayRuntime } from "../relay/runtime.ts";
import type { ModelStreams } from "../relay/streams.ts";
import { NEEDS_INPUT_INSTRUCTION } from "./conversation/needs-input.ts";
import { limitRepeatedFailures } from "./conversation/repeated-failures.ts";
import { openTranscript, type ResumePoint } from "./conversation/resume.ts";
import type { Submissions } from "./conversation/submissions.ts";
import { warnOfBackgroundJobs } from "./guards/background-jobs.ts";
import { reportFileReads } from "./guards/file-reads.ts";
import { guardFileTools } from "./guards/file-tools.ts";
import { GIT_INSTRUCTION } from "./guards/git-reads.ts";
import type { Decisions } from "./guards/permissions.ts";
import { checkWithParent, type OwnExtensions } from "./guards/permissions.ts";
import { confineShellTools, explainRefusals } from "./guards/sandbox.ts";
import { checkInternals, onOwnNotice } from "./pi-internals.ts";
import { toolsWithheld } from "./resources/extensions.ts";
import { loadResources } from "./resources/resources.ts";

export interface ChildSession {
  session: AgentSession;
  resumePoint: ResumePoint;
  /** Present when the run has an output schema. */
  submissions: Submissions | undefined;
  decisions: Decisions;
}

export async function createSession(sdk: Sdk, job: Job, link: HostLink, streams: ModelStreams): Promise<ChildSession> {
  const plan = job.session;
  const selected = compileAll(plan.selectors.map(({ tools }) => tools));
  const mayUse: Selector = (name) => parentHasTool(plan.parentTools, name) && selected(name);
  const submissions =
    plan.outputSchema && new (await import("./conversation/submissions.ts")).Submissions(plan.outputSchema);

  const delegation = delegationTools(job, link).filter(({ name }) => selected(name));
  const ownTools = [...delegation, ...(submissions ? [submissions.tool] : [])];

  const decisions: Decisions = new Map();
  const settingsManager = readPiSettings(sdk, plan);
  await configureHttp(sdk, settingsManager);
  const resourceLoader = await loadResources({
    sdk,
    plan,
    runDir: job.cwd,
    settingsManager,
    mayUse,
    mayDelegate: delegation.length > 0,
    link,
    instructions: [
      submissions?.instruction,
      plan.isRolePrompt ? undefined : NEEDS_INPUT_INSTRUCTION,
      plan.readsGit && mayUse("read") ? GIT_INSTRUCTION : undefined,
    ],
    own: ownExtensions(sdk, job, link, {
      decisions,
      isAllowed: (name) => mayUse(name) || ownTools.some((tool) => tool.name === name),
      resultTool: submissions?.tool.name,
    }),
  });
  const withheld = toolsWithheld(plan.parentTools, resourceLoader.getExtensions().extensions, mayUse, link);
  const { transcript: sessionManager, resumePoint } = openTranscript(sdk, job);
  sessionManager.appendSessionInfo(job.sessionName);

  const { session } = await sdk.createAgentSession({
    cwd: job.cwd,
    agentDir: plan.agentDir,
    model: plan.model,
    thinkingLevel: plan.thinking,
    modelRuntime: relayRuntime(job, link, streams),
    settingsManager,
    resourceLoader,
    sessionManager,
    noTools: "builtin",
    excludeTools: BUILT_IN_TOOLS.filter((name) => !mayUse(name) || withheld.includes(name)),
    customTools: ownTools,
  });
  checkInternals(session, resourceLoader.getExtensions().extensions);
  streams.session = session;
  guardFileTools(sdk, session);
  if (job.sandbox) confineShellTools(session);
  onOwnNotice(
    session,
    notifyOver((text) => link.warn(text)),
  );
  session.setActiveToolsByName([...plan.parentTools.active.filter(selected), ...ownTools.map(({ name }) => name)]);
  session.subscribe((event) => {
    if (event.type === "turn_start") submissions?.startTurn();
  });
  return { session, resumePoint, submissions, decisions };
}

function delegationTools({ delegation }: Job, link: HostLink): ToolDefinition[] {
  return delegation.map((tool) => ({
    ...tool,
    execute: (_id, args, signal) => link.call(signal, (callId) => link.host.delegate(callId, tool.name, args)),
  }));
}

interface ToolChecks {
  decisions: Decisions;
  isAllowed: Selector;
  /** The tool that takes structured output, which needs no permission. */
  resultTool: string | undefined;
}

function ownExtensions(sdk: Sdk, job: Job, link: HostLink, checks: ToolChecks): OwnExtensions {
  const { decisions, isAllowed, resultTool } = checks;
  const parent = job.checksToolCalls ? checkWithParent(link, decisions, resultTool) : undefined;
  const { cwdInPrompt } = job;
  return {
    first(pi) {
      // Forbidden tools are never registered. This also blocks them in case a later Pi registers tools another way.
      pi.on("tool_call", ({ toolName }) => ({
        block: !isAllowed(toolName),
        reason: `${toolName} is not allowed here.`,
      }));
      // This comes first, since an extension may build a whole prompt of its own from Pi's.
      if (cwdInPrompt)
        pi.on("before_agent_start", ({ systemPromptOptions }) => {
          Object.assign(systemPromptOptions.sections, { cwd: cwdInPrompt });
        });
      parent?.first(pi);
    },
    last(pi) {
      parent?.last(pi);
      limitRepeatedFailures(pi, link);
      warnOfBackgroundJobs(pi);
      explainRefusals(pi, job);
      if (job.reportsFileReads) reportFileReads(sdk, pi, job, link);
    },
  };
}

/** Sends extensions their `session_start`. Without a UI, Pi's default context declines every question at once. */
export function startExtensions(
  { session, decisions }: ChildSession,
  { session: { hasUI } }: Job,
  link: HostLink,
): Promise<void> {
  return session.bindExtensions({
    mode: hasUI ? "rpc" : "print",
    uiContext: hasUI ? relayDialogs(session.extensionRunner.getUIContext(), link, decisions) : undefined,
    onError: ({ extensionPath, event, error }) => link.warn(`Extension ${extensionPath} failed in ${event}: ${error}`),
  });
}

/** Passes an extension's questions to the user, and its warnings to the run. Everything else stays silent. */
function relayDialogs(silent: ExtensionUIContext, link: HostLink, decisions: Decisions): ExtensionUIContext {
  return {
    ...silent,
    ...dialogsOver(async (wording, options) => {
      // The user may have answered the parent's copy of the same extension a moment ago.
      const known = [...decisions.values()].map(({ answers }) => answers?.[keyOf(wording)]).findLast(Boolean);
      if (known) return known.answer;
      return link.call(options?.signal, (callId) => link.host.ask({ ...wording, callId, timeout: options?.timeout }));
    }),
    notify: notifyOver((text) => link.warn(text)),
  };
}
