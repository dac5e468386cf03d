// Format 1 left a journal beside each run's patch if an apply or undo was killed. This settles those once for a checkout.
import { existsSync } from "node:fs";
import { mkdir, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { inFiles, withApplied, withoutApplied } from "../../domain/changes/applied.ts";
import type { RunRecord } from "../../domain/record.ts";
import { unlessMissing } from "../../shared/errors.ts";
import { OLD_LOG } from "../../store/applies/applied-versions.ts";
import { migrateApplied, type OldApplied } from "../../store/database/migrate.ts";
import type { MergeContext } from "./context.ts";
import { changeFiles } from "./files/transaction.ts";
import { findRecords } from "./related-runs.ts";

/** The trees of the files before and after, which all the runs of one apply share. An undo has no `applied`. */
interface Journal {
  id: string;
  file: string;
  from: string;
  to: string;
  applied?: OldApplied;
}

export async function migrateJournals(context: MergeContext): Promise<void> {
  const { git, log, target } = context;
  const doneMark = join(log.folder, "migrated");
  if (existsSync(doneMark) || !existsSync(join(target.root, ".git"))) return;
  // That release wrote this file before any journal.
  if (!existsSync(join(await git.run(["rev-parse", "--absolute-git-dir"]), OLD_LOG))) return;
  for (const journals of Map.groupBy(await journalsOf(context), ({ from, to }) => `${from} ${to}`).values()) {
    await settle(journals, context);
    for (const { file } of journals) await rm(file);
  }
  await mkdir(log.folder, { recursive: true, mode: 0o700 });
  await writeFile(doneMark, "");
}

async function journalsOf(context: MergeContext): Promise<Journal[]> {
  const { store, target } = context;
  const storageDir = store.folders.root;
  const journals: Journal[] = [];
  for (const id of await readdir(storageDir))
    for (const name of ["changes.patch.applying", "changes.patch.undoing"]) {
      const file = join(storageDir, id, name);
      const text = await readFile(file, "utf8").catch(unlessMissing);
      const [record] = text ? await findRecords([id], store) : [];
      if (!text || !record) continue;
      const journal: Journal = { ...JSON.parse(text), id, file };
      const root = journal.applied?.root ?? inFiles(record)[0]?.root ?? record.checkout?.root;
      if (root === target.root) journals.push(journal);
    }
  return journals;
}

/** Records the change if every file was written, and otherwise takes back the files that were. */
async function settle(journals: Journal[], context: MergeContext): Promise<void> {
  const { git, store } = context;
  const { from, to } = journals[0] as Journal;
  // No ref held the two trees, so git may have collected them.
  if ((await git.resolveAll([from, to])).includes(undefined)) return;
  const reversal = await git.differences(to, from);
  const { merged } = await changeFiles(
    {
      paths: () => reversal.map(({ path }) => path),
      async merge({ tree }) {
        const notOld = new Set(await git.changedFiles(from, tree));
        const notNew = new Set(await git.changedFiles(to, tree));
        const isWhole = reversal.every(({ path }) => notOld.has(path));
        const written = reversal.filter(({ path }) => !notNew.has(path));
        return { isWhole, tree: isWhole ? tree : await git.treeWith(tree, written) };
      },
      dependsOnAllFiles: false,
      recordsOf: async () => ({ added: [], removed: [] }),
    },
    context,
  );
  if (merged.isWhole)
    await store.amendAll(journals.map(({ id, applied }) => ({ id, change: (it) => recorded(it, applied) })));
}

function recorded(record: RunRecord, applied: OldApplied | undefined): RunRecord {
  const saved = record.checkout?.saved;
  if (applied && saved) return withApplied(record, migrateApplied(applied, saved));
  return inFiles(record).reduce(withoutApplied, record);
}
