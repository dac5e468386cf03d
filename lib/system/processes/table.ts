import { readdir, readFile } from "node:fs/promises";
import { setImmediate as nextTurn } from "node:timers/promises";
import pLimit from "p-limit";
import { within } from "../../shared/async.ts";
import { ignoreIfGone, type ProcessInfo, RUN_MARKER, readProcStat } from "../../shared/process-id.ts";
import { windowsProgram } from "./search-path.ts";

export interface ProcessRow extends ProcessInfo {
  /** The ID of the run whose marker is in the process's environment. */
  runId(): Promise<string | undefined>;
}

const ROWS_BETWEEN_YIELDS = 128;
const READ_DEADLINE_MS = 3000;
const COMMAND_DEADLINE_MS = 15_000;
const MARKER = new RegExp(`(?:^|[\\0 ])${RUN_MARKER}=([\\w-]+)`);
const PS_LINE = /^\s*(\d+)\s+(\d+)\s+(\d+)\s+(\S+)\s+(.{24})\s*(.*)/;
const PS_WITH_ENVIRONMENT = process.platform === "darwin" ? "-axEww" : "axeww";

/** Limits concurrent reads, since each needs a file descriptor and a large batch has few to spare. */
const limitReads = pLimit(8);
let pendingListing: Promise<ProcessRow[]> | undefined;

/** Lists all visible processes. Calls in one turn of the event loop share one listing, taken after those calls. */
export function processTable(): Promise<ProcessRow[]> {
  pendingListing ??= nextTurn().then(() => {
    pendingListing = undefined;
    if (process.platform === "linux") return readProc();
    return process.platform === "win32" ? listWithPowerShell() : listWithPs();
  });
  return pendingListing;
}

/** Undefined when there is no such process. Rejects when the system cannot be asked. */
export async function findProcess(pid: number): Promise<ProcessInfo | undefined> {
  return process.platform === "linux" ? readProcStat(pid) : (await processTable()).find((row) => row.pid === pid);
}

async function readProc(): Promise<ProcessRow[]> {
  const rows: ProcessRow[] = [];
  for (const name of await readdir("/proc")) {
    const info = /^\d+$/.test(name) && readProcStat(Number(name));
    if (!info) continue;
    let runId: Promise<string | undefined> | undefined;
    // Unlike `stat`, reading `environ` can block on the process that it describes, so the read has a deadline.
    const read = (): Promise<string | undefined> =>
      limitReads(() =>
        within(READ_DEADLINE_MS, readFile(`/proc/${name}/environ`, "latin1").then(markerIn, ignoreIfGone)),
      );
    rows.push({ ...info, runId: () => (runId ??= read()) });
    if (rows.length % ROWS_BETWEEN_YIELDS === 0) await nextTurn();
  }
  return rows;
}

/**
 * `ps` prints the environment after the arguments, with nothing to tell them apart, so a second listing gives the
 * arguments alone. macOS shows no environment for its own programs: those are found by their parent or their group.
 */
async function listWithPs(): Promise<ProcessRow[]> {
  const list = async (flags: string): Promise<string[][]> =>
    (await outputOf("/bin/ps", [flags, "-o", "pid=,ppid=,pgid=,state=,lstart=,command="])).map(
      (line) => PS_LINE.exec(line)?.slice(1) ?? [],
    );
  let long: Promise<Map<string | undefined, string | undefined>> | undefined;
  const withEnvironment = async (pid: string | undefined): Promise<string | undefined> => {
    long ??= list(PS_WITH_ENVIRONMENT).then((rows) => new Map(rows.map((row) => [row[0], row.at(-1)])));
    return (await long).get(pid);
  };
  return (await list("axww")).flatMap(([pid, parent, group, state, started, command = ""]) => {
    if (!state) return [];
    return {
      pid: Number(pid),
      parent: Number(parent),
      group: Number(group),
      start: Date.parse(`${started} UTC`),
      zombie: state.startsWith("Z"),
      runId: async () => markerIn((await withEnvironment(pid))?.replace(command, "") ?? ""),
    };
  });
}

/** Windows has no groups and shows no environments, so only trees below recorded processes can be found there. */
async function listWithPowerShell(): Promise<ProcessRow[]> {
  const powershell = windowsProgram("WindowsPowerShell\\v1.0\\powershell.exe");
  const started = "$(([DateTimeOffset]$_.CreationDate).ToUnixTimeMilliseconds())";
  const script = `Get-CimInstance Win32_Process | ? CreationDate | % { "$($_.ProcessId) $($_.ParentProcessId) ${started}" }`;
  return (await outputOf(powershell, ["-NoProfile", "-NonInteractive", "-Command", script])).map((line) => {
    const [pid = 0, parent = 0, start = 0] = line.split(" ").map(Number);
    return { pid, parent, start, group: 0, zombie: false, runId: async () => undefined };
  });
}

async function outputOf(file: string, args: string[]): Promise<string[]> {
  const { execa } = await import("execa");
  const env = { LC_ALL: "C", TZ: "UTC" };
  const { stdout } = await execa(file, args, { stdin: "ignore", lines: true, timeout: COMMAND_DEADLINE_MS, env });
  return stdout;
}

function markerIn(environment: string): string | undefined {
  return MARKER.exec(environment)?.[1];
}
