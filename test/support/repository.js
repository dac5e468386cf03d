import { embed } from "./library.ts";
import { bash, echoTool } from "./steps.ts";
import { withSharedWorkers } from "./warm-workers.js";
import { POOL_SETTINGS, World } from "./world.ts";

export const COMMIT = "git -c user.name=a -c user.email=a@example.invalid commit -q";

/** One manager for a suite, and a new repository for each test. `receive` gets the world and each new manager. */
export function withRepository(receive) {
  const shared = {};
  const { PATH } = process.env;
  const restart = async () => {
    await shared.manager?.dispose();
    receive(Object.assign(shared, await embed(shared.world)));
  };
  const inWorktree = (command, { name = "work", cwd = shared.world.cwd, last = echoTool } = {}) => {
    const { prompt } = shared.world.model.script(bash(command), last);
    const extensionContext = Object.create(shared.context.extensionContext, { cwd: { value: cwd } });
    return shared.manager.run({ prompt, worktree: name, mode: "foreground" }, { extensionContext });
  };
  withSharedWorkers();
  before(async () => {
    shared.world = await World.create();
    await restart();
  });
  afterEach(() => {
    const { world } = shared;
    for (const name of ["GIT_DIR", "GIT_INDEX_FILE"]) delete process.env[name];
    process.env.PATH = PATH;
    for (const path of ["project", POOL_SETTINGS, ".gitconfig"]) world.remove(path);
    world.createProject();
  });
  after(async () => {
    await shared.manager.dispose();
    await shared.world.close();
  });
  return { inWorktree, restart };
}
