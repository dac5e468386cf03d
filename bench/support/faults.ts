// The faults of test/fixtures/faults.js, by how a run meets them.
export const CRASHES = ["exit", "throw", "reject", "heap", "huge-arrays", "buffers", "segv", "sigkill"];
export const HANGS = ["spin", "regex", "deaf", "blocked-call"];
