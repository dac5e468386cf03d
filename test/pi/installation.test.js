import { expect } from "chai";
import { installationOf } from "../../lib/pi/installation.ts";
import { inWorld } from "../support/hooks.js";

describe("an installation", () => {
  it(
    "is outdated once another version is in its place, or nothing is",
    inWorld(async (world) => {
      const put = (version) => world.write("pi/package.json", { name: "@earendil-works/pi-coding-agent", version });
      const open = () => installationOf({ VERSION: "1.10.0", getPackageDir: () => world.path("pi") }, world);
      world.write("pi/dist/index.js", "");
      put("1.10.0");
      const { outdated } = open();
      expect(outdated()).to.equal(undefined);
      put("1.11.0");
      expect(outdated()).to.match(/^Pi was updated from 1\.10\.0 to 1\.11\.0 .* Restart Pi/);
      put("1.10.0");
      expect(outdated()).to.equal(undefined);
      world.remove("pi");
      expect(outdated()).to.match(/^Pi 1\.10\.0 was replaced or removed .* Restart Pi/);
      expect(open).to.throw("replaced or removed");
    }),
  );
});
