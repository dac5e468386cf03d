import { expect } from "chai";
import { compileSchema } from "../../lib/shared/input/output-schema.ts";

describe("an output schema from pydantic or zod", () => {
  for (const [schema, valid, invalid] of [
    [{ type: "number", multipleOf: 0.01 }, [19.99, 0, -0.07, 123456789.99], [19.995, 0.001, 123456789.995]],
    [{ type: "integer", multipleOf: 2 }, [2 ** 52], [2 ** 52 + 1]],
    [{ type: "string", pattern: "^TASK\\-\\d+$" }, ["TASK-7"], ["TASK7"]],
    [{ type: "string", pattern: "^[\\w-.]+$" }, ["a-b.c"], ["a b"]],
    [{ type: "string", pattern: "^\\p{L}+\\_[a\\-z]$" }, ["é_-"], ["p{L}_a", "é_b"]],
    [{ type: "string", pattern: "\\A(?P<year>\\d{4})\\Z" }, ["2026"], ["A2026Z"]],
  ]) {
    it(`checks ${JSON.stringify(schema)}`, () => {
      const validate = compileSchema(schema);
      expect([...valid, ...invalid].filter((value) => !validate(value))).to.eql(valid);
    });
  }

  it("is refused if a pattern has no certain meaning", () => {
    for (const pattern of ["(", "\\p{L}[\\w-.]"])
      expect(() => compileSchema({ type: "string", pattern })).to.throw(/INVALID_SCHEMA/);
  });
});
