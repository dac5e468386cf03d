import { type Difference, type Git, MODES } from "./git.ts";

/** `git fast-import` commits only to a ref. This one is reset before the import ends, so it is never written. */
const SCRATCH_REF = "refs/subagents/chain";

export interface PlannedCommit {
  message: string;
  differences: Pick<Difference, "path" | "after">[];
}

/** Makes the commits one on top of another, with one git command for any number. Resolves to their IDs, and moves no ref. */
export async function commitChain(git: Git, parent: string, commits: PlannedCommit[]): Promise<string[]> {
  if (commits.length === 0) return [];
  const [author, committer] = await Promise.all(
    ["AUTHOR", "COMMITTER"].map((role) => git.run(["var", `GIT_${role}_IDENT`])),
  );
  const lines = commits.flatMap(({ message, differences }, at) => {
    const text = message.toWellFormed();
    const deleted = differences.filter(({ after }) => after.mode === MODES.absent);
    const kept = differences.filter(({ after }) => after.mode !== MODES.absent);
    return [
      `commit ${SCRATCH_REF}`,
      `mark :${at + 1}`,
      `author ${author}`,
      `committer ${committer}`,
      `data ${Buffer.byteLength(text)}`,
      text,
      ...(at === 0 ? [`from ${parent}`] : []),
      ...deleted.map(({ path }) => `D ${quoted(path)}`),
      ...kept.map(({ path, after }) => `M ${after.mode} ${after.object} ${quoted(path)}`),
      "",
      `get-mark :${at + 1}`,
    ];
  });
  const input = [...lines, `reset ${SCRATCH_REF}`, ""].join("\n");
  // With core.ignoreCase, the import would take two names that differ by case for one.
  return (await git.configured("core.ignoreCase=false").run(["fast-import", "--quiet"], { input })).split("\n");
}

function quoted(path: string): string {
  return `"${path.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n")}"`;
}
