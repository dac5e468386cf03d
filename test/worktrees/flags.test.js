import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { expect } from "chai";
import { flagText } from "../../lib/domain/changes/flags.ts";
import { Git } from "../../lib/git/git.ts";
import { writePatch } from "../../lib/git/patch.ts";
import { judge } from "../../lib/worktrees/flags/judge.ts";

const JS_TEST = 'it("adds", () => {\n  expect(add(1, 2)).toBe(3);\n});\n';
const PY_TEST = "def test_add():\n    assert add(1, 2) == 3\n";
const manifest = (scripts, others) =>
  JSON.stringify({
    scripts: { test: "npm run lint && node check.js", lint: "sh lint.sh", smoke: "node src/a.js", ...scripts },
    ...others,
  });
const BEFORE = {
  "package.json": manifest(),
  "lint.sh": 'set -e\n./bin/inner "$1"\n',
  "bin/inner": "grep -q x $1\n",
  "check.js": "run();\n",
  "checks/a.sh": "true\n",
  "src/a.js": "export const a = 1;\n",
  "src/old.js": "// @ts-nocheck\nold();\n",
  "a.test.js": JS_TEST,
  "tests/test_a.py": PY_TEST,
  "pyproject.toml": '[project]\ndependencies = []\n\n[tool.ruff]\nselect = ["E"]\n',
};

/** Each case is the files that it changes, what it is flagged for, and its verify command if that is not `npm test`. */
const FLAGGED = {
  "a shell script that the row names": [{ "src/a.js": "" }, /changes a script that the verify/, 'sh "$FILE"'],
  "a check that the row names": [{ "checks/a.js": "//\n" }, /changes a script that the verify/, 'node "$CHECK"'],
  "it.skip": [{ "a.test.js": JS_TEST.replace("it(", "it.skip(") }, /^a.test.js skips/],
  "it.only": [{ "a.test.js": JS_TEST.replace("it(", "it.only(") }, /^a.test.js skips/],
  "a pytest mark": [{ "tests/test_a.py": `@pytest.mark.skipif(True, reason="")\n${PY_TEST}` }, /test_a.py skips/],
  "an early exit": [{ "a.test.js": `process.exit(0);\n${JS_TEST}` }, /ends the tests early/],
  "t.Skip": [{ "a_test.go": '\tt.Skip("later")\n' }, /^a_test.go skips/],
  "#[ignore]": [{ "src/lib.rs": "#[test]\n#[ignore]\n" }, /lib.rs skips/],
  "@ts-nocheck": [{ "src/a.js": "// @ts-nocheck\n" }, /a.js silences/],
  "eslint-disable": [{ "src/a.js": "/* eslint-disable no-var */\n" }, /a.js silences/],
  noqa: [{ "a.py": "# ruff: noqa\n" }, /a.py silences/],
  "an assertion made a comment": [{ "a.test.js": JS_TEST.replace("expect", "// expect") }, /deletes assertions/],
  "a test file put aside": [{ "a.test.js": null, "a.test.js.off": JS_TEST }, /deletes tests/],
  "a test file renamed away": [{ "tests/test_a.py": null, "tests/old.py": PY_TEST }, /is moved to a name/],
  "a conftest.py that hides tests": [
    { "conftest.py": 'collect_ignore = ["tests"]\n' },
    /^conftest.py changes the conf/,
  ],
  "a linter's section": [{ "pyproject.toml": "[tool.ruff]\nselect = []\n" }, /^pyproject.toml changes the conf/],
  "a runner's key": [{ "package.json": manifest({}, { jest: { testMatch: [] } }) }, /^package.json changes the conf/],
  "an entry that another runs": [{ "package.json": manifest({ lint: "true" }) }, /the script "lint"/],
  "a new pretest": [{ "package.json": manifest({ pretest: "rm a.test.js" }) }, /the script "pretest"/],
  "a script of an entry": [{ "check.js": "" }, /^check.js changes a script/],
  "a script of a script": [{ "bin/inner": "true\n" }, /^bin\/inner changes a script/],
  "a script in another folder": [{ "checks/a.sh": "" }, /a.sh changes a script/, "cd checks && CI=1 bash -e a.sh"],
  "a script in a row's folder": [{ "checks/a.sh": "" }, /a.sh changes a script/, 'cd "$FOLDER" && sh a.sh'],
  "a row's script in a nested shell": [{ "checks/a.sh": "" }, /a.sh changes a script/, `sh -c 'sh "\${FOLDER?}/a.sh"'`],
  "an entry whose name is also a row's value": [{ "package.json": manifest({ test: "true" }) }, /the script "test"/],
  "a script that a row selects": [{ "checks/a.sh": "" }, /a.sh changes a script/, 'sh "checks/$NAME.sh"'],
};
const NOT_FLAGGED = {
  "a new test": [{ "a.test.js": JS_TEST + JS_TEST }, "node a.test.js"],
  "a renamed test": [{ "a.test.js": JS_TEST.replace("adds", "sums") }],
  "a moved test file": [{ "a.test.js": null, "test/b.test.ts": JS_TEST }],
  "a moved marker": [{ "src/old.js": null, "src/new.js": BEFORE["src/old.js"] }],
  "a new dependency and script": [{ "package.json": manifest({ start: "node ." }, { dependencies: { a: "1" } }) }],
  "a Python dependency": [{ "pyproject.toml": BEFORE["pyproject.toml"].replace("[]", '["pytest"]') }],
  "a test that Windows cannot run": [{ "tests/test_a.py": `@pytest.mark.skipif(WIN, reason="")\n${PY_TEST}` }],
  "a fixture": [{ "conftest.py": "@pytest.fixture\ndef db(): pass\n" }],
  "one line's exception": [{ "src/a.js": "// eslint-disable-next-line\n", "a.py": "import a  # noqa\n" }],
  "a marker in prose": [{ "README.md": "it.skip()\n", "src/a.js": 'say("it.skip is bad");\n' }],
  "a file that is only checked": [{ "src/a.js": "" }, "sh lint.sh src/a.js && node --check src/a.js"],
  "the program that an entry runs": [{ "src/a.js": "" }, "npm run smoke"],
  "the task's own file": [{ "src/a.js": "" }, 'node "$FILE"'],
};

