import { join } from "node:path";
import { PACKAGE } from "./world.ts";

export const EXAMPLES = join(PACKAGE, "node_modules/@earendil-works/pi-coding-agent/examples/extensions");

/** The options that start Pi with these of its own example extensions. */
export const withExamples = (...names) => ({ args: names.flatMap((name) => ["-e", join(EXAMPLES, name)]) });
