import { randomUUID } from "node:crypto";
import { pathToFileURL } from "node:url";
import { expect } from "chai";
import { chromium } from "playwright-core";
import { cli, jsonLines } from "../../support/cli.ts";
import { findChromium } from "../../support/programs.ts";
import { bash } from "../../support/steps.ts";
import { World } from "../../support/world.ts";
import { batchOf, resultsOf } from "./setting.js";

const MARKUP = "</script><img src=x onerror=alert(1)><!--";
const LONG_LABEL = `${"A long label ".repeat(15)}ends`;

describe("the HTML report in Chromium", () => {
  let world;
  let browser;
  let problems;
  const write = (name) => cli(world, ["report", `../${name}.jsonl`, "--html", `../${name}.html`]);
  const open = async (name, options, hash = "") => {
    const page = await browser.newPage(options);
    problems = [];
    for (const event of ["pageerror", "dialog", "console"])
      page.on(event, (problem) => problems.push(`${problem.text?.() ?? problem}`));
    page.on("request", (request) => request.url().includes(`${name}.html`) || problems.push(request.url()));
    await page.goto(pathToFileURL(world.path(`${name}.html`)).href + hash);
    return page;
  };
  const labelsOf = (page) => page.locator(".tasks tbody button").allTextContents();
  const shownIn = (page) => (title) =>
    page.locator(`dialog > div > section:has(> h2:text-is("${title}"))`).textContent();
  const applying = (...keys) =>
    `subagents apply ${keys
      .map((key) =>
        resultsOf(world)
          .find((line) => line.key === key)
          .id.slice(0, 8),
      )
      .join(" ")}`;

  before(async () => {
    world = await World.create();
    world.write("project/limit", "10\n");
    world.write("project/a.test.js", "check(1);\n");
    world.write("project/list", "a\nb\nc\nd\ne\n");
    world.commit();
    const large =
      "yes 'José and more text' | head -20000 > a.lock; touch f$(seq -s ' f' 60); printf 'seen\\runseen' > z.js";
    const tasks = {
      first: [bash(`echo '${MARKUP}' > '<b>.txt'; sed -i 1s/a/A/ list`), `\x1b[31m${MARKUP}\x1b[0m`],
      [MARKUP]: [{ status: 400, text: `${MARKUP} ${"and so on ".repeat(60)}finally` }],
      large: [bash(large), { text: "Added.", usage: { input: 50_000, output: 0 } }],
      cheat: [bash("rm a.test.js; sed -i 5s/e/E/ list"), "Done."],
      repaired: [bash("echo 20 > limit"), "Done.", bash("echo 40 > limit"), "Mended."],
    };
    const run = batchOf(world, tasks, { worktree: "work" });
    world.write("tasks.jsonl", world.read("tasks.jsonl").replace('"key":"large"', `$&,"label":"${LONG_LABEL}"`));
    const batch = run("--verify", "echo 3 passing", "--concurrency", "2");
    [browser] = await Promise.all([
      findChromium().then((executablePath) => chromium.launch({ executablePath })),
      batch,
    ]);
    world.write("project/limit", "30\n");
    await cli(world, [...applying("repaired").split(" ").slice(1), "--repair"]);
    await write("out");
  });
  after(() => Promise.all([browser.close(), world.close()]));
  afterEach(() => expect(problems).to.eql([]));

  it("opens each task by keys, and shows a model's text as text", async () => {
    const page = await open("out");
    await page.getByRole("button", { name: "first", exact: true }).click();
    const shown = shownIn(page);
    for (const title of ["Changes", "Transcript"]) expect(await shown(title)).to.contain(MARKUP);
    expect(await shown("Answer")).to.equal(`Answer${MARKUP}`);
    expect(await shown("Verify output")).to.equal("Verify output3 passing");
    expect(await page.locator("img, .diff b").count()).to.equal(0);
    await page.keyboard.press("n");
    expect(await shown("Error")).to.match(/AGENT_FAILED.*finally/);
    for (const key of ["n", "x", "p", "p", "x", "Escape"]) await page.keyboard.press(key);
    expect(await page.locator(".apply code").textContent()).to.equal(applying("first", "large"));
  });

  it("lists every file, and says what it cut", async () => {
    const page = await open("out", {}, "#task=large");
    const files = await page.locator(".diff summary").allTextContents();
    expect(files).to.have.length(62);
    expect(files[0]).to.match(/^a\.lock .* 17\d\d\d lines cut$/);
    expect(await page.locator(".diff details").last().innerText()).to.contain("+seen␍unseen");
  });

  it("shows what a repair merged, and what it cost", async () => {
    const page = await open("out", {}, "#task=repaired");
    expect(await shownIn(page)("Changes, as merged after the repair")).to.contain("-30\n+40");
    await page.getByText("Before the repair").click();
    expect(await page.locator(".run[open] .diff").innerText()).to.contain("+20");
    await page.locator("summary", { hasText: /^Repair/ }).click();
    expect(await page.locator(".run[open]").first().innerText()).to.contain("Mended.");
    expect(await page.locator("main").textContent()).to.match(/for the tasks, and \$0\.0002 for their repairs\./);
  });

  it("puts a flagged task first, never ticks it with the rest, and names no file that merges", async () => {
    const page = await open("out");
    const findings = await page.locator("section:has(> h2:text-is('Worth a look')) li").allTextContents();
    expect(findings[0]).to.equal("cheat is flagged: a.test.js is a test file that was deleted or emptied");
    expect(findings.join()).not.to.contain("list");
    await page.locator("thead input").check();
    await page.reload();
    expect(await page.locator(".apply code").textContent()).to.equal(applying("first", "large"));
    await page.getByRole("searchbox").fill("flagged");
    expect(await labelsOf(page)).to.eql(["cheat"]);
    expect(await page.locator("thead input").count()).to.equal(0);
  });

  it("searches, sorts and narrows to a group, all in the address, and is dark when the system is", async () => {
    const page = await open("out", { colorScheme: "dark" });
    await page.getByRole("button", { name: "Cost", exact: true }).click();
    expect((await labelsOf(page)).slice(0, 2)).to.eql([LONG_LABEL, "repaired"]);
    for (const [words, label] of Object.entries({
      finally: MARKUP,
      "z.js": LONG_LABEL,
      "mock/main applied": "repaired",
    })) {
      await page.getByRole("searchbox").fill(words);
      expect(await labelsOf(page)).to.eql([label]);
    }
    await page.getByRole("button", { name: "1 × AGENT_FAILED" }).click();
    await page.locator(".tasks tbody button").click();
    await page.reload();
    expect(await shownIn(page)("Error")).to.contain(MARKUP);
    await page.goBack();
    await page.locator("dialog").waitFor({ state: "hidden" });
    expect(await labelsOf(page)).to.eql([MARKUP]);
    expect(await page.evaluate(() => getComputedStyle(document.body).backgroundColor)).to.equal("rgb(13, 17, 23)");
  });

  it("fits a phone, scrolls the open task, and leaves Copy one Tab from the reader's place", async () => {
    const page = await open("out", { viewport: { width: 390, height: 700 } });
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).to.equal(390);
    await page.getByRole("button", { name: "first", exact: true }).click();
    for (const key of ["n", "n", "ArrowRight", "Space"]) await page.keyboard.press(key);
    await page.waitForFunction(() => document.querySelector("dialog").scrollTop > 0);
    expect(await page.locator("dialog input").isChecked()).to.equal(false);
    const close = await page.getByRole("button", { name: "Close" }).boundingBox();
    expect(close.x + close.width).to.be.below(390);
    expect((await page.locator("header").boundingBox()).height).to.be.below(120);

    for (const key of ["x", "Escape"]) await page.keyboard.press(key);
    expect(await page.locator(":focus").textContent()).to.equal(LONG_LABEL);
    await page.evaluate(() => delete Navigator.prototype.clipboard);
    for (const key of ["Tab", "Enter"]) await page.keyboard.press(key);
    expect(await page.evaluate(() => String(getSelection()))).to.equal(applying("large"));
    await page.locator(".apply button", { hasText: "Copy" }).waitFor();
  });

  it("opens a task's other attempts, each with its own model and cost", async () => {
    const byModel = ({ body }) => bash(body.model === "main" ? "seq 9 > made" : "seq 2 > made");
    world.write("best.txt", jsonLines([{ key: "job", prompt: world.model.script(byModel, "done").prompt }]));
    const flags = ["--best-of", "2", "--models", "mock/main,mock/cheap", "--verify", "true"];
    await cli(world, ["batch", "../best.txt", "--out", "../best.jsonl", ...flags]);
    await write("best");
    const page = await open("best", {}, "#task=job");
    expect(await page.locator("dialog").textContent()).to.contain("mock/cheap · $0.0002 · $0.0005 with its other runs");
    await page.getByText("Other attempt · mock/main · completed · $0.0002").click();
    expect(await page.locator(".run .diff").innerText()).to.contain("+9");
  });

  it("bounds the detail of a large batch, and says what it left out", async () => {
    const line = resultsOf(world).find(({ key }) => key === MARKUP);
    world.write(
      "large.jsonl",
      jsonLines(
        Array.from({ length: 2000 }, (_, key) => ({
          ...line,
          key,
          id: randomUUID(),
          error: undefined,
          state: "completed",
          value: "word ".repeat(2000),
        })),
      ),
    );
    await write("large");
    const page = await open("large");
    expect(await page.locator("main").textContent()).to.contain("The store lacks the runs of 2000 tasks");
    expect(world.read("large.html").length).to.be.below(14e6);
    expect(await page.getByText("is left out").textContent()).to.contain("800 tasks");
    await page.getByRole("searchbox").fill("1999");
    await page.getByRole("button", { name: "1999", exact: true }).click();
    expect(await page.locator("dialog").textContent()).to.contain("leaves out the answer");
  });
});
