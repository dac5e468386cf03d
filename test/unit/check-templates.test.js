import { execFileSync } from "node:child_process";
import { expect } from "chai";
import { CheckTemplates } from "../../lib/batch/input/check-templates.ts";
import { fieldsIn } from "../../lib/batch/input/template.ts";
import { outsideScopes } from "../../lib/config/scope.ts";
import { shownCommand } from "../../lib/domain/verify-command.ts";

const templatesOf = (options, warnings = []) => new CheckTemplates(options, "/app", (text) => warnings.push(text));
const checkOf = (options, row) => templatesOf(options).checkFor(fieldsIn(row));
const output = (command, variables) =>
  execFileSync("bash", ["--norc", "-c", command], {
    env: { PATH: process.env.PATH, ...variables },
    encoding: "utf8",
    stdio: ["ignore", "pipe", "pipe"],
  });

describe("a batch's verify template", () => {
  const line = `a  b'; echo ran; '"$(echo ran)" \`echo ran\` \\ * {{line}}`;

  for (const verify of [
    "printf '<%s>' {{line}}",
    `printf '<%s>' "{{ Line }}"`,
    "printf '<%s>' '{{line}}'",
    "printf %s $'<{{line}}>'",
    `printf %s "$(printf '<%s>' {{line}})"`,
    `printf %s "$( (true); printf %s "<{{line}}>")"`,
    "printf %s \"`printf '<%s>' {{line}}`\"",
    "# it's a comment\nprintf '<%s>' {{line}}",
    "cat <<'A' >/dev/null\nit's\nA\nprintf '<%s>' {{line}}",
    "tr -d '\\n' <<END\n<{{line}}>\nEND",
    `sh -c 'printf "<%s>" {{line}}'`,
    `env bash -o pipefail -ec "printf '<%s>' '{{line}}'"`,
    `sh -c 'printf "<%s>" "$1"' sh {{line}}`,
    `f={{line}}; [[ $f == {{line}} && 1 -eq 1 ]] && printf '<%s>' "\${f}"`,
  ]) {
    it(`passes a value as one word in ${JSON.stringify(verify)}`, () => {
      const check = checkOf({ verify }, { line });
      expect(output(check.verify, check.verifyVariables)).to.equal(`<${line}>`);
    });
  }

  it("refuses a place where the value would be code, or would not be filled in", () => {
    for (const verify of [
      "eval lint {{line}}",
      "true && ssh host 'lint {{line}}'",
      `sh -c "lint $HOME {{line}}"`,
      "sh -c {{line}}",
      "sh -c '{{line}}'",
      "sh -c 'eval {{line}}'",
      `node -e 'require("{{line}}")'`,
      `python3 -c "import {{line}}"`,
      `python3 -W ignore -c "import {{line}}"`,
      `node --input-type module -e 'import "{{line}}"'`,
      "bash <<< {{line}}",
      "bash <<END\nlint {{line}}\nEND",
      "cat <<'END'\n{{line}}\nEND",
      "echo $(( {{line}} + 1 ))",
      "[[ -n a && {{line}} -gt 1 ]]",
      `echo \${a:{{line}}}`,
      "echo \\{{line}}",
    ])
      expect(() => checkOf({ verify }, { line }), verify).to.throw(/a row's value cannot go .*\. [A-Z]/);
  });

  it("leaves braces that name no field, and warns of those that look like a name", () => {
    const warnings = [];
    const verify = "go list -f '{{.Dir}} {{range .Deps}}{{.}}{{end}}' {{package}}";
    expect(templatesOf({ verify }, warnings).checkFor(fieldsIn({ dir: "a", env: "b" }))).to.eql({});
    expect(warnings).to.eql(["{{package}} in --verify names no field of the rows, so it stays as it is."]);
  });

  it("refuses a near miss, and a field that only some rows have", () => {
    for (const name of ["lien", "lines", "line.path"])
      expect(() => checkOf({ verify: `lint {{${name}}}` }, { line })).to.throw(`no "${name}". Nearest: line.`);
    for (const rows of [
      [{ file: "a" }, {}],
      [{}, { file: "a" }],
    ]) {
      const templates = templatesOf({ verify: "lint {{file}}" });
      expect(() => rows.map((row) => templates.checkFor(fieldsIn(row)))).to.throw('no "file"');
    }
  });

  it("is shown as a command that does the same", () => {
    const verify = `printf '<%s>' {{line}} 'x{{line}}' "y{{line}}"; sh -c 'printf "<%s>" {{line}}'`;
    const shown = (row) => {
      const check = checkOf({ verify }, row);
      return shownCommand(check.verify, check.verifyVariables);
    };
    expect(shown({ line: "a.ts" })).to.equal(verify.replaceAll("{{line}}", "a.ts"));
    expect(output(shown({ line }))).to.equal(`<${line}><x${line}><y${line}><${line}>`);
  });
});

describe("a scope", () => {
  it("matches a row's value literally", () => {
    const paths = ["pages/[id].tsx", "pages/i.tsx", "!a", "{a,b}.ts", "a.ts", "(x)/+(y)*", "#a", "with space"];
    for (const line of paths.flatMap((path) => [path, `./${path}`, `/app/${path}`])) {
      const { scope } = checkOf({ scope: ["{{line}}"] }, { line });
      const others = paths.filter((path) => path !== line.replace(/^(\.|\/app)\//, ""));
      expect(outsideScopes(paths, [scope], ""), line).to.eql(others);
    }
  });

  it("is relative to the run's directory, covers folders, and needs every layer to agree", () => {
    const paths = ["top.md", "[p]/src/.a.ts", "[p]/src/b.md", "[p]/test/a.ts"];
    expect(outsideScopes(paths, [["src/", "/top.md"]], "[p]/")).to.eql(["[p]/test/a.ts"]);
    expect(outsideScopes(paths, [["!test/**"], ["**/*.{ts,js}", "../*.md"]], "[p]/")).to.eql(paths.slice(2));
  });
});
