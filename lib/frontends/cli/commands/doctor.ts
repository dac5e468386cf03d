import { existsSync } from "node:fs";
import { queueOf } from "../../../batch/input/flags.ts";
import { checkSettingsFile, settingsFiles } from "../../../config/load-settings.ts";
import { planRun } from "../../../config/plan.ts";
import { roleFiles, tryRole } from "../../../config/roles/find.ts";
import { skippedRoles } from "../../../config/roles/list.ts";
import { checkSandbox, mergeSandboxes } from "../../../config/sandbox.ts";
import { selectedTools } from "../../../config/selectors.ts";
import { WorkerKind } from "../../../domain/options.ts";
import type { Parent } from "../../../domain/parent.ts";
import { Git } from "../../../git/git.ts";
import { gitVersion, isGitAtLeast, OLDEST_GIT } from "../../../git/version.ts";
import type { Manager } from "../../../runs/service/manager.ts";
import { ignore, messageOf } from "../../../shared/errors.ts";
import { plural } from "../../../shared/text/wording.ts";
import { Pool } from "../../../system/pool/pool.ts";
import { provenSandbox } from "../../../system/sandbox/probe.ts";
import { EXIT, type Shell } from "../shell.ts";

const MARKS = { ok: "✓", warning: "!", failed: "✗" };

interface Check {
  name: string;
  status: keyof typeof MARKS;
  detail: string;
}

/** The result of a check that passed. A check fails by throwing. */
type Finding = [detail: string, ...warnings: string[]];

/** Runs one check, and adds its result to the report. */
type RunCheck = (name: string, find: () => Finding | Promise<Finding>) => Promise<void>;

export async function doctor(
  shell: Shell,
  flags: { json?: boolean; approve?: boolean; queue?: string | true },
): Promise<void> {
  const checks: Check[] = [];
  const check: RunCheck = async (name, find) => {
    try {
      const lines = await find();
      checks.push({ name, status: lines.length > 1 ? "warning" : "ok", detail: lines.join("\n") });
    } catch (error) {
      checks.push({ name, status: "failed", detail: messageOf(error) });
    }
  };

  await check("Node", () => [process.versions.node]);
  await check("git", checkGit);
  await check("Pi", async () => {
    const { sdk } = (await shell.manager()).installation;
    return [`${sdk.VERSION} in ${sdk.getPackageDir()}`, ...(await shell.headless(flags.approve)).problems];
  });
  // The check of Pi has just reported any failure.
  const headless = await shell.headless(flags.approve).catch(ignore);
  if (headless) await checkWithPi(check, await shell.manager(), headless.parent());

  const queue = queueOf(flags.queue);
  if (queue) {
    const health = (await import("../../../batch/cluster/health.ts")).healthOf(queue, process.cwd());
    // If the server cannot be reached, the one check named "queue" reports that.
    const names = await health.then(Object.keys, () => ["queue"]);
    for (const name of names) await check(name, async () => (await health)[name] as Finding);
  }

  const width = Math.max(...checks.map(({ name }) => name.length));
  const lineOf = ({ name, status, detail }: Check): string =>
    `${MARKS[status]} ${name.padEnd(width)}  ${detail.replaceAll("\n", `\n${" ".repeat(width + 4)}`)}`;
  if (checks.some(({ status }) => status === "failed")) shell.exitCode = EXIT.failed;
  await shell.print(checks, () => checks.map(lineOf).join("\n"), flags);
}

async function checkWithPi(check: RunCheck, manager: Manager, parent: Parent): Promise<void> {
  const place = { ...parent, agentDir: manager.installation.agentDir };
  await check("store", async () => [
    `${plural((await manager.list()).length, "run")} in ${manager.installation.storageDir}`,
  ]);
  for (const kind of WorkerKind.options) await check(`${kind} worker`, () => checkBoot(kind, manager));
  await check("project", () => [
    `${parent.cwd} is ${parent.trusted ? "trusted" : "not trusted, so its own files can only tighten a limit"}`,
  ]);
  for (const file of settingsFiles(place).filter(({ path }) => existsSync(path)))
    await check("settings", () => [file.path, ...checkSettingsFile(file)]);
  await check("sandbox", () => checkSystemSandbox(manager, parent));
  await check("no role", () => checkRole(undefined, manager, parent));
  for (const [name, file] of [...roleFiles(place)].sort(([a], [b]) => a.localeCompare(b))) {
    await check(`role ${name}`, () => checkRoleFile(name, file, manager, parent));
  }
  for (const { name, path, problem = "" } of skippedRoles(place)) await check(`role ${name}`, () => [path, problem]);
}

async function checkRoleFile(
  name: string,
  file: Parameters<typeof tryRole>[0],
  manager: Manager,
  parent: Parent,
): Promise<Finding> {
  const role = tryRole(file);
  if (!(role instanceof Error) && role.offBy) return [`turned off by "${role.offBy}"`];
  const unused = role instanceof Error ? [] : role.unusedKeys;
  const notes = unused.length > 0 ? [`No effect here: ${unused.map((key) => `"${key}"`).join(", ")}.`] : [];
  const finding = checkRole(name, manager, parent).then((lines): Finding => [...lines, ...notes]);
  // A role defined for another tool may be unable to run here, which is only a warning.
  return file.isBorrowed ? finding.catch((error): Finding => ["cannot run here", messageOf(error)]) : finding;
}

async function checkGit(): Promise<Finding> {
  const git = new Git(process.cwd());
  // The warning below covers a git that is missing or does not start.
  const version = await gitVersion(git).catch(ignore);
  return version && (await isGitAtLeast(git, OLDEST_GIT))
    ? [version]
    : [version ?? "not found", `Worktrees need git ${OLDEST_GIT} or newer. Everything else works without it.`];
}

/** A machine without a sandbox is fine until a setting turns it on. */
async function checkSystemSandbox(manager: Manager, parent: Parent): Promise<Finding> {
  const { enabled } = mergeSandboxes(manager.settingsAt(parent).sandbox);
  const status = provenSandbox().then(
    (program): Finding => [`${enabled ? "on" : "off unless asked for"}; ${program} works`],
  );
  return enabled ? status : status.catch((error): Finding => [`off. ${messageOf(error)}`]);
}

async function checkBoot(kind: WorkerKind, { installation }: Manager): Promise<Finding> {
  const pool = new Pool(kind, installation.workerModules);
  const start = performance.now();
  try {
    const lease = await pool.acquire(
      { runsPerWorker: 1, memoryLimitMb: 1024, idleWorkerMs: 60_000 },
      new AbortController().signal,
    );
    const ms = Math.round(performance.now() - start);
    await lease?.release(false);
    return [`boots in ${ms} ms`];
  } finally {
    await pool.close();
  }
}

async function checkRole(role: string | undefined, { installation }: Manager, parent: Parent): Promise<Finding> {
  const { session, warnings, settings } = await planRun(
    { prompt: "", role },
    { ...parent, conversation: () => [] },
    installation,
    {},
  );
  await checkSandbox(settings.sandbox);
  const tools = selectedTools(session);
  const own = warnings.filter((warning) => !settings.warnings.includes(warning));
  return [
    `${session.model.provider}/${session.model.id}:${session.thinking}; tools: ${tools.join(", ") || "none"}`,
    ...own,
  ];
}
