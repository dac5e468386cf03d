import { tmpdir } from "node:os";
import { expect } from "chai";
import { Git } from "../../lib/git/git.ts";
import { keepBothAdditions, removeSameLines } from "../../lib/git/merge/hunk-rules.ts";
import { mergeText } from "../../lib/git/merge/merge-text.ts";

const git = new Git(tmpdir());
const fn = (name) => `function ${name}() {\n  return 1;\n}\n`;
const documented = (name) => `/**\n * About ${name}.\n */\n${fn(name)}\n`;
const cached = (name) => `@cache\ndef ${name}():\n    pass\n\n`;
const element = (name, type = "x") => `  {\n    type: "${type}",\n    name: "${name}",\n  },\n`;
const PYTHON = "def f():\n    a()\n§";

/** Each case is a file with § where both sides add, our addition and theirs. */
const JOINED = [
  ["log", "# Log\n§", "task 3\n", "0\n"],
  [".gitignore", "§dist\n", "# Editors\n.idea\n", "*.log\n"],
  ["CHANGES.md", "# Changes\r\n§\r\n## 1.0\r\n", "- a (\r\n  more\r\n", "- b\r\n"],
  ["CHANGES.md", "# Changes\n§", "\n## A\n\ntext\n", "\n## B\n\ntext\n"],
  ["index.ts", 'export * from "./a";\n§', 'export * from "./b";\n', 'export * from "./c";\n'],
  ["a.js", "§\nrun();\n", 'import {\n  a,\n} from "x";\n', '// Why.\nimport { b } from "x";\n'],
  ["a.js", `${fn("a")}§`, `\n${fn("b")}`, `\n${fn("c")}`],
  ["a.js", `§${documented("z")}`, documented("a"), documented("b")],
  ["a.js", `x = [\n§${element("z")}];\n`, element("a"), element("b")],
  ["a.js", "class A {\n§}\n", "  a() {\n    x();\n  }\n", "  b() {\n    x();\n  }\n"],
  ["a.py", `§${cached("z")}`, cached("a"), cached("b")],
  ["a.py", "import os\n§\n@cases(\n    1,\n)\ndef z(): ...\n", "import io\n", "import re\n"],
  ["a.py", "x = 1\n§", "\n@cases(\n    1,\n)\ndef a(): ...\n", "\n@cases(\n    1,\n)\ndef b(): ...\n"],
  ["a.py", "import os\n§", "import re\n", "from a import b\n"],
  ["a.go", 'import (\n\t"fmt"\n§)\n', '\t"io"\n', '\t"os"\n'],
  ["lib.rs", "mod a;\n§", "#[cfg(test)]\nmod b;\n", "pub use c::D;\n"],
  ["Cargo.toml", "[dependencies]\n§\n[features]\n", 'a = "1"\n', 'b = { version = "1" }\n'],
  ["requirements.txt", "a==1\n§", "b>=2\n", "c\n"],
  ["ci.yml", "steps:\n§", "  - name: a\n    run: x\n", "  - name: b\n    run: x\n"],
  ["a.json", '{\n§  "z": 1\n}\n', '  "a": 1,\n', '  "b": 1,\n'],
  ["a.json", '{\n  "a": 1§\n}\n', ',\n  "b": 1', ',\n  "c": 1'],
  ["a.json", '[\n  {\n    "a": 1\n  }§\n]', ',\n  {\n    "a": 2\n  }', ',\n  {\n    "a": 3\n  }'],
  ["log", "# Log\n§", "- {\r\n  0\r\n}\r\n", "- {\r\n  1\r\n}\r\n"],
  ["log", "first§", "\nsecond", "\nthird"],
];

const CONFLICTS = [
  ["a.js", `x;\n\n§${fn("z")}`, "/** About z. */\n", `${fn("a")}\n`],
  ["a.js", `§${documented("z")}`, "// About z.\n", documented("a")],
  ["a.py", `§${cached("z")}`, "# About z.\n", cached("a")],
  ["a.py", "§@cases(\n    1,\n)\ndef z(): ...\n", "@skip(\n    1,\n)\n", "@cases(\n    2,\n)\ndef a(): ...\n\n"],
  ["a.py", "§def z():\n    pass\n", "@cache\n", cached("a")],
  ["a.py", PYTHON, "    b()\n", "\ndef g():\n    b()\n"],
  ["a.py", PYTHON, "    b()\n", "    return 1\n"],
  ["a.js", "function f() {\n§}\n", "  if (a) {\n    b();\n  }\n", "  if (c) {\n    b();\n  }\n"],
  ["a.js", "§", "export const A = 1;\n", "export const A = 2;\n"],
  ["a.js", "§", 'import { a } from "x";\n', 'import { a, b } from "x";\n'],
  ["a.js", "x = {\n§};\n", "  a: 1,\n", "  a: 2,\n"],
  ["a.json", '{\n  "a": 1§\n}\n', ',\n  "b": 1', ',\n  "b": 2'],
  ["requirements/dev.txt", "§", "b==1\n", "b>=2\n"],
  ["a.toml", "[a]\n§", "x = 1\n", "\n[b]\nx = 1\n"],
  ["a.yml", "a:\n  x: 1\n§", "  y: 1\n", "b:\n  y: 1\n"],
  ["CHANGES.md", "# Changes\n§- z\n", "- a\n", "## 1.0\n- b\n"],
  ["Dockerfile", "FROM a\n§", "USER a\n", "RUN b\n"],
  ["log", "§", "task 1\ndone\n", "task 2\ndone\n"],
];

