import { expect } from "chai";
import { activeAttempts, attributeCrash } from "../../lib/runs/attempt/crash-attribution.ts";

describe("whose fault a worker's crash is", () => {
  afterEach(() => activeAttempts.clear());
  /** `calls` are the extension tools that the attempt is inside. */
  const attempt = (runId, worker, { isShared = true, calls = [] } = {}) => {
    const active = { runId, worker, isShared, extensionCalls: new Set(calls) };
    activeAttempts.add(active);
    return active;
  };

  it("is the run's, if it had the worker to itself", () => {
    expect(attributeCrash(attempt("a", {}, { isShared: false }))).to.equal("atFault");
  });

  it("is that of the run whose error escaped, even if another was inside an extension's tool", () => {
    const worker = {};
    worker.loss = { unit: worker, runId: "a" };
    const attempts = [attempt("a", worker), attempt("b", worker, { calls: ["call"] })];
    expect(attempts.map(attributeCrash)).to.eql(["atFault", "notAtFault"]);
  });

  it("is that of the only run in the whole process that was inside an extension's tool", () => {
    const process = {};
    const thread = () => ({ process, loss: { unit: process } });
    const attempts = [
      attempt("a", thread(), { isShared: false }),
      attempt("b", thread(), { isShared: false, calls: ["call"] }),
    ];
    attempt("elsewhere", { process: {} }, { calls: ["call"] });
    expect(attempts.map(attributeCrash)).to.eql(["notAtFault", "atFault"]);
  });

  it("is unknown with two suspects, and stays so when one of them has closed", () => {
    const worker = {};
    const [a, b] = ["a", "b"].map((id) => attempt(id, worker, { calls: ["call"] }));
    expect(attributeCrash(a)).to.equal("unknown");
    activeAttempts.delete(a);
    expect(attributeCrash(b)).to.equal("unknown");
  });
});
