import { pathToFileURL } from "node:url";
import { expect } from "chai";
import { chromium } from "playwright-core";
import { cli, jsonLines } from "../support/cli.ts";
import { findChromium } from "../support/programs.ts";
import { bash } from "../support/steps.ts";
import { World } from "../support/world.ts";
import { batchOf, resultsOf } from "./setting.js";

const MARKUP = "</script><img src=x onerror=alert(1)><!--";

describe("the HTML report in Chromium", () => {
  let world;
  let browser;
  let problems;
  const open = async (results, options) => {
    await cli(world, ["report", `../${results}`, "--html", "../report.html"]);
    const page = await browser.newPage(options);
    problems = [];
    for (const event of ["pageerror", "dialog", "console"])
      page.on(event, (problem) => problems.push(`${problem.text?.() ?? problem}`));
    page.on("request", (request) => request.url().endsWith("report.html") || problems.push(request.url()));
    await page.goto(pathToFileURL(world.path("report.html")).href);
    return page;
  };
  const labelsOf = (page) => page.locator(".tasks tbody button").allTextContents();

  before(async () => {
    world = await World.create();
    const tasks = {
      first: [bash(`echo '${MARKUP}' > '<b>.txt'`), MARKUP],
      [MARKUP]: [{ status: 400, text: MARKUP }],
      third: [bash("echo more >> README.md"), { text: "Added.", usage: { input: 50_000, output: 0 } }],
    };
    const batch = batchOf(world, tasks, { worktree: "work" })("--verify", "echo 3 passing");
    [browser] = await Promise.all([
      findChromium().then((executablePath) => chromium.launch({ executablePath })),
      batch,
    ]);
  });
  after(() => Promise.all([browser.close(), world.close()]));
  afterEach(() => expect(problems).to.eql([]));

  it("opens each task by keys, and shows a model's text as text", async () => {
    const page = await open("out.jsonl");
    await page.getByRole("button", { name: "first", exact: true }).click();
    const shown = (title) => page.locator(`dialog section:has(h2:text-is("${title}"))`).textContent();
    for (const title of ["Answer", "Changes", "Transcript"]) expect(await shown(title)).to.contain(MARKUP);
    expect([await shown("Verify output"), await page.locator("img, .diff b").count()]).to.eql([
      "Verify output3 passing",
      0,
    ]);
    await page.keyboard.press("n");
    expect(await shown("Error")).to.contain("AGENT_FAILED");
    for (const key of ["n", "x", "p", "p", "x", "Escape"]) await page.keyboard.press(key);
    const ids = resultsOf(world)
      .filter(({ changes }) => changes)
      .map(({ id }) => id.slice(0, 8));
    expect(await page.locator(".apply code").textContent()).to.equal(`subagents apply ${ids.join(" ")}`);
  });

  it("searches, sorts and narrows to a group, and is dark when the system is", async () => {
    const page = await open("out.jsonl", { colorScheme: "dark" });
    await page.getByRole("button", { name: "Cost", exact: true }).click();
    expect(await labelsOf(page)).to.eql(["third", "first", MARKUP]);
    await page.getByRole("searchbox").fill("readme");
    expect(await labelsOf(page)).to.eql(["third"]);
    await page.getByRole("searchbox").fill("");
    await page.getByRole("button", { name: "1 × AGENT_FAILED" }).click();
    expect(await labelsOf(page)).to.eql([MARKUP]);
    expect(await page.evaluate(() => getComputedStyle(document.body).backgroundColor)).to.equal("rgb(13, 17, 23)");
  });

  it("bounds the detail of a large batch, and says what it left out", async () => {
    const [line] = resultsOf(world);
    world.write(
      "large.jsonl",
      jsonLines(
        Array.from({ length: 2000 }, (_, key) => ({
          ...line,
          key,
          id: null,
          state: "completed",
          value: "word ".repeat(2000),
        })),
      ),
    );
    const page = await open("large.jsonl");
    expect(world.read("report.html").length).to.be.below(14e6);
    expect(await page.getByText("is left out").textContent()).to.contain("800 tasks");
    await page.getByRole("searchbox").fill("1999");
    await page.locator(".tasks tbody button").click();
    expect(await page.locator("dialog").textContent()).to.contain("leaves out the answer");
  });
});
