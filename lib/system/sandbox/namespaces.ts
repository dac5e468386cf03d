// What a run's commands share on Linux: their processes, a loopback, and a writable layer over each package cache.
// Every command has a sandbox of its own, so these live in namespaces that each command enters first.

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { type FileHandle, mkdir, open } from "node:fs/promises";
import { join } from "node:path";
import type { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import * as v from "valibot";
import which from "which";
import { within } from "../../shared/async.ts";
import { ignore } from "../../shared/errors.ts";
import { probe } from "./probe.ts";

const START_DEADLINE_MS = 20_000;
const EXIT_DEADLINE_MS = 3000;
/**
 * The namespace's first process. It puts an overlay on each argument that allows one, prints their numbers, and reaps
 * orphans until its input ends, as it also does if the manager is killed. A command can kill the subshell that reads,
 * but not this shell. The other processes then get a moment to end, and the kernel kills the rest when this one exits.
 */
const INIT = `
[ $$ = 1 ] || exit
trap '' HUP INT TERM
n=0 mounted=
for cache; do
  mount -t overlay overlay -o "userxattr,lowerdir=/proc/self/fd/3,upperdir=upper-$n,workdir=work-$n" "$cache" 3<"$cache" &&
    mounted="$mounted $n"
  n=$((n + 1))
done
echo ready $mounted
exec >/dev/null
until (read -r _; true); do :; done
kill -s TERM -- -1
for _ in 1 2 3 4 5 6 7 8; do kill -s 0 -- -1 && sleep 0.05; done
`;
const BubblewrapInfo = v.pipe(v.string(), v.parseJson(), v.object({ "child-pid": v.number() }));

interface Wanted {
  bwrap: string;
  /** Where the layers keep what is written. */
  folder: string;
  caches: string[];
  hasOwnNetwork: boolean;
}

/** Whether a sandbox has started inside such namespaces. A security module may allow only one level. */
let isNestingProven = false;

export class Namespaces {
  /** The caches that have the run's own layer. */
  overlays: string[] = [];
  /** The command that enters the namespaces and starts bubblewrap. */
  launcher: string[] = [];
  readonly #init: ChildProcessWithoutNullStreams;
  readonly #exited: Promise<unknown>;
  /** Commands enter through these, since a PID could come to name another process. */
  readonly #handles: FileHandle[] = [];

  /** Undefined if the system does not allow them, which costs the run some convenience and none of its limits. */
  static async open(wanted: Wanted): Promise<Namespaces | undefined> {
    const nsenter = process.platform === "linux" && (await which("nsenter", { nothrow: true }));
    if (!nsenter) return undefined;
    const layers = wanted.caches.flatMap((_, n) => [`upper-${n}`, `work-${n}`]);
    await Promise.all(layers.map((name) => mkdir(join(wanted.folder, name))));
    const namespaces = new Namespaces(wanted);
    // Systems refuse in many ways, and each means that the run goes without.
    const isUsable = await within(START_DEADLINE_MS, namespaces.#connect(nsenter, wanted).catch(ignore));
    if (isUsable) return namespaces;
    await namespaces.close();
    return undefined;
  }

  private constructor({ bwrap, folder, caches, hasOwnNetwork }: Wanted) {
    const args = [
      ...["--unshare-user", "--uid", "0", "--gid", "0", "--cap-add", "ALL"],
      ...["--unshare-pid", "--as-pid-1", "--info-fd", "3"],
      ...(hasOwnNetwork ? ["--unshare-net"] : []),
      ...["--dev-bind", "/", "/", "--proc", "/proc", "--chdir", folder],
      ...["/bin/sh", "-c", INIT, "sh", ...caches],
    ];
    // It is detached so that Ctrl-C reaches only the manager, which ends the run in order.
    this.#init = spawn(bwrap, args, {
      cwd: "/",
      env: { PATH: process.env.PATH },
      stdio: ["pipe", "pipe", "pipe", "pipe"],
      detached: true,
    });
    this.#exited = new Promise((resolve) => this.#init.on("exit", resolve).on("error", resolve));
  }

  /** Ends every process in the namespaces. */
  async close(): Promise<void> {
    this.#init.stdin?.on("error", ignore).end();
    await within(EXIT_DEADLINE_MS, this.#exited);
    this.#init.unref();
    for (const stream of this.#init.stdio ?? []) stream?.destroy();
    // They were only read, so a failure to close one loses nothing.
    await Promise.allSettled(this.#handles.map((handle) => handle.close()));
  }

  /** Resolves to whether a sandbox can start in the namespaces. */
  async #connect(nsenter: string, { bwrap, caches, hasOwnNetwork }: Wanted): Promise<boolean> {
    const { stdout, stderr, stdio } = this.#init;
    stderr.resume();
    const [info, report] = await Promise.all([text(stdio[3] as Readable), firstOutput(stdout)]);
    const [word, ...mounted] = report.trim().split(" ");
    if (word !== "ready") return false;
    const pid = v.parse(BubblewrapInfo, info)["child-pid"];
    const flags: string[] = [];
    for (const kind of ["user", "mount", "pid", ...(hasOwnNetwork ? ["net"] : [])]) {
      const handle = await open(`/proc/${pid}/ns/${kind === "mount" ? "mnt" : kind}`);
      this.#handles.push(handle);
      flags.push(`--${kind}=/proc/${process.pid}/fd/${handle.fd}`);
    }
    this.launcher = [nsenter, "--preserve-credentials", ...flags, bwrap];
    this.overlays = caches.filter((_, n) => mounted.includes(`${n}`));
    if (isNestingProven) return true;
    const failure = await probe({ launcher: this.launcher, network: "run", sharesProcesses: true });
    isNestingProven = !failure;
    return isNestingProven;
  }
}

/** Empty if the stream ends first. */
function firstOutput(stream: Readable): Promise<string> {
  return new Promise((resolve) => {
    stream.setEncoding("utf8").once("data", resolve);
    stream.once("close", () => resolve(""));
  });
}
