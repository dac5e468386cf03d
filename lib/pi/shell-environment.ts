import { join } from "node:path";
import { packageFile } from "../package-files.ts";
import type { Sdk } from "../shared/pi/sdk.ts";
import { withFirst } from "../system/processes/search-path.ts";
import { PI_MANIFEST } from "./find-pi.ts";

/** False for a standalone Pi binary, which cannot run a script and would treat the arguments as a prompt. */
const isRuntime = !/\$bunfs|~BUN/.test(process.argv[1] ?? "");

/** What a shell needs to have the `subagents` command, on this Node and this Pi. */
export function shellEnvironment(sdk: Sdk, env: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  return {
    ...withFirst(packageFile("lib/frontends/cli/bin"), "PATH", env),
    ...(isRuntime && {
      PI_SUBAGENTS_NODE: process.execPath,
      [PI_MANIFEST]: join(sdk.getPackageDir(), "package.json"),
      // Launches share a detached manager only if their environments match, so an updated Pi gets a new one.
      PI_SUBAGENTS_PI_VERSION: sdk.VERSION,
    }),
  };
}
