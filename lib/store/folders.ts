import { randomUUID } from "node:crypto";
import fs from "node:fs";
import { chmod, mkdir, readdir, readFile, rename, rm, rmdir } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import * as v from "valibot";
import { RunId, RunRecord } from "../domain/record.ts";
import type { TranscriptStart } from "../domain/request.ts";
import { ignore } from "../shared/errors.ts";
import { isPlainObject } from "../shared/input/schemas.ts";
import { mask } from "../shared/text/secrets.ts";
import { FORMAT, type StoredRun } from "./database/format.ts";
import { adoptRun } from "./database/import-workflows.ts";
import { migrateApplies } from "./database/migrate.ts";

/** The callback API uses half as much main-thread time as `fs/promises`, which matters in a large batch. */
const writeFile = promisify(fs.writeFile);

/** One private folder for each run, with its record as plain files. The store can be rebuilt from them. */
export class RunFolders {
  readonly root: string;

  constructor(root: string) {
    this.root = root;
  }

  path(id: string, ...file: string[]): string {
    return join(this.root, id, ...file);
  }

  async createRoot(): Promise<void> {
    await mkdir(this.root, { recursive: true, mode: 0o700 });
    // This fails for a folder that is read-only or another user's. Each run's own folder is private anyway.
    await chmod(this.root, 0o700).catch(ignore);
  }

  async ids(): Promise<string[]> {
    return (await readdir(this.root)).filter((name) => v.is(RunId, name));
  }

  async create(id: string): Promise<void> {
    await mkdir(this.path(id), { recursive: true, mode: 0o700 });
  }

  /** Creates the attempt's Pi session file if it is missing, so that it exists even if no worker ever starts. */
  async startTranscript({ transcriptPath, cwd }: RunRecord, { version, entries }: TranscriptStart): Promise<void> {
    const header = { type: "session", version, id: randomUUID(), timestamp: new Date().toISOString(), cwd };
    await writeFile(transcriptPath as string, `${JSON.stringify(header)}\n${mask(entries)}`, {
      mode: 0o600,
      flag: "wx",
    }).catch((error) => {
      if (error.code !== "EEXIST") throw error;
    });
  }

  /** Writes a run's files. `status.json` is replaced last and atomically, so a settled state always has its outcome. */
  async write({ record, request, value }: StoredRun): Promise<void> {
    if (record.adopted) return;
    const { id, state, error } = record;
    const status = { format: FORMAT, ...record };
    if (request && state === "running") {
      // A new run's folder has nothing to replace.
      await Promise.all([
        writeJson(this.path(id, "request.json"), request),
        writeJson(this.path(id, "status.json"), status),
      ]);
      return;
    }
    if (request) await writeJson(this.path(id, "request.json"), request);
    if (state === "completed") await this.#replace(id, "result.json", value ?? null);
    if (error) await this.#replace(id, "failure.json", error);
    await this.#replace(id, "status.json", status);
  }

  /** Reads a run's folder, in our format or that of pi-extensible-workflows. Undefined if it holds no run. */
  async read(id: string): Promise<StoredRun | undefined> {
    const names = ["status.json", "request.json", "result.json", "failure.json"];
    const [status, requestFile, value, failure] = await Promise.all(names.map((name) => this.#readJson(id, name)));
    if (!isPlainObject(status) || status.id !== id) return undefined;
    const request = isPlainObject(requestFile) ? requestFile : undefined;
    if (status.format === undefined) return adoptRun({ status, request, value, failure });
    const record = v.safeParse(RunRecord, migrateApplies(status));
    return record.success && Number(status.format) <= FORMAT ? { record: record.output, request, value } : undefined;
  }

  async reopen(record: RunRecord): Promise<void> {
    await this.write({ record });
    await rm(this.path(record.id, "failure.json"), { force: true });
  }

  /** A claim is made before its run, so the folder may be new. */
  async writeClaim(id: string, claim: unknown): Promise<void> {
    await this.create(id);
    await this.#replace(id, "claim.json", claim);
  }

  readClaim(id: string): Promise<unknown> {
    return this.#readJson(id, "claim.json");
  }

  /** Removes the folder too if its run never began. */
  async removeClaim(id: string): Promise<void> {
    await rm(this.path(id, "claim.json"), { force: true });
    await rmdir(this.path(id)).catch((error) => {
      if (error.code !== "ENOTEMPTY" && error.code !== "ENOENT") throw error;
    });
  }

  remove(id: string): Promise<void> {
    return rm(this.path(id), { recursive: true, force: true });
  }

  async #replace(id: string, name: string, value: unknown): Promise<void> {
    const draft = this.path(id, `.${name}.${randomUUID()}`);
    await writeJson(draft, value);
    await rename(draft, this.path(id, name));
  }

  /** Undefined for a file that is missing, unreadable or damaged, so that one bad folder hides no other run. */
  #readJson(id: string, name: string): Promise<unknown> {
    return readFile(this.path(id, name), "utf8").then(JSON.parse).catch(ignore);
  }
}

function writeJson(path: string, value: unknown): Promise<void> {
  return writeFile(path, `${JSON.stringify(value)}\n`, { mode: 0o600 });
}
