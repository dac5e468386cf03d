// The real side of a sequence: two checkouts, a store with the runs, and the user's git. It is made once, and copied.
import { execFileSync, spawnSync } from "node:child_process";
import { chmodSync, cpSync } from "node:fs";
import { createSubagentManager, type SubagentContext, type Subagents } from "../../../lib/index.ts";
import { embed } from "../library.ts";
import { storeRun } from "../stored-runs.ts";
import { World } from "../world.ts";
import { type Files, readFiles } from "./files.ts";
import { CHECKOUTS, type CheckoutName, PROJECT, RUN_NAMES, RUNS, type RunName } from "./project.ts";

const SAVED = [...CHECKOUTS, "agent/subagents"];

type Runs = Record<RunName, { id: string; branch: string }>;

export class Stage {
  readonly world: World;
  readonly context: SubagentContext;
  readonly runs: Runs;

  private constructor(world: World, context: SubagentContext, runs: Runs) {
    this.world = world;
    this.context = context;
    this.runs = runs;
  }

  static async create(): Promise<Stage> {
    const world = await World.create();
    makeCheckouts(world);
    const { manager, context } = await embed(world);
    const runs = {} as Runs;
    for (const name of RUN_NAMES) {
      const script = RUNS[name].map(({ command }) => command).join("\n");
      const { id, changes } = await storeRun({ manager, context }, script, { name });
      if (changes?.files.length !== RUNS[name].length) throw new Error(`${name} made ${JSON.stringify(changes)}`);
      runs[name] = { id, branch: changes.branch };
    }
    await manager.dispose();
    for (const path of SAVED) cpSync(world.path(path), world.path("saved", path), { recursive: true });
    return new Stage(world, context, runs);
  }

  /** Puts everything back as it was when the runs had just ended. The caller must dispose of the manager. */
  reset(): Subagents {
    const { world } = this;
    for (const path of SAVED) {
      world.remove(path);
      cpSync(world.path("saved", path), world.path(path), { recursive: true });
    }
    return createSubagentManager({ agentDir: world.agentDir, cwd: world.cwd });
  }

  files(checkout: CheckoutName): Files {
    return readFiles(this.world.path(checkout));
  }

  branch(checkout: CheckoutName): string {
    return this.git(checkout, "branch", "--show-current");
  }

  git(checkout: CheckoutName, ...args: string[]): string {
    return execFileSync("git", args, { cwd: this.world.path(checkout), encoding: "utf8", stdio: "pipe" }).trim();
  }

  /** For a command that git may well refuse, such as a switch that would overwrite an edit. */
  tryGit(checkout: CheckoutName, ...args: string[]): boolean {
    return spawnSync("git", args, { cwd: this.world.path(checkout), stdio: "ignore" }).status === 0;
  }
}

function makeCheckouts(world: World): void {
  world.write(".gitconfig", "[user]\nname = Sample\nemail = sample@example.invalid\n[maintenance]\nauto = false\n");
  world.remove("project/.git/hooks");
  for (const [path, { text, mode }] of Object.entries(PROJECT)) chmodSync(world.write(`project/${path}`, text), mode);
  world.commit();
  world.git("worktree", "add", "--quiet", world.path("second"));
  // This gives each checkout a previous branch, for `git switch -`.
  for (const checkout of CHECKOUTS) world.git("-C", world.path(checkout), "switch", "--create", `${checkout}-topic`);
}