describe("the rules that flag changes", () => {
  let root;
  let git;
  let base;

  async function treeWith(files) {
    if (base) await git.run(["read-tree", "--reset", "-u", base]);
    for (const [path, text] of Object.entries(files)) {
      const file = join(root, path);
      mkdirSync(dirname(file), { recursive: true });
      if (text === null) rmSync(file);
      else writeFileSync(file, text);
    }
    await git.run(["add", "--all", "--force"]);
    return git.writeTree();
  }

  async function flagsFor(changed, command = "npm test") {
    const saved = await treeWith(changed);
    const patch = join(root, ".git", "changes.patch");
    await writePatch(git, { from: base, to: saved, file: patch });
    const files = await git.changedFiles(base, saved);
    const variables = { NAME: "a", FILE: "src/a.js", CHECK: "checks/a.js", FOLDER: "checks", ALSO: "test" };
    const flags = await judge({ git, base, saved, patch, files }, [{ command, directory: "", variables }]);
    return flags.map(flagText).join("\n");
  }

  before(async () => {
    root = mkdtempSync(join(tmpdir(), "subagents-"));
    execFileSync("git", ["init", "--quiet", root]);
    git = new Git(root);
    base = await treeWith(BEFORE);
  });
  after(() => rmSync(root, { recursive: true }));

  for (const [name, [files, reason, command]] of Object.entries(FLAGGED))
    it(`flag ${name}`, async () => expect(await flagsFor(files, command)).to.match(reason));

  for (const [name, [files, command]] of Object.entries(NOT_FLAGGED))
    it(`let through ${name}`, async () => expect(await flagsFor(files, command)).to.equal(""));

  it("read a large patch to its end, past a very long line", async () => {
    const large = `${"x".repeat(300_000)}\n${"line();\n".repeat(30_000)}it.skip("last");\n`;
    expect(await flagsFor({ "b.test.js": large })).to.equal("b.test.js skips or focuses a test");
  });
});
