import { readdir, readFile } from "node:fs/promises";
import { setImmediate as nextTurn } from "node:timers/promises";
import pLimit from "p-limit";
import { type ProcessInfo, RUN_MARKER, readProcStat, unlessUnseen } from "../../protocol/process-id.ts";
import { within } from "../../protocol/waiting.ts";

export interface ProcessRow extends ProcessInfo {
  /** The ID of the run whose marker is in the process's environment. */
  runId(): Promise<string | undefined>;
}

const ROWS_BETWEEN_YIELDS = 128;
const READ_DEADLINE_MS = 3000;
const COMMAND_DEADLINE_MS = 15_000;
const MARKER = new RegExp(`(?:^|[\\0 ])${RUN_MARKER}=([\\w-]+)`);

/** Each read takes a descriptor, and a large batch has few to spare. */
const fewAtOnce = pLimit(8);
let upcoming: Promise<ProcessRow[]> | undefined;

/** Every process that we can see. Callers in one turn of the event loop share one reading, taken after they asked. */
export function processTable(): Promise<ProcessRow[]> {
  upcoming ??= nextTurn().then(() => {
    upcoming = undefined;
    if (process.platform === "linux") return readProc();
    return process.platform === "win32" ? askWindows() : askPs();
  });
  return upcoming;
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
    // Unlike `stat`, this file can block on the process that it describes.
    const read = (): Promise<string | undefined> =>
      fewAtOnce(() =>
        within(READ_DEADLINE_MS, readFile(`/proc/${name}/environ`, "latin1").then(markerIn, unlessUnseen)),
      );
    if (rows.push({ ...info, runId: () => (runId ??= read()) }) % ROWS_BETWEEN_YIELDS === 0) await nextTurn();
  }
  return rows;
}

async function askPs(): Promise<ProcessRow[]> {
  const lines = await outputOf("/bin/ps", ["-axEww", "-o", "pid=,ppid=,pgid=,state=,lstart=,command="]);
  return lines.flatMap((line) => {
    const [, pid, parent, group, state, started] = /^\s*(\d+)\s+(\d+)\s+(\d+)\s+(\S+)\s+(.{24})/.exec(line) ?? [];
    if (!state) return [];
    const ids = { pid: Number(pid), parent: Number(parent), group: Number(group) };
    return {
      ...ids,
      start: Date.parse(`${started} UTC`),
      zombie: state.startsWith("Z"),
      runId: async () => markerIn(line),
    };
  });
}

/** Windows has no groups and shows no environments, so only trees below recorded processes can be found there. */
async function askWindows(): Promise<ProcessRow[]> {
  const started = "$(([DateTimeOffset]$_.CreationDate).ToUnixTimeMilliseconds())";
  const script = `Get-CimInstance Win32_Process | ? CreationDate | % { "$($_.ProcessId) $($_.ParentProcessId) ${started}" }`;
  return (await outputOf("powershell.exe", ["-NoProfile", "-NonInteractive", "-Command", script])).map((line) => {
    const [pid = 0, parent = 0, start = 0] = line.split(" ").map(Number);
    return { pid, parent, start, group: 0, zombie: false, runId: async () => undefined };
  });
}

async function outputOf(file: string, args: string[]): Promise<string[]> {
  const { execa } = await import("execa");
  return (
    await execa(file, args, {
      stdin: "ignore",
      lines: true,
      timeout: COMMAND_DEADLINE_MS,
      env: { LC_ALL: "C", TZ: "UTC" },
    })
  ).stdout;
}

function markerIn(environment: string): string | undefined {
  return MARKER.exec(environment)?.[1];
}
