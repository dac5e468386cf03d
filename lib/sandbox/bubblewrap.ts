import { type Stats, statSync } from "node:fs";
import type { AccessRule, Confinement } from "../../protocol/sandbox.ts";
import { inOrder } from "./access.ts";

/**
 * The arguments that go between `bwrap` and a command. There is no PID namespace, so that a server which one command
 * starts outlives it, and the next can signal it. The user namespace still hides other processes' environments.
 */
export function bubblewrapArguments(confinement: Confinement, cwd: string): string[] {
  const { unmounted, network } = confinement;
  return [
    ...["--unshare-user", "--uid", `${process.getuid?.()}`, "--gid", `${process.getgid?.()}`],
    // Without this, root could undo the mounts.
    ...["--cap-drop", "ALL"],
    ...(network === "none" ? ["--unshare-net"] : []),
    ...(unmounted
      ? ["--dev-bind", "/", "/", "--ro-bind", "/proc", "/proc", ...mountsOf(unmounted)]
      : allMounts(confinement)),
    ...["--chdir", cwd, "--"],
  ];
}

export function allMounts({ rules, overlays }: Pick<Confinement, "rules" | "overlays">): string[] {
  const caches = overlays.flatMap((path) => ["--bind", path, path]);
  return ["--ro-bind", "/", "/", "--dev", "/dev", ...caches, ...mountsOf(rules)];
}

/** A mount is lost when its file is replaced, as git's and Pi's are at each change, so each command makes it anew. */
export function isMountedEachTime({ path, access }: AccessRule): boolean {
  const stats = statsOf(path);
  return access !== "write" && !stats?.isDirectory() && !(stats?.isSocket() && access === "read");
}

function mountsOf(rules: AccessRule[]): string[] {
  return inOrder(rules).flatMap(({ path, access }) => {
    const stats = statsOf(path);
    if (!stats) return [];
    if (access !== "none") return [access === "write" ? "--bind" : "--ro-bind", path, path];
    return stats.isDirectory() ? ["--perms", "0555", "--tmpfs", path] : ["--ro-bind", "/dev/null", path];
  });
}

/** Undefined for a path that is missing, or that this user cannot reach anyway. */
function statsOf(path: string): Stats | undefined {
  try {
    return statSync(path, { throwIfNoEntry: false });
  } catch {
    return undefined;
  }
}
