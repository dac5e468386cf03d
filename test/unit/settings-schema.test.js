import { readFileSync } from "node:fs";
import Ajv from "ajv";
import { expect } from "chai";
import * as v from "valibot";
import { loadSettings } from "../../lib/config/load-settings.ts";
import { OwnSettings } from "../../lib/config/settings.ts";
import { documented, SCHEMA_FILE, settingsSchema } from "../../scripts/settings-schema.ts";

describe("the settings' JSON Schema", () => {
  const shipped = JSON.parse(readFileSync(SCHEMA_FILE, "utf8"));

  it("is current", () => {
    expect(shipped, 'run "npm run schema"').to.eql(settingsSchema());
  });

  it("has exactly the keys that the manual lists, with the defaults that apply", () => {
    expect(shipped.properties).to.have.all.keys("$schema", ...Object.keys(documented()));
    const applied = loadSettings({ agentDir: "/nowhere", cwd: "/nowhere", trusted: false });
    for (const [key, row] of Object.entries(documented()))
      if (key in applied) expect(row.default, key).to.equal(applied[key]);
  });

  it("accepts and refuses what the settings do", () => {
    const isValid = new Ajv({ strict: false }).compile(shipped);
    const values = [-1, 0, 1, 1.5, 16, 17, 64, 16_385, 50_001, true, null, "process", "a, b", ["a"], [1], {}];
    const nested = [{ maxCostUsd: 0.5 }, { maxCostUsd: 0 }, { copy: [".env"], command: "make" }, { other: 1 }];
    for (const key of [...Object.keys(shipped.properties), "other"]) {
      for (const file of [...values, ...nested].map((value) => ({ [key]: value })))
        expect(isValid(file), JSON.stringify(file)).to.equal(v.is(OwnSettings, file));
    }
  });
});
