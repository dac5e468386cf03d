import { expect } from "chai";
import { sharedSession } from "../support/session.js";
import { call, latch } from "../support/steps.ts";
import { POOL_SETTINGS } from "../support/world.ts";

const submit = (args) => call("workflow_result", args);
const COUNT = {
  type: "object",
  properties: { count: { type: "integer" } },
  required: ["count"],
  additionalProperties: false,
};
const TREE = {
  type: "array",
  items: { anyOf: [{ $ref: "#/$defs/leaf" }, { $ref: "#" }] },
  $defs: { leaf: { type: "string" } },
};

for (const worker of ["thread", "process"]) {
  describe(`structured output in a ${worker}`, () => {
    const t = sharedSession((world) => void world.write(POOL_SETTINGS, { worker }));

    for (const [what, outputSchema, args, value] of [
      ["an object", COUNT, { count: 3 }, { count: 3 }],
      ["a recursive array", TREE, { value: ["a", ["b"]] }, ["a", ["b"]]],
      ["a false boolean", { type: "boolean" }, { value: false }, false],
      ["null", { type: ["string", "null"] }, { value: null }, null],
      [
        "an optional null",
        { type: "object", properties: { a: { type: ["string", "null"] } } },
        { a: null },
        { a: null },
      ],
      ["a root $ref", { $ref: "#/$defs/it", $defs: { it: COUNT } }, { value: { count: 1 } }, { count: 1 }],
      [
        "a draft-07 tuple",
        { $schema: "http://json-schema.org/draft-07/schema#", type: "array", items: [{ const: 1 }] },
        { value: [1] },
        [1],
      ],
    ]) {
      it(`returns ${what}, and calls the model no further`, async () => {
        const script = t.model.script({ calls: [...submit(args).calls, ["read", { path: "README.md" }]] });
        const { id } = await t.pi.foreground(script, { outputSchema, tools: ["!*", "read"] });
        expect(await t.pi.inspect(id)).to.deep.include({ state: "completed", value });
        expect(script.requests).to.have.length(1);
        expect(script.requests[0].system).to.contain("workflow_result");
      });
    }

    it("names the field at fault, coerces nothing, and takes a correction", async () => {
      const script = t.model.script(submit({ count: "3", extra: 1 }), submit({ count: 3 }));
      expect((await t.pi.foreground(script, { outputSchema: COUNT })).value).to.eql({ count: 3 });
      expect(script.requests[1].lastToolResult).to.contain("/count must be integer").and.contain('"extra"');
    });

    it("gives up after five invalid submissions, or two reminders", async () => {
      for (const [script, requests] of [
        [t.model.script(...Array(9).fill(submit({}))), 5],
        [t.model.script("prose"), 3],
      ]) {
        expect((await t.pi.foreground(script, { outputSchema: COUNT })).error.code).to.equal("RESULT_INVALID");
        expect(script.requests).to.have.length(requests);
      }
    });

    it("lets a late steer improve the result", async () => {
      const first = latch(submit({ count: 1 }));
      const script = t.model.script(first, submit({ count: 2 }));
      const id = await t.pi.background(script, { outputSchema: COUNT });
      await script.request();
      await t.pi.call("steer", { id, message: "Count again." });
      first.open();
      expect((await t.pi.settled(id)).value).to.eql({ count: 2 });
    });

    it("refuses a bad schema before launch", async () => {
      const deep = Array.from({ length: 64 }).reduce((items) => ({ type: "array", items }), { type: "string" });
      for (const [outputSchema, message] of [
        [{ type: "objekt" }, /\/type must be .*"object"/],
        [{ properties: {} }, /give it one of type/],
        [{ $ref: "#/$defs/absent" }, /resolve reference/],
        [deep, /64 levels/],
        [{ type: "string", description: "x".repeat(262_144) }, /256 KiB/],
      ]) {
        expect(await t.pi.refusal("run", { prompt: "x", outputSchema }))
          .to.match(/^INVALID_SCHEMA/)
          .and.match(message);
      }
    });
  });
}
