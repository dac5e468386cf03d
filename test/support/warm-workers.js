import childProcess from "node:child_process";
import { syncBuiltinESMExports } from "node:module";
import { tmpdir } from "node:os";
import { findPi, modulesIn } from "../../lib/pi/find-pi.ts";
import { Pools } from "../../lib/runs/service/pools.ts";
import { Pool } from "../../lib/system/pool/pool.ts";

const modules = modulesIn(await findPi());
const shared = { thread: new Pool("thread", modules), process: new Pool("process", modules) };

// Otherwise a pool's process stays in the directory of the first command, which is deleted with its world.
const { fork } = childProcess;
childProcess.fork = (script, ...rest) => fork(script, ...rest.slice(0, -1), { cwd: tmpdir(), ...rest.at(-1) });
syncBuiltinESMExports();

/**
 * Has every manager in this process use the same workers, until the returned function is called. A manager closes only
 * the pools that it made, so these stay booted for the next.
 */
export function shareWorkers() {
  const own = Pools.prototype.workers;
  Pools.prototype.workers = (kind) => shared[kind];
  return () => {
    Pools.prototype.workers = own;
  };
}

/** Shares the workers for all the tests of a suite. */
export function withSharedWorkers() {
  let stopSharing;
  before(() => {
    stopSharing = shareWorkers();
  });
  after(() => stopSharing());
}
