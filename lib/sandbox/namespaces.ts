// What a run's commands share on Linux: a loopback, and a writable layer over each package cache. Every command has a
// sandbox of its own, so these live in namespaces that each command enters first.

import { type FileHandle, mkdir, open } from "node:fs/promises";
import { join } from "node:path";
import { execa } from "execa";
import which from "which";
import type { Confinement } from "../../protocol/sandbox.ts";
import { ignore } from "../shared/errors.ts";
import { allMounts, isMountedEachTime } from "./bubblewrap.ts";
import { probe } from "./probe.ts";

const DEADLINE_MS = 20_000;
/** Puts an overlay on each argument that allows one, and collects their numbers. */
const MOUNT = `
n=0 mounted=
for cache; do
  mount -t overlay overlay -o "userxattr,lowerdir=/proc/self/fd/3,upperdir=upper-$n,workdir=work-$n" "$cache" 3<"$cache" &&
    mounted="$mounted $n"
  n=$((n + 1))
done
`;
/** Prints its PID and those numbers, and lives until its input ends. */
const REPORT = "echo $$ $mounted; read -r _";

interface Wanted {
  bwrap: string;
  /** Where the layers keep what is written. */
  folder: string;
  caches: string[];
  hasOwnNetwork: boolean;
}

/** Whether a sandbox can start inside such namespaces. A security module may allow only one level. */
let isNestingAllowed: Promise<boolean> | undefined;

/** Open descriptors keep the namespaces alive, so no process has to. */
export class Namespaces {
  /** The caches that have the run's own layer. */
  overlays: string[] = [];
  readonly #nsenter: string;
  readonly #bwrap: string;
  readonly #handles: FileHandle[] = [];
  /** By the name of nsenter's flag, a path that leads to the namespace. */
  #paths: Record<string, string> = {};

  /** Undefined if the system does not allow them, which costs the run some convenience and none of its limits. */
  static async open(wanted: Wanted): Promise<Namespaces | undefined> {
    const nsenter = process.platform === "linux" && (await which("nsenter", { nothrow: true }));
    if (!nsenter) return undefined;
    const namespaces = new Namespaces(nsenter, wanted.bwrap);
    return (await namespaces.#create(wanted).catch(ignore)) ? namespaces : void (await namespaces.close());
  }

  private constructor(nsenter: string, bwrap: string) {
    [this.#nsenter, this.#bwrap] = [nsenter, bwrap];
  }

  get launcher(): string[] {
    return this.#launcherOf(this.#paths);
  }

  /** The same limits, with most of their mounts made once. That halves what the sandbox adds to each command. */
  async premount(confinement: Confinement): Promise<Confinement> {
    const unmounted = confinement.rules.filter(isMountedEachTime);
    const mounts = allMounts({ ...confinement, rules: confinement.rules.filter((rule) => !unmounted.includes(rule)) });
    // Each command's bubblewrap writes to /proc, and then makes it read-only.
    const command = [...this.launcher, ...mounts, "--bind", "/proc", "/proc", "/bin/sh", "-c", REPORT];
    const held = await this.#hold(command, ["mount"]).catch(ignore);
    return held
      ? { ...confinement, unmounted, launcher: this.#launcherOf({ ...this.#paths, ...held.paths }) }
      : confinement;
  }

  close(): Promise<unknown> {
    return Promise.allSettled(this.#handles.map((handle) => handle.close()));
  }

  async #create({ bwrap, folder, caches, hasOwnNetwork }: Wanted): Promise<boolean> {
    await Promise.all(caches.flatMap((_, n) => ["upper", "work"].map((kind) => mkdir(join(folder, `${kind}-${n}`)))));
    const flags = [
      "--unshare-user",
      "--uid",
      "0",
      "--gid",
      "0",
      "--cap-add",
      "ALL",
      "--dev-bind",
      "/",
      "/",
      "--chdir",
      folder,
    ];
    const command = [
      bwrap,
      ...flags,
      ...(hasOwnNetwork ? ["--unshare-net"] : []),
      "/bin/sh",
      "-c",
      MOUNT + REPORT,
      "sh",
      ...caches,
    ];
    const { paths, mounted } = await this.#hold(command, ["user", "mount", ...(hasOwnNetwork ? ["net"] : [])]);
    [this.#paths, this.overlays] = [paths, caches.filter((_, n) => mounted.includes(`${n}`))];
    isNestingAllowed ??= probe({ launcher: this.launcher, network: "run" }).then((failure) => !failure);
    return isNestingAllowed;
  }

  /** Starts a command that ends with `REPORT`, and opens these namespaces of its process. `mounted` is what it printed after its PID. */
  async #hold(
    [file = "", ...args]: string[],
    kinds: string[],
  ): Promise<{ paths: Record<string, string>; mounted: string[] }> {
    const holder = execa(file, args, { cwd: "/", timeout: DEADLINE_MS, reject: false });
    try {
      const [pid, ...mounted] = String((await holder.iterable().next()).value).split(" ");
      const paths: Record<string, string> = {};
      for (const kind of kinds) {
        const handle = await open(`/proc/${pid}/ns/${kind === "mount" ? "mnt" : kind}`);
        this.#handles.push(handle);
        paths[kind] = `/proc/${process.pid}/fd/${handle.fd}`;
      }
      return { paths, mounted };
    } finally {
      holder.stdin.on("error", ignore).end();
    }
  }

  #launcherOf(paths: Record<string, string>): string[] {
    const flags = Object.entries(paths).map(([kind, path]) => `--${kind}=${path}`);
    return [this.#nsenter, "--preserve-credentials", ...flags, this.#bwrap];
  }
}
