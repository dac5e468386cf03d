import { NO_FETCHING } from "../../git/command.ts";
import { Git } from "../../git/git.ts";
import { realPath } from "../../shared/paths.ts";
import { runFileTask } from "./client.ts";
import type { InsideIgnored } from "./inside-ignored.ts";

/** The secrets and the repositories among what git ignores in these directories, outside our own storage. */
export async function insideIgnored(directories: string[], storageDir: string): Promise<InsideIgnored> {
  const query = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];
  const search = async (root: string): Promise<InsideIgnored> => {
    const ignored = await new Git(root, { env: NO_FETCHING }).list(query);
    return runFileTask("searchIgnored", { root: realPath(root), ignored, except: realPath(storageDir) });
  };
  const all = await Promise.all(directories.map(search));
  return { secrets: all.flatMap(({ secrets }) => secrets), gitFolders: all.flatMap(({ gitFolders }) => gitFolders) };
}
