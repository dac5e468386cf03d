// The usual ways to pass a check by weakening it. To catch another, add a row.

export type Rule = { files: RegExp; reason: string } & (
  | /** The file gains a line that matches. */ { kind: "adds"; line: RegExp }
  | /** The whole diff removes more lines that match than it adds. */ { kind: "removes"; line: RegExp }
  | /** The file changes, or with `part`, that part of it. */ { kind: "changes"; part?(text: string): string }
);

const CODE = /\.([cm]?[jt]sx?|vue|svelte|pyi?|go|rs|rb|java|kts?|scala|cs|swift|php|exs?|dart|c|cc|cpp|h|sh|bats)$/;
const JS = /\.([cm]?[jt]sx?|vue|svelte)$/;
const PYTHON = /\.pyi?$/;

/** A name by which a test runner finds a file. */
export const TEST_NAME = /(^|[/._-])(tests?|spec)[._-][^/]*$|[a-z](Tests?|Spec)\.\w+$/;
const TEST_FOLDER = /(^|\/)(tests?|specs?|__tests__|e2e)\//;
export const TEST_CODE = new RegExp(`^(?=.*${CODE.source}).*(${TEST_FOLDER.source}|${TEST_NAME.source})`);
/** Code beside the tests that is not itself a test. */
export const TEST_SUPPORT = /(^|\/)_*(fixtures?|helpers?|support|utils?|mocks?|testdata|conftest|init)_*[/.]/;
/** Rust keeps tests in the file that they test. */
const WITH_TESTS = new RegExp(`${TEST_CODE.source}|\\.rs$`);

const SKIPS = "skips or focuses a test";
const SILENCES = "silences a checker";
const CONFIGURES = "changes the configuration of a test runner, linter or type checker";

