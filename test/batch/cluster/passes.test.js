import { expect } from "chai";
import { inOrder } from "../../support/steps.ts";
import { inCluster } from "./setting.js";

describe("a second pass on a queue", () => {
  it(
    "sends only the failures under a new template, and then only the named task",
    inCluster(async ({ cluster, tasks, results }) => {
      await cluster.machine("east");
      const scripts = tasks("a", inOrder({ status: 400 }, "b"));
      const paid = () => scripts.map(({ requests }) => requests.length);
      await cluster.batch("--prompt", "Do {{prompt}}");
      await cluster.batch("--prompt", "Finish {{prompt}}", "--retry-failed");
      expect(paid()).to.eql([1, 2]);
      await cluster.batch("--prompt", "Finish {{prompt}}", "--only", "0");
      expect(paid()).to.eql([2, 2]);
      expect(results().map(({ value }) => value)).to.eql(["a", "b"]);
    }),
  );
});
