import type { Git } from "./git.ts";

export const OLDEST_GIT = "2.34";

/** By the PATH on which that git was found. */
const versions = new Map<string | undefined, string>();

export async function gitVersion(git: Git): Promise<string> {
  const known = versions.get(process.env.PATH);
  if (known !== undefined) return known;
  const [, , version = ""] = (await git.run(["version"])).split(" ");
  versions.set(process.env.PATH, version);
  return version;
}

export async function isGitAtLeast(git: Git, version: string): Promise<boolean> {
  return (await gitVersion(git)).localeCompare(version, "en", { numeric: true }) >= 0;
}