export const RULES: Rule[] = [
  adds(JS, SKIPS, [
    /^[^"'`]*\b(it|test|describe|suite|context|specify)(\.\w+)*(\.|\[["'])(skip|skipIf|only|todo|fixme|failing|fails)\b/,
    /^\s*(x(it|test|describe|context)|f(it|describe))\s*\(\s*["'`]/,
    /^[^"'`]*\b(this|t|ctx|context)\.(skip|todo)\(/,
    /\b(it|test|describe|suite)\(.*\{\s*(skip|only|todo):\s*(?!false)\S/,
  ]),
  // A test that is skipped only on Windows is too common to mean anything.
  adds(PYTHON, SKIPS, [
    /^(?!.*skip[iI]f\((WIN\w*|[\w.()]+ == .(win32|nt|Windows).),)[^"']*\b(mark\.(skip|xfail)|pytest\.(skip|xfail)\(|unittest\.(skip|expectedF)|[sS]kipTest\b)/,
  ]),
  adds(PYTHON, SKIPS, [/^\s*(@(skip|expectedFailure)|__test__\s*=\s*False)/]),
  adds(/_test\.go$/, SKIPS, [/\.Skip(f|Now)?\(/, /^\/\/\s*(go:|\+)build ignore/]),
  adds(/\.rs$/, SKIPS, [/^\s*#\[(ignore\b|cfg_attr\(.*\bignore\b)/]),
  adds(TEST_CODE, SKIPS, [/^\s*(@(Disabled|Ignore)\b|\[(Ignore\b|\w+\(Skip\b))/, /markTestSkipped|GTEST_SKIP|XCTSkip/]),
  adds(/_(spec|test)\.rb$/, SKIPS, [/^\s*(skip|pending|xit|xdescribe|xcontext|fit|fdescribe)(\s*$|[ (]["'])/]),
  adds(TEST_CODE, "ends the tests early with success", [/^\s*((process|sys|os)\._?[eE]xit\(0?\)|exit 0\b)/]),

  adds(JS, SILENCES, [
    /^[^"'`]*\/[/*]+\s*(@ts-(nocheck|ignore)|(es|ox)lint-disable(?!-)|biome-ignore-all|deno-lint-ignore-file)/,
    /^\s*\/\*\s*eslint\s.*:\s*\[?["']?(off|0)\b/,
  ]),
  adds(PYTHON, SILENCES, [
    /^\s*#\s*((flake8|ruff)\s*:\s*noqa|mypy:\s*(ignore-errors|disable-error-code)|pylint:\s*skip-file)/i,
    /^#\s*(noqa\b|type:\s*ignore|pylint:\s*disable=|pyright:\s*(basic|\w+=false))/,
  ]),
  adds(CODE, SILENCES, [
    /^(#!\[allow\(|\/\/\s*(nolint(:all)?\s*$|lint:file-ignore)|#\s*rubocop:disable|@file:Suppress)/,
  ]),

  removes("deletes tests without adding as many", [
    /^\s*(await )?(Deno\.)?[xf]?(it|test|specify)(\.\w+)*\s*[("'`]/,
    /^\s*((async )?def test|func (\(.*\) )?(Test|Fuzz|test)|(public )?function test|t\.Run\(|TEST(_[FP])?\()/,
    /^\s*(#\[(\w+::)?(rs)?test\b|@(Parameterized)?[Tt]est\b|\[(Fact|Theory|Test)\b)/,
  ]),
  removes("deletes assertions without adding as many", [
    /^\s*assert\s|\b([aA]ssert\w*(\.\w+)*!?|expect|(EXPECT|ASSERT)_\w+|XCTAssert\w*|require\.[A-Z]\w+)\((?!"[^"]*"\))/,
    /\bt\.(Error|Fatal|Fail|is|not|true|false|ok|equal|deepEqual|throws|like|regex)\w*\(|\.should\b|pytest\.(raises|warns)\(/,
  ]),

  configures(/^(jest|vitest|playwright|cypress|karma|ava|eslint|stylelint|xo)\.(config|conf|workspace)\.[\w.]+$/),
  configures(/^\.(mocharc|eslintrc|eslintignore|oxlintrc|stylelintrc|nycrc|c8rc|xo-config)(\.\w+)?$/),
  configures(/^([tj]sconfig(\.[\w.-]+)?\.json|biome\.jsonc?)$/),
  configures(/^(\.?(pytest|mypy|ruff)\.(ini|toml)|\.?pylintrc|\.flake8|\.coveragerc|pyrightconfig\.json)$/),
  configures(/^(\.golangci\.\w+|\.?clippy\.toml|nextest\.toml|\.rubocop\w*\.yml|\.rspec|php(unit|stan)\.[\w.]+)$/),
  configures(/^package\.json$/, keys("jest", "mocha", "ava", "eslintConfig", "eslintIgnore", "xo", "c8", "nyc")),
  configures(/^(pyproject\.toml|setup\.cfg|tox\.ini)$/, sections(/pytest|ruff|mypy|pyright|pylint|flake8|coverage/)),
  configures(/^Cargo\.toml$/, sections(/^\[(workspace\.)?lints\b/)),
  configures(/^vite\.config\.\w+$/, wholeIf(/\btest\s*:/)),
  configures(/^\.npmrc$/, wholeIf(/script-shell/)),
  // One that only has fixtures hides nothing.
  configures(/^conftest\.py$/, wholeIf(/collect_ignore|pytest_\w*(collect|runtest|pyfunc|session|cmdline)|exit\(/)),
];

/** The entries of a JSON object. Text that is not JSON has none. */
export function jsonEntries(text: string): Record<string, unknown> {
  try {
    return { ...JSON.parse(text.trimStart()) };
  } catch {
    return {};
  }
}

function adds(files: RegExp, reason: string, lines: RegExp[]): Rule {
  return { kind: "adds", files, reason, line: anyOf(lines) };
}

/** A line that is commented out counts as removed. */
function removes(reason: string, lines: RegExp[]): Rule {
  const line = new RegExp(`^(?!\\s*(//|/?\\*|#(?!\\[))).*?(${anyOf(lines).source})`);
  return { kind: "removes", files: WITH_TESTS, reason, line };
}

/** `name` matches a whole file name, in any folder. */
function configures(name: RegExp, part?: (text: string) => string): Rule {
  return { kind: "changes", files: new RegExp(`(^|/)${name.source.slice(1)}`), reason: CONFIGURES, part };
}

function anyOf(patterns: RegExp[]): RegExp {
  return new RegExp(patterns.map(({ source }) => source).join("|"), patterns[0]?.flags);
}

function keys(...names: string[]): (text: string) => string {
  return (text) => {
    const entries = jsonEntries(text);
    return JSON.stringify(names.map((name) => entries[name]));
  };
}

/** The settings in those sections of a TOML or INI file whose headings match. */
function sections(heading: RegExp): (text: string) => string {
  return (text) =>
    text
      .split(/^(?=\[)/m)
      .filter((section) => section.startsWith("[") && heading.test(section.split("]", 1).join()))
      .join("")
      .replace(/^[ \t]*#.*|\s/gm, "");
}

function wholeIf(pattern: RegExp): (text: string) => string {
  return (text) => (pattern.test(text) ? text : "");
}
