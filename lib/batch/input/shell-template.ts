// Puts references to environment variables into a shell command, each quoted so that it is one word of data.
// This reads only as much of the shell's syntax as that takes. No value is ever part of the command's text.

import { basename } from "node:path";

const MARK = "\0";
const MARKED = /\0(\w+)\0/y;
const HEREDOC = /<<-?[ \t]*((?:[^\s;&|<>()'"]|'[^']*'|"[^"]*")+)/y;
const SHELL = /^(a|ba|da|k|z)?sh$/;
const INTERPRETER = /^(node|bun|deno|tsx|python[\d.]*|perl|ruby|php|fish|pwsh|su|npx|npm|flock|script)$/;
const CODE_OPTION = /^(-[a-zA-Z]*[ceE]|-p|-r|--eval|--print|--call|--command|eval)$/;
const TAKES_A_VALUE = /^(-[rWXIp]|--(require|import|loader|input-type|conditions|env-file|package))$/;
/** These join their arguments into code, or evaluate them as arithmetic, which can run a command. */
const EVALUATES_ARGUMENTS = /^(eval|trap|let|ssh|watch)$/;
const ARITHMETIC_TEST = /^-(eq|ne|lt|le|gt|ge|v)$/;
const PRECEDES_PROGRAM = /^(\w+=.*|[!{]|if|then|elif|else|while|until|do|time|command|builtin|exec|env)$/s;

/** Stands for the variable in the text that `withReferences` takes. */
export function mark(variable: string): string {
  return MARK + variable + MARK;
}

/** Throws, with a remedy, if a mark is in a place where its value would be code or would not be filled in. */
export function withReferences(marked: string): string {
  return marked.includes(MARK) ? new Script(marked, "").commands() : marked;
}

class Script {
  readonly #text: string;
  /** A question mark in a nested shell, which then fails if the variable has not reached it, as in a container. */
  readonly #modifier: "" | "?";
  #at = 0;

  constructor(text: string, modifier: "" | "?") {
    this.#text = text;
    this.#modifier = modifier;
  }

  /** Reads commands up to `closer`, and includes it. */
  commands(closer?: string): string {
    let output = "";
    let words: string[] = [];
    const heredocs: { delimiter: string; words: string[] }[] = [];
    while (this.#at < this.#text.length) {
      const start = this.#at;
      const next = this.#text.charAt(start);
      if (next === closer) return output + this.#take(1);
      if (this.#sees("((")) output += this.#arithmetic();
      else if (next === "#") output += this.#match(/.*/y)?.[0].replaceAll(MARK, "");
      else if (this.#sees("<<<")) {
        words.push("<<<");
        output += this.#take(3);
      } else if (this.#sees("<<")) {
        const [operator = this.#take(2), delimiter = ""] = this.#match(HEREDOC) ?? [];
        output += withoutMarks(operator, "as a heredoc's delimiter", "Use a fixed word");
        heredocs.push({ delimiter, words });
      } else if (next === "(") output += this.#take(1) + this.commands(")");
      else if (this.#match(/[<>]&?|&>|[ \t]|\\\n/y)) output += this.#text.slice(start, this.#at);
      else if (/[;&|)\n]/.test(next)) {
        output += this.#take(1);
        if (next === "\n") for (const heredoc of heredocs.splice(0)) output += this.#heredoc(heredoc);
        // A test in double brackets goes on past && and ||.
        if (!words.includes("[[") || words.includes("]]")) words = [];
      } else {
        const word = this.#word(closer);
        const written = this.#text.slice(start, this.#at);
        output += written.includes(MARK) ? this.#argument(written, word, words) : word;
        words.push(written);
        checkArithmeticTest(words);
      }
    }
    return output;
  }

  /** A word that has a mark, as it was `written` and with its references, after the command's `earlier` words. */
  #argument(written: string, word: string, earlier: string[]): string {
    const program = nameOf(earlier.find((other) => !PRECEDES_PROGRAM.test(other)) ?? "");
    if (EVALUATES_ARGUMENTS.test(program)) throw asCode(program);
    const runner = earlier.findLastIndex((other) => isRunner(nameOf(other)));
    if (runner < 0) return word;
    const name = nameOf(earlier[runner] as string);
    const options = earlier.slice(runner + 1);
    if (SHELL.test(name)) {
      const option = options.findIndex((other) => /^-[a-zA-Z]*c[a-zA-Z]*$/.test(other));
      const isScript = option >= 0 && options.slice(option).every((other) => /^([-+]|pipefail$)/.test(other));
      if (isScript) return this.#nested(written, name);
    }
    // After the name of a script, the options are that script's own.
    const isOwnOption = options
      .slice(0, -1)
      .every((other, at) => /^(-|exec$)/.test(other) || TAKES_A_VALUE.test(options[at - 1] ?? ""));
    const last = options.at(-1) ?? "";
    const isCode = last === "<<<" || (!SHELL.test(name) && CODE_OPTION.test(last));
    if ((isOwnOption && isCode) || /^--(eval|print|call|command)=/.test(written)) throw asCode(name);
    return word;
  }

  /** The script of `sh -c`. That shell reads the variable itself, so the outer one must not expand it. */
  #nested(written: string, shell: string): string {
    const [, single, double] = /^(?:'([^']*)'|"([^"$`\\]*)")$/.exec(written) ?? [];
    const script = single ?? double;
    if (script === undefined || this.#modifier || /^\s*\0\w+\0\s*$/.test(script)) throw asCode(shell);
    return `'${new Script(script, "?").commands().replaceAll("'", "'\\''")}'`;
  }

  #word(closer: string | undefined): string {
    let output = "";
    while (this.#at < this.#text.length && !/[ \t\n;&|<>()]/.test(this.#text.charAt(this.#at))) {
      if (closer && this.#sees(closer)) break;
      if (this.#sees(MARK)) output += `"${this.#reference()}"`;
      else if (this.#sees("'")) output += this.#singleQuoted(/'[^']*'?/y, "'");
      else if (this.#sees("$'")) output += this.#singleQuoted(/\$'(?:[^'\\]|\\.)*'?/sy, "$'");
      else if (this.#sees('"')) output += this.#take(1) + this.#expanded('"');
      else output += this.#piece();
    }
    return output;
  }

  #singleQuoted(pattern: RegExp, opener: string): string {
    const [quoted = ""] = this.#match(pattern) ?? [];
    return quoted.replace(/\0(\w+)\0/g, (_, name) => `'"\${${name}${this.#modifier}}"${opener}`);
  }

  /** Text in which the shell expands variables and splits no words: in double quotes, or a heredoc's body. */
  #expanded(closer?: string): string {
    let output = "";
    while (this.#at < this.#text.length) {
      if (closer && this.#sees(closer)) return output + this.#take(1);
      output += this.#sees(MARK) ? this.#reference() : this.#piece();
    }
    return output;
  }

  /** An escape, an expansion or one character. These read the same with and without double quotes. */
  #piece(): string {
    if (this.#sees(`\\${MARK}`) || this.#sees(`$${MARK}`))
      throw refusal("right after \\ or $", "Remove that character, or put it in single quotes");
    if (this.#sees("\\")) return this.#take(2);
    if (this.#sees("$((")) return this.#take(1) + this.#arithmetic();
    if (this.#sees("$(")) return this.#take(2) + this.commands(")");
    if (this.#sees("`")) return this.#take(1) + this.commands("`");
    const expansion = this.#match(/\$\{[^}]*\}?|\$\[[^\]]*\]?/y)?.[0];
    if (!expansion) return this.#take(1);
    return withoutMarks(expansion, "inside a parameter expansion", "Assign it first, as in f={{name}}; and use $f");
  }

  #arithmetic(): string {
    const start = this.#at;
    let depth = 0;
    do {
      const next = this.#take(1);
      if (next === "(") depth++;
      if (next === ")") depth--;
    } while (depth > 0 && this.#at < this.#text.length);
    return withoutMarks(this.#text.slice(start, this.#at), "in arithmetic", "Compare it with test, or use expr");
  }

  #heredoc({ delimiter, words }: { delimiter: string; words: string[] }): string {
    const end = delimiter.replace(/['"\\]/g, "");
    let body = "";
    while (this.#at < this.#text.length) {
      const [line = ""] = this.#match(/[^\n]*\n?/y) ?? [];
      body += line;
      if (line.replace(/^\t+|\n$/g, "") === end) break;
    }
    if (!body.includes(MARK)) return body;
    const runner = words.map(nameOf).find((name) => isRunner(name) || EVALUATES_ARGUMENTS.test(name));
    if (runner) throw asCode(runner);
    if (end !== delimiter) throw refusal("in a heredoc whose delimiter is quoted", `Write <<${end}`);
    return new Script(body, this.#modifier).#expanded();
  }

  #reference(): string {
    return `\${${this.#match(MARKED)?.[1]}${this.#modifier}}`;
  }

  #sees(text: string): boolean {
    return this.#text.startsWith(text, this.#at);
  }

  #take(length: number): string {
    this.#at += length;
    return this.#text.slice(this.#at - length, this.#at);
  }

  /** Moves past the match of a sticky pattern. */
  #match(pattern: RegExp): RegExpExecArray | null {
    pattern.lastIndex = this.#at;
    const match = pattern.exec(this.#text);
    this.#at += match?.[0].length ?? 0;
    return match;
  }
}

function nameOf(word: string): string {
  return basename(word.replace(/['"\\]/g, "")).replace(/^\$\{?(SHELL|BASH)\}?$/, "sh");
}

function isRunner(name: string): boolean {
  return SHELL.test(name) || INTERPRETER.test(name);
}

/** Bash evaluates the operands of -eq and the like in double brackets. Call it after each word. */
function checkArithmeticTest(words: string[]): void {
  const pair = words.slice(-2);
  if (words.includes("[[") && pair.some((word) => ARITHMETIC_TEST.test(word)))
    withoutMarks(pair.join(" "), "in arithmetic", "Use [ ] in place of [[ ]]");
}

function withoutMarks(text: string, place: string, remedy: string): string {
  if (text.includes(MARK)) throw refusal(place, remedy);
  return text;
}

function asCode(program: string): Error {
  const remedy = `Pass it to a script as an argument, as in sh -c 'lint "$1"' sh {{name}}`;
  return refusal(`where ${program} would run it as code`, remedy);
}

function refusal(place: string, remedy: string): Error {
  return new Error(`a row's value cannot go ${place}. ${remedy}.`);
}
