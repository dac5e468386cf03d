// What a run's commands share on Linux: a loopback, and a writable layer over each package cache. Every command has a
// sandbox of its own, so these live in namespaces that each command enters first.
import { type FileHandle, mkdir, open } from "node:fs/promises";
import { join } from "node:path";
import { execa } from "execa";
import which from "which";
import { ignore } from "../shared/errors.ts";
import { probe } from "./probe.ts";

const DEADLINE_MS = 20_000;
/** Mounts what it can, prints its PID and the numbers of those caches, and lives until its input ends. */
const SET_UP = `
n=0 mounted=
for cache; do
  mount -t overlay overlay -o "userxattr,lowerdir=/proc/self/fd/3,upperdir=upper-$n,workdir=work-$n" "$cache" 3<"$cache" &&
    mounted="$mounted $n"
  n=$((n + 1))
done
echo $$ $mounted
read -r _`;

export interface Namespaces {
  launcher: string[];
  overlays: string[];
  close(): Promise<unknown>;
}

interface Wanted {
  bwrap: string;
  /** Where the layers keep what is written. */
  folder: string;
  caches: string[];
  hasOwnNetwork: boolean;
}

/** Whether a sandbox can start inside such namespaces. A security module may allow only one level. */
let isNestingAllowed: Promise<boolean> | undefined;

/** Undefined if the system does not allow them. Open descriptors keep them alive, so no process has to. */
export async function openNamespaces({
  bwrap,
  folder,
  caches,
  hasOwnNetwork,
}: Wanted): Promise<Namespaces | undefined> {
  const nsenter = process.platform === "linux" && (await which("nsenter", { nothrow: true }));
  if (!nsenter || (caches.length === 0 && !hasOwnNetwork)) return undefined;
  await Promise.all(caches.flatMap((_, n) => ["upper", "work"].map((kind) => mkdir(join(folder, `${kind}-${n}`)))));
  // With `--dev`, bubblewrap would add a second user namespace, from which the others could not be entered.
  const flags = ["--unshare-user", "--uid", "0", "--gid", "0", "--cap-add", "ALL", "--dev-bind", "/", "/"];
  const setUp = execa(
    bwrap,
    [...flags, ...(hasOwnNetwork ? ["--unshare-net"] : []), "/bin/sh", "-c", SET_UP, "sh", ...caches],
    { cwd: folder, timeout: DEADLINE_MS, reject: false },
  );
  const handles: FileHandle[] = [];
  const close = (): Promise<unknown> => Promise.allSettled(handles.map((handle) => handle.close()));
  try {
    const [pid, ...mounted] = String((await setUp.iterable().next()).value).split(" ");
    const launcher = [nsenter, "--preserve-credentials"];
    for (const [flag, name] of [["user", "user"], ["mount", "mnt"], ...(hasOwnNetwork ? [["net", "net"]] : [])]) {
      const handle = await open(`/proc/${pid}/ns/${name}`);
      handles.push(handle);
      launcher.push(`--${flag}=/proc/${process.pid}/fd/${handle.fd}`);
    }
    launcher.push(bwrap);
    isNestingAllowed ??= probe({ launcher, network: "run" }).then((failure) => !failure);
    if (await isNestingAllowed) return { launcher, overlays: caches.filter((_, n) => mounted.includes(`${n}`)), close };
  } catch {
    // The namespaces could not be made, which costs the run some convenience and none of its limits.
  } finally {
    setUp.stdin.on("error", ignore).end();
  }
  return void (await close());
}
