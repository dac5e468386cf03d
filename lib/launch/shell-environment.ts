import { delimiter, join } from "node:path";
import type { Sdk } from "../../protocol/pi.ts";
import { packageFile } from "../package-files.ts";
import { PI_MANIFEST } from "./installation.ts";

/** What a shell needs to have the `subagents` command, on this Node and this Pi. */
export function shellEnvironment(sdk: Sdk, { PATH = "" }: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const bin = packageFile("lib/cli/bin");
  return {
    PATH: PATH.split(delimiter).includes(bin) ? PATH : [bin, PATH].join(delimiter),
    PI_SUBAGENTS_NODE: process.execPath,
    [PI_MANIFEST]: join(sdk.getPackageDir(), "package.json"),
  };
}
