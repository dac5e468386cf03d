import { expect } from "chai";
import * as fc from "fast-check";
import { resolveModel } from "../../lib/config/models.ts";
import { findSdk } from "../../lib/pi/installation.ts";
import { ThinkingLevel } from "../../protocol/job.ts";
import { World } from "../support/world.ts";

const IDS = ["plain", "org/coder", "llama3:8b", "org/team/x:1:2", "odd:high", "twin"];
const FAMILY = ["claude-sonnet-4-5", "claude-sonnet-4-5-20250929", "claude-sonnet-4", "claude-opus-4"];
const level = fc.option(fc.constantFrom(...ThinkingLevel.options), { nil: undefined });
const withLevel = (name, thinking) => (thinking ? `${name}:${thinking}` : name);

describe("model references", () => {
  let world;
  let parent;
  const resolve = (reference, targets = {}) => {
    const { model, thinking } = resolveModel(reference, "The call", { targets, path: "settings.json" }, parent);
    return [model.provider, model.id, thinking];
  };
  before(async () => {
    world = await World.create();
    const provider = (ids) => ({
      baseUrl: world.model.url,
      api: "openai-completions",
      apiKey: "key",
      models: ids.map((id) => ({ id })),
    });
    const modelsPath = world.write("models.json", {
      providers: { one: provider(IDS), two: provider(["twin", ...FAMILY]), three: provider(["claude-opus-4"]) },
    });
    const sdk = await findSdk();
    const models = new sdk.ModelRegistry(
      await sdk.ModelRuntime.create({ modelsPath, authPath: world.path("auth.json") }),
    );
    parent = { sdk, models, model: models.find("one", "plain") };
  });
  after(() => world.close());

  it("find any id, with or without a level", () =>
    fc.assert(
      fc.asyncProperty(fc.constantFrom(...IDS), level, (id, thinking) => {
        expect(resolve(withLevel(`one/${id}`, thinking))).to.eql(["one", id, thinking]);
      }),
      { seed: 5 },
    ));

  it("take the outermost level of a chain of aliases", () =>
    fc.assert(
      fc.asyncProperty(fc.constantFrom(...IDS), fc.array(level, { minLength: 1, maxLength: 6 }), (id, levels) => {
        const links = levels.map((thinking, at) =>
          withLevel(at === levels.length - 1 ? `one/${id}` : `alias${at}`, thinking),
        );
        const targets = Object.fromEntries(links.slice(1).map((link, at) => [`alias${at}`, link]));
        expect(resolve(links[0], targets)).to.eql(["one", id, levels.find(Boolean)]);
      }),
      { seed: 5 },
    ));

  it("give any other text a model that can be used, or refuse it", () =>
    fc.assert(
      fc.asyncProperty(
        fc.oneof(fc.string({ unit: "binary" }), fc.constantFrom("__proto__", "constructor", "/", ":high")),
        (text) => {
          let found;
          try {
            found = resolve(text)[1];
          } catch (error) {
            return void expect(error.message).to.match(/^UNKNOWN_MODEL: /);
          }
          expect([...IDS, ...FAMILY]).to.include(found);
        },
      ),
      { seed: 5 },
    ));

  it("take a bare id only when it is clear and usable", () => {
    expect(resolve("llama3:8b:low")).to.eql(["one", "llama3:8b", "low"]);
    expect(() => resolve("claude-opus-4")).to.throw(/could be two\/claude-opus-4 or three/);
    const unusable = parent.models.getAll().find((model) => !parent.models.hasConfiguredAuth(model));
    expect(() => resolve(`${unusable.provider}/${unusable.id}`)).to.throw(/no credentials for .*Use \/login/);
    expect(() => resolve("one/plain:loud")).to.throw(/Nearest: one\/plain.*Levels: off, minimal/);
  });

  it("take a part of a name as Pi does, and otherwise point to the aliases", () => {
    expect(resolve("Sonnet:low")).to.eql(["two", "claude-sonnet-4-5", "low"]);
    expect(resolve("sonnet[1m]")).to.eql(["two", "claude-sonnet-4-5", undefined]);
    expect(resolve("sonnet", { sonnet: "one/plain" })[1]).to.equal("plain");
    expect(resolve("twi")).to.eql(["one", "twin", undefined]);
    expect(() => resolve("opus")).to.throw(/several providers have.*modelAliases/);
    expect(() => resolve("haiku")).to.throw(/unknown model "haiku".*modelAliases in settings\.json/);
    expect(() => resolve("two/made-up")).to.throw(/unknown model/);
  });

  it("fail only on the alias that is broken", () => {
    const targets = { good: "one/plain", a: "b", b: "a", number: 3, lost: "one/nothing" };
    expect(resolve("good", targets)).to.eql(["one", "plain", undefined]);
    expect(() => resolve("a", targets)).to.throw(/^CONFIG_ERROR: settings\.json: the aliases a, b lead in a circle/);
    expect(() => resolve("number", targets)).to.throw(/modelAliases\.number must be text/);
    expect(() => resolve("lost", targets)).to.throw(/^UNKNOWN_MODEL: The alias "lost" in settings\.json/);
  });

  it("prefer the parent's provider for a bare ID, and take a display name", () => {
    expect(resolve("twin")).to.eql(["one", "twin", undefined]);
    for (const name of ["Claude Sonnet 4.5", "Claude Sonnet 4.5 (copilot)"])
      expect(resolve(name)).to.eql(["two", "claude-sonnet-4-5", undefined]);
  });
});
