import { statSync } from "node:fs";
import type { Confinement } from "../../protocol/sandbox.ts";
import { inOrder } from "./access.ts";

/**
 * The arguments that go between `bwrap` and a command. There is no PID namespace, so that a server which one command
 * starts outlives it, and the next can signal it. The user namespace still hides other processes' environments.
 */
export function bubblewrapArguments({ rules, overlays, network }: Confinement, cwd: string): string[] {
  const mounts: string[] = [];
  const hiddenFolders: string[] = [];
  for (const { path, access } of inOrder(rules)) {
    if (access !== "none") mounts.push(access === "write" ? "--bind-try" : "--ro-bind-try", path, path);
    else if (kindOf(path) === "file") mounts.push("--ro-bind", "/dev/null", path);
    else if (kindOf(path) === "folder") {
      mounts.push("--tmpfs", path);
      hiddenFolders.push(path);
    }
  }
  return [
    ...["--unshare-user", "--uid", `${process.getuid?.()}`, "--gid", `${process.getgid?.()}`],
    // Without this, root could undo the mounts.
    ...["--cap-drop", "ALL"],
    ...(network === "none" ? ["--unshare-net"] : []),
    ...["--ro-bind", "/", "/", "--dev", "/dev"],
    ...overlays.flatMap((path) => ["--bind", path, path]),
    ...mounts,
    // These come last, because bubblewrap makes the mount points of deeper rules inside them.
    ...hiddenFolders.flatMap((path) => ["--remount-ro", path]),
    ...["--chdir", cwd, "--"],
  ];
}

/** Undefined for a path that is missing, or that this user cannot reach anyway. */
function kindOf(path: string): "file" | "folder" | undefined {
  try {
    const stats = statSync(path, { throwIfNoEntry: false });
    return stats && (stats.isDirectory() ? "folder" : "file");
  } catch {
    return undefined;
  }
}
