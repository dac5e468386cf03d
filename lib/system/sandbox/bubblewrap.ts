import { type Stats, statSync } from "node:fs";
import type { AccessRule, Confinement } from "../../../protocol/sandbox.ts";
import { inOrder } from "./access.ts";
import { inOwnTmp, TMP } from "./own-tmp.ts";

/** The arguments that go between `bwrap` and a command. */
export function bubblewrapArguments(confinement: Confinement, cwd: string): string[] {
  const { rules, overlays, network, sharesProcesses, tmp } = confinement;
  const caches = overlays.map((path): AccessRule => ({ path, access: "write" }));
  return [
    ...["--unshare-user", "--uid", `${process.getuid?.()}`, "--gid", `${process.getgid?.()}`],
    // Without this, root could undo the mounts.
    ...["--cap-drop", "ALL"],
    ...(network === "none" ? ["--unshare-net"] : []),
    ...["--ro-bind", "/", "/", "--dev", "/dev"],
    ...(tmp ? ["--bind", tmp, TMP] : []),
    // A mount is lost when its file is replaced, as git's and Pi's are at each change, so each command makes them all.
    ...mountsOf([...caches, ...rules.filter(({ path }) => !inOwnTmp(path, confinement))]),
    ...(sharesProcesses ? [] : ["--unshare-pid", "--proc", "/proc", "--remount-ro", "/proc"]),
    ...["--chdir", cwd, "--"],
  ];
}

function mountsOf(rules: AccessRule[]): string[] {
  return inOrder(rules).flatMap(({ path, access, substitute }) => {
    const stats = statsOf(path);
    if (!stats) return [];
    if (access !== "none") return [access === "write" ? "--bind" : "--ro-bind", path, path];
    if (stats.isDirectory()) return ["--perms", "0555", "--tmpfs", path];
    return ["--ro-bind", substitute && statsOf(substitute) ? substitute : "/dev/null", path];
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
