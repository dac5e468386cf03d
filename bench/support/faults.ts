// The faults of test/fixtures/faults.js, by how a run meets them.
export const CRASHES = ["exit", "throw", "reject", "heap", "huge-arrays", "buffers"];
export const HANGS = ["spin", "regex", "deaf", "blocked-call"];
/** No thread can contain these. */
export const NATIVE_CRASHES = ["segv", "sigkill"];
