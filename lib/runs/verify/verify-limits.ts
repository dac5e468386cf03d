import { availableParallelism } from "node:os";
import PQueue from "p-queue";

export const DEFAULT_VERIFY_TIMEOUT_MS = 10 * 60_000;

/** Each verify command holds one, so that commands do not time out only because too many run at once. */
export const cores: PQueue = new PQueue({ concurrency: availableParallelism() });
