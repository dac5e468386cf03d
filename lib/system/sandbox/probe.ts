// Finds the system's sandbox, and proves that it works before any run relies on it.
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, realpath, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import which from "which";
import type { Confinement } from "../../../protocol/sandbox.ts";
import { SubagentError } from "../../shared/errors.ts";
import { confine } from "./command.ts";
import { unprovenProperties } from "./seatbelt-probe.ts";

const OLDEST_BUBBLEWRAP = "0.8";
const DEADLINE_MS = 20_000;
const INSTALL = `Install bubblewrap ${OLDEST_BUBBLEWRAP} or newer, for example with "apt install bubblewrap", or on Ubuntu 22.04 with "conda install -c conda-forge bubblewrap".`;
const UPGRADE = `Install bubblewrap ${OLDEST_BUBBLEWRAP} or newer, and put its folder first on PATH. If your system has no newer package, as Ubuntu 22.04 has not, use "conda install -c conda-forge bubblewrap" or "brew install bubblewrap".`;

/** By PATH. A failure is not kept, so that a remedy works without a restart. */
const proofs = new Map<string | undefined, Promise<string>>();

/** Resolves to the path of the sandbox's program. Rejects with the remedy if this machine has none that works. */
export function provenSandbox(): Promise<string> {
  const { PATH } = process.env;
  const proof = proofs.get(PATH) ?? findProgram().then(prove);
  proofs.set(PATH, proof);
  proof.catch(() => proofs.delete(PATH));
  return proof;
}

/** Says what went wrong, unless a command can write in an allowed folder and cannot write beside it. */
export async function probe(
  confinement: Pick<Confinement, "launcher" | "network" | "sharesProcesses">,
): Promise<{ problem: string; hasStarted: boolean } | undefined> {
  const cwd = await realpath(await mkdtemp(join(tmpdir(), "subagent-probe-")));
  try {
    await mkdir(join(cwd, "allowed"));
    const { file, args, ...options } = confine(
      { file: "/bin/sh", args: ["-c", "echo > allowed/file; echo > file"], cwd, env: {} },
      { ...confinement, rules: [{ path: join(cwd, "allowed"), access: "write" }], overlays: [], env: {} },
    );
    const { stderr, shortMessage } = await execa(file, args, { ...options, timeout: DEADLINE_MS, reject: false });
    if (existsSync(join(cwd, "file")))
      return { problem: "it let a command write outside its folder", hasStarted: true };
    if (existsSync(join(cwd, "allowed/file"))) return undefined;
    return { problem: stderr || shortMessage?.split(":", 1).join() || "it ran nothing", hasStarted: false };
  } finally {
    await rm(cwd, { recursive: true, force: true });
  }
}

async function findProgram(): Promise<string> {
  // Commands are caught as a worker starts them, through a hook that only Node has.
  if (process.versions.bun) throw unavailable("Pi runs on Bun", "Run Pi on Node.");
  if (process.platform === "darwin") return "/usr/bin/sandbox-exec";
  if (process.platform !== "linux") throw unavailable("this system has none", "Use Linux, WSL 2 or macOS.");
  const program = await which("bwrap", { nothrow: true });
  if (!program) throw unavailable("there is no bwrap on PATH", INSTALL);
  const { stdout } = await execa(program, ["--version"], { timeout: DEADLINE_MS, reject: false });
  const version = /\d+\.\d+/.exec(stdout ?? "")?.[0] ?? OLDEST_BUBBLEWRAP;
  if (version.localeCompare(OLDEST_BUBBLEWRAP, "en", { numeric: true }) < 0)
    throw unavailable(`${program} is version ${version}`, UPGRADE);
  return program;
}

async function prove(program: string): Promise<string> {
  const failure = await probe({ launcher: [program], network: "host" });
  if (!failure) {
    const unproven = process.platform === "darwin" ? await unprovenProperties(program) : [];
    if (unproven.length === 0) return program;
    const reason = `it could not be proved on this Mac that ${unproven.join(", or that ")}`;
    throw unavailable(reason, "Use it in a Linux virtual machine, and report this with your version of macOS.");
  }
  const reason = `${program} does not work (${failure.problem})`;
  if (process.platform === "darwin") throw unavailable(reason, "Start Pi outside any other sandbox.");
  const rule = `abi <abi/4.0>, profile bwrap ${await realpath(program)} flags=(unconfined) { userns, }`;
  const namespaces = `It needs user namespaces and a /proc of its own, which a container must be started with (in Docker, --security-opt seccomp=unconfined --security-opt systempaths=unconfined). On Ubuntu 24.04 or newer, put this AppArmor rule in /etc/apparmor.d/bwrap and run "systemctl reload apparmor": ${rule}`;
  throw unavailable(reason, failure.hasStarted ? INSTALL : namespaces);
}

function unavailable(reason: string, remedy: string): SubagentError {
  return new SubagentError("CONFIG_ERROR", `The sandbox cannot be used, since ${reason}. ${remedy}`);
}
