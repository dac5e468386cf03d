// Finds what a verify command runs, by reading it. A file that it only checks, as in `eslint a.js`, is not run.
import { posix } from "node:path";
import { parse } from "shell-quote";
import { jsonEntries } from "./rules.ts";

export interface VerifyCommand {
  command: string;
  /** From the top of the repository. */
  directory: string;
  /** The values from its task's row. */
  variables?: Record<string, string>;
}

/** Where a command was found. */
interface Context {
  directory: string;
  variables: Record<string, string>;
  /** Whether it is a script of a `package.json`. */
  isPackageScript: boolean;
}

const WRAPPER = /^(\w+=.*|-.*|\d+[smh]?|[!{]|if|then|else|do|env|time|timeout|exec|nice|xargs|npx|cross-env|c8|nyc)$/s;
const ENVIRONMENT_RUNNER = /^(uv|poetry|pipenv|pdm|hatch|bundle|npm|pnpm|yarn) (run|exec)$/;
const PACKAGE_MANAGER = /^(npm|pnpm|yarn|bun|turbo|lerna|run-[sp]|npm-run-all)$/;
const SHELL = /^((ba|da|z)?sh|source|\.)$/;
const INTERPRETER = /^(node|tsx|ts-node|deno|bun|python[\d.]*|ruby|perl|php|pwsh)$/;
/** With one of these, an interpreter runs no file that is named, or only as a test runner would. */
const RUNS_NO_FILE = /^(-[cempnl]|--(eval|print|check|test)|test|check|lint|fmt)$/;
const TAKES_A_VALUE = /^(-[rWXo]|-[a-z]+o|--(require|import|loader|prefix|cwd|dir)|-C)$/;
const CHECK_PATH = /(^|[/._-])(checks?|verify|validate|lint)[/._-]/i;
const TOOLING_PATH =
  /check|verify|valid|lint|test|spec|(^|[/._-])(ci|run|runner|build|scripts?|tools?|tasks?)([/._-]|$)/i;
const TASK_FILES = new Map([
  ["make", ["Makefile", "makefile", "GNUmakefile"]],
  ["just", ["justfile", "Justfile"]],
  ["task", ["Taskfile.yml", "Taskfile.yaml"]],
  ["rake", ["Rakefile"]],
  ["tox", ["tox.ini"]],
  ["nox", ["noxfile.py"]],
]);
/** Bounds the reading of scripts that call many others. */
const MOST_FOLLOWED = 50;

export class Scripts {
  /** The files that are run, or named as a tool's configuration. */
  readonly files = new Set<string>();
  /** The names of the `package.json` scripts that are run. In a workspace, any package's may be. */
  readonly names = new Set<string>();
  /** The `package.json` files in which those names are looked up first. */
  readonly manifests = new Set<string>();
  readonly #followed = new Set<string>();
  readonly #read: (path: string) => Promise<string>;

  /** `read` gives a file as it was before the change, or "" if there was none. */
  constructor(read: (path: string) => Promise<string>) {
    this.#read = read;
  }

  add({ command, directory, variables = {} }: VerifyCommand): Promise<void> {
    return this.#addCommand(command, { directory, variables, isPackageScript: false });
  }

  async #addCommand(command: string, context: Context): Promise<void> {
    let { directory } = context;
    for (const words of simpleCommands(command, context.variables)) {
      if (words[0] === "cd") directory = posix.join(directory, words[1] ?? "");
      else await this.#addProgram(words, { ...context, directory });
    }
  }

  async #addProgram([program = "", ...args]: string[], context: Context): Promise<void> {
    const { directory, variables } = context;
    if (WRAPPER.test(program)) return this.#addProgram(args, context);
    const name = posix.basename(program);
    if (ENVIRONMENT_RUNNER.test(`${name} ${args[0]}`)) await this.#addProgram(args.slice(1), context);
    const operands = args.filter((arg, at) => !arg.startsWith("-") && !TAKES_A_VALUE.test(args[at - 1] ?? ""));
    const wordAfter = (option: RegExp): string | undefined => args.find((_, at) => option.test(args[at - 1] ?? ""));
    const place = posix.join(directory, wordAfter(/^(--(prefix|cwd|dir)|-C)$/) ?? "");

    if (program.includes("/")) await this.#addFile(program, directory);
    for (const file of TASK_FILES.get(name) ?? []) this.files.add(posix.join(place, wordAfter(/^-f$/) ?? file));
    const configuration = wordAfter(/^--(config|config-file|rcfile)$/);
    if (configuration) this.files.add(posix.join(directory, configuration));
    if (PACKAGE_MANAGER.test(name) || args[0] === "--run")
      for (const operand of operands) await this.#addEntry(operand === "t" ? "test" : operand, place);

    const inline = SHELL.test(name) && wordAfter(/^-\w*c$/);
    if (inline) return this.add({ command: inline, directory, variables });
    const script = operands.find((operand) => operand !== "run");
    if (!script || !(SHELL.test(name) || INTERPRETER.test(name))) return;
    const options = args.slice(0, args.indexOf(script) + 1);
    const runsNoFile = SHELL.test(name) ? options.includes("-n") : options.some((arg) => RUNS_NO_FILE.test(arg));
    // In `node {{line}}`, the row names the file that the task is meant to change. In `sh {{check}}`, it names a check.
    const isTasksOwn = Object.values(variables).includes(script) && !SHELL.test(name) && !CHECK_PATH.test(script);
    // An entry such as `"test": "node app.js"` tests the program by running it, and tasks are meant to change that.
    const isProgramUnderTest = context.isPackageScript && !SHELL.test(name) && !TOOLING_PATH.test(script);
    if (!runsNoFile && !isTasksOwn && !isProgramUnderTest) await this.#addFile(script, directory);
  }

  async #addFile(script: string, directory: string): Promise<void> {
    const path = posix.join(directory, script);
    if (posix.isAbsolute(script) || path.startsWith("../")) return;
    this.files.add(path);
    if (/(^|\/)[^./]+$|\.(ba)?sh$/.test(path) && this.#isNew(path))
      await this.add({ command: await this.#read(path), directory });
  }

  /** `name` may be a pattern, as in `run-s "test:*"`. */
  async #addEntry(name: string, directory: string): Promise<void> {
    if (name === "run" || directory.startsWith("..") || !this.#isNew(`${directory}\0${name}`)) return;
    const manifest = posix.join(directory, "package.json");
    const text = await this.#read(manifest);
    this.manifests.add(manifest);
    // As npm does, look in the folders above.
    if (!text && manifest !== "package.json") return this.#addEntry(name, posix.dirname(directory));
    const scripts = scriptsIn(text);
    const matching = name.endsWith("*")
      ? [...scripts.keys()].filter((key) => key.startsWith(name.split("*")[0] ?? ""))
      : [];
    for (const entry of [`pre${name}`, name, `post${name}`, ...matching]) {
      this.names.add(entry);
      await this.#addCommand(scripts.get(entry) ?? "", { directory, variables: {}, isPackageScript: true });
    }
  }

  #isNew(key: string): boolean {
    if (this.#followed.has(key) || this.#followed.size >= MOST_FOLLOWED) return false;
    this.#followed.add(key);
    return true;
  }
}

export function scriptsIn(manifest: string): Map<string, string> {
  return new Map(Object.entries(jsonEntries(manifest).scripts ?? {}).map(([name, text]) => [name, String(text)]));
}

/** The words of each command in a script. `--option=value` is two words. */
function simpleCommands(script: string, variables: Record<string, string>): string[][] {
  const commands: string[][] = [];
  for (const line of script.replaceAll("\\\n", " ").split("\n")) {
    commands.push([]);
    for (const token of tokensOf(line, variables)) {
      if (typeof token === "string") commands.at(-1)?.push(...splitOption(token));
      else if ("pattern" in token) commands.at(-1)?.push(...splitOption(token.pattern));
      // An operator or a comment ends the command.
      else commands.push([]);
    }
  }
  return commands.filter((words) => words.length > 0);
}

function splitOption(word: string): string[] {
  return /^(--[\w-]+)=(.*)/.exec(word)?.slice(1) ?? [word];
}

/** A line that shell-quote rejects, such as one with an unfinished `${`, runs nothing that we can name. */
function tokensOf(line: string, variables: Record<string, string>): ReturnType<typeof parse> {
  try {
    // In a nested shell, a template refers to its variable as `${NAME?}`.
    return parse(line, (name) => variables[name.replace(/\?$/, "")] ?? (name === "PWD" ? "." : `$${name}`));
  } catch {
    return [];
  }
}
