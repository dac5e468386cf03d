import { realPath } from "../../shared/paths.ts";
import { runFileTask } from "../../worktrees/files/client.ts";
import type { InsideIgnored } from "../../worktrees/files/inside-ignored.ts";
import { Git, NO_FETCHING } from "../../worktrees/git.ts";
import type { GitSettings } from "../../worktrees/git-settings.ts";

/** The secrets and the repositories among what these repositories ignore. */
export async function insideIgnored(found: GitSettings[], storageDir: string): Promise<InsideIgnored> {
  const query = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];
  const search = async ({ directory: root }: GitSettings): Promise<InsideIgnored> => {
    const ignored = await new Git(root, NO_FETCHING).list(query);
    return runFileTask("searchIgnored", { root: realPath(root), ignored, except: realPath(storageDir) });
  };
  const all = await Promise.all(found.filter(({ repository }) => repository).map(search));
  return { secrets: all.flatMap(({ secrets }) => secrets), gitFolders: all.flatMap(({ gitFolders }) => gitFolders) };
}