function add(path, file, ours, theirs, resolver) {
  const [base, ourText, theirText] = ["", ours, theirs].map((text) => file.replace("§", text));
  return mergeText(git, { path, base, ours: ourText, theirs: theirText }, resolver);
}

describe("lines that both sides add at one place", () => {
  for (const [path, file, first, second] of JOINED)
    it(`are joined, land once and come out again: ${path} ${JSON.stringify(second)}`, async () => {
      const text = (added) => file.replace("§", added);
      const both = text(first + second);
      expect(await add(path, file, first, second, keepBothAdditions)).to.equal(both);
      expect(await add(path, file, first, second)).to.equal(undefined);
      expect(await add(path, file, first + second, first)).to.equal(both);
      expect(await add(path, file, first + second, second)).to.equal(both);
      const undo = { path, base: text(first), ours: both, theirs: text("") };
      expect(await mergeText(git, undo, removeSameLines)).to.equal(text(second));
    });

  for (const [path, file, first, second] of CONFLICTS)
    it(`conflict: ${path} ${JSON.stringify(first)} and ${JSON.stringify(second)}`, async () => {
      expect(await add(path, file, second, first, keepBothAdditions)).to.equal(undefined);
      // An entry may stay above the other side's new section.
      if (!path.endsWith(".toml") && !path.endsWith(".md"))
        expect(await add(path, file, first, second, keepBothAdditions)).to.equal(undefined);
    });

  it("share an entry or a heading that both added", async () => {
    expect(await add("a.py", "§", "import a\nimport b\n", "import b\nimport c\n", keepBothAdditions)).to.equal(
      "import a\nimport b\nimport c\n",
    );
    expect(await add("a.md", "# A\n§", "## Fixed\n- a\n", "## Fixed\n- b\n", keepBothAdditions)).to.equal(
      "# A\n## Fixed\n- a\n- b\n",
    );
  });

  it("land once where a diff would put them at two places", async () => {
    const file = `x = [\n§${element("z")}];\n`;
    const ours = element("a", "other") + element("b");
    expect(await add("a.js", file, ours, element("b"))).to.equal(file.replace("§", ours));
  });
});

describe("a merge that git calls clean", () => {
  it("is a conflict if it repeats a key or an addition", async () => {
    const base = "a = 1\nb = 1\nc = 1\n";
    expect(await mergeText(git, { path: "a.toml", base, ours: `x = 1\n${base}`, theirs: `${base}x = 2\n` })).to.equal(
      undefined,
    );
    const twice = { path: "a.toml", base, ours: `x = 1\n${base}`, theirs: `${base}x = 1\ny = 1\n` };
    expect(await mergeText(git, twice)).to.equal(undefined);
    expect(await mergeText(git, { path: "log", base, ours: `x\n${base}`, theirs: `${base}x\n` })).to.equal(undefined);
  });

  it("stays clean if both add one line to different blocks, or one renames the block", async () => {
    const file = (name, f, g) => `def ${name}():\n    a()\n${f}\ndef g():\n    b()\n${g}`;
    const line = "    log()\n";
    const sides = { path: "a.py", base: file("f", "", ""), theirs: file("f", line, "") };
    expect(await mergeText(git, { ...sides, ours: file("f", "", line) })).to.equal(file("f", line, line));
    expect(await mergeText(git, { ...sides, ours: file("h", "", "") })).to.equal(file("h", line, ""));
  });
});

describe("removing a run's lines", () => {
  const cases = [
    ["between others", "h\na\nb\n", "h\na\n", "h\nmine\nb\nc\n", "h\nmine\nc\n"],
    ["that the user has parted", "h\na\nb\n", "h\n", "h\na\nmine\nb\n", "h\nmine\n"],
    ["that are gone", "h\na\nb\n", "h\na\n", "h\n", "h\n"],
    ["that may have been edited", "h\na\n", "h\n", "h\na!\n", undefined],
    ["that were moved", "h\ni\nj\na\n", "h\ni\nj\n", "a\nh\ni\nj\n", undefined],
    ["whose block has grown", "h\ndef f():\n  a\n", "h\n", "h\ndef f():\n  a\n  mine\n", undefined],
  ];
  for (const [name, base, theirs, ours, expected] of cases)
    it(`${name} ${expected ? "works" : "is a conflict"}`, async () => {
      expect(await mergeText(git, { path: "log", base, ours, theirs }, removeSameLines)).to.equal(expected);
    });
});
