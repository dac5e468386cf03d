import { once } from "node:events";
import { createServer } from "node:http";
import { connect } from "node:net";
import { expect } from "chai";
import { inWorld, sharedPi } from "../support/hooks.js";
import { bash, call, echoTool, never } from "../support/steps.ts";
import { POOL_SETTINGS, PRICES, SETTINGS } from "../support/world.ts";

function providers({ url }) {
  const models = [{ id: "guest", name: "guest", input: ["text"], cost: PRICES, contextWindow: 1e6, maxTokens: 4096 }];
  return `import { appendFileSync } from "node:fs";
  const base = ${JSON.stringify({ baseUrl: url, api: "openai-completions", models })};
  export default (pi) => {
    pi.registerProvider("visiting", { ...base, apiKey: "visitor-key" });
    pi.registerProvider("login", { ...base, oauth: {
      name: "Login",
      login: async () => { throw new Error("unused"); },
      async refreshToken() {
        appendFileSync(process.env.HOME + "/refreshes", "once ");
        return { access: "fresh-token", refresh: "next", expires: Date.now() + 86_400_000 };
      },
      getApiKey: ({ access }) => access,
    } });
    pi.registerVirtualModel({ provider: "router", id: "auto", name: "Auto", route: ({ reason, state = 0 }, ctx) => ({
      model: ctx.modelRegistry.find("mock", reason === "continuation" && state === 1 ? "cheap" : "main"), thinkingLevel: "off", state: state + 1,
    }) });
  };`;
}

const HOOKS = `export default (pi) => {
  const seen = { deltas: "" };
  pi.on("before_provider_headers", ({ headers }) => void (headers["x-run"] = process.env.PI_SUBAGENT_RUN ?? "parent"));
  pi.on("before_provider_request", ({ payload }) => ({ ...payload, user: "hooked" }));
  pi.on("after_provider_response", ({ status }) => void (seen.status = status));
  pi.on("provider_stream_event", () => void (seen.raw = true));
  pi.on("message_update", ({ assistantMessageEvent: event }) => void (event.type === "text_delta" && (seen.deltas += event.delta)));
  const tool = (name, run) => pi.registerTool({ name, description: name, parameters: { type: "object", properties: { text: { type: "string" } } },
    execute: async (_id, { text }, _signal, _update, ctx) => ({ content: [{ type: "text", text: await run(text, ctx) }] }) });
  tool("seen", () => JSON.stringify(seen));
  tool("get", async (url) => (await fetch(url)).text());
  tool("consult", async (content, { modelRegistry: models }) =>
    (await models.complete(models.find("mock", "cheap"), { messages: [{ role: "user", content, timestamp: 0 }] })).content[0].text);
};`;

for (const worker of ["thread", "process"]) {
  describe(`the parent's models, from a ${worker}`, () => {
    const t = sharedPi((world) => {
      world.write(POOL_SETTINGS, { worker });
      world.write("agent/extensions/hooks.js", HOOKS);
      return { args: ["-e", world.write("providers.js", providers(world.model)), "--api-key", "typed-key"] };
    });

    it("include a provider from -e, even with no extensions selected", async () => {
      const { body, headers } = await t.world.childRequest(t.pi, { model: "visiting/guest", extensions: ["!*"] });
      expect([body.model, headers.authorization]).to.eql(["guest", "Bearer visitor-key"]);
    });

    it("use --api-key", async () => {
      expect((await t.world.childRequest(t.pi)).headers.authorization).to.equal("Bearer typed-key");
    });

    it("route a virtual model by each turn's reason and state", async () => {
      const script = t.model.script(bash("true"), bash("true"), "done");
      await t.pi.foreground(script, { model: "router/auto" });
      expect(script.requests.map(({ body }) => body.model)).to.eql(["main", "cheap", "main"]);
    });

    it("run the child's request hooks, and stream its deltas", async () => {
      const script = t.model.script({ text: ["a", "b", "c"], ...call("seen") }, echoTool);
      const run = await t.pi.foreground(script);
      expect(JSON.parse(run.value)).to.eql({ deltas: "abc", status: 200, raw: true });
      expect([script.requests[0].headers["x-run"], script.requests[0].body.user]).to.eql([run.id, "hooked"]);
    });

    it("serve an extension's own request, and count it", async () => {
      const side = t.model.script("a second opinion");
      const run = await t.pi.inspect(
        (await t.pi.foreground(t.model.script(call("consult", { text: side.prompt }), echoTool))).id,
      );
      expect(run).to.nested.include({ value: "a second opinion", "progress.accounting.input": 300 });
    });
  });
}

describe("the parent's credentials and network", () => {
  it(
    "sixteen simultaneous launches refresh an OAuth token once",
    inWorld(async (world, model) => {
      world.write(SETTINGS, { concurrency: 16 });
      world.write("agent/extensions/providers.js", providers(model));
      world.write("agent/auth.json", { login: { type: "oauth", access: "stale", refresh: "single-use", expires: 1 } });
      const pi = await world.startPi();
      const script = model.script("done");
      const results = await pi.calls(
        Array(16).fill(["subagents_run", { prompt: script.prompt, model: "login/guest", mode: "foreground" }]),
      );
      expect(results.map(({ text }) => JSON.parse(text).value)).to.eql(Array(16).fill("done"));
      expect(script.requests.map(({ headers }) => headers.authorization)).to.eql(Array(16).fill("Bearer fresh-token"));
      expect(world.read("refreshes")).to.equal("once ");
    }),
  );

  it(
    "model requests and a tool's fetch use the proxy, and the idle timeout applies",
    inWorld(async (world, model) => {
      const site = createServer((_request, response) => response.end("a page")).listen(0, "127.0.0.1");
      const tunnels = new Map();
      const proxy = createServer()
        .listen(0, "127.0.0.1")
        .on("connect", ({ url }, client) => {
          const port = Number(url.split(":")[1]);
          const upstream = connect(port, "127.0.0.1", () => client.write("HTTP/1.1 200 OK\r\n\r\n"));
          tunnels.set(port, "");
          client.on("data", (chunk) => tunnels.set(port, tunnels.get(port) + chunk));
          for (const [from, to] of [
            [client, upstream],
            [upstream, client],
          ])
            from.on("error", () => to.destroy()).pipe(to);
        });
      await Promise.all([once(site, "listening"), once(proxy, "listening")]);
      const urlOf = (server) => `http://127.0.0.1:${server.address().port}`;
      world.write("agent/settings.json", {
        httpProxy: urlOf(proxy),
        httpIdleTimeoutMs: 2000,
        retry: { enabled: false },
      });
      world.write("agent/extensions/hooks.js", HOOKS);
      const pi = await world.startPi();

      const run = await pi.foreground(model.script(call("get", { text: urlOf(site) }), echoTool));
      expect(run.value).to.equal("a page");
      expect(tunnels.get(site.address().port)).to.contain("GET /");
      expect(tunnels.get(Number(new URL(model.url).port))).to.contain(`x-run: ${run.id}`);
      expect((await pi.foreground(model.script(never))).error.message).to.match(/timed out|timeout/i);
      await pi.quit();
      for (const server of [site, proxy]) server.close();
    }),
  );
});
