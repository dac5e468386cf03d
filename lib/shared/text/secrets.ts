// The credentials that this thread knows of, and how they are masked in text that is stored or shared.

/** A tool may cut its output inside a key. A start must be longer to count, since a provider's keys all begin alike. */
const SHORTEST_START = 16;
const SHORTEST_END = 12;
/** A stream that ends with fewer characters of a key has more likely ended with an ordinary word. */
const SHORTEST_UNFINISHED = 8;

const SHORT_OR_ONE_WORD = /^(.{0,7}|[a-z]{0,15})$/i;
const PLACEHOLDER_WORD =
  /^(sk|api|key|token|no|not|none|needed|required|used|unused|empty|dummy|fake|mock|test|placeholder|your|here|change|me|local|lm|studio|ollama|vllm|llama|cpp|x+|0+|1+|(abc)?123\d{0,7}|)$/i;

const known = new Set<string>();

/** Placeholders, such as a local server's "ollama", are left out. They are ordinary words, so masking would spoil answers. */
export function addSecrets(values: string[]): void {
  for (const value of values) if (!isPlaceholder(value)) known.add(value);
}

export function knownSecrets(): string[] {
  return [...known];
}

/** Replaces each known credential, and a long start or end of one, with as many asterisks. */
export function mask(text: string): string {
  let masked = text;
  // Whole keys go first, or masking the start that two keys share would hide the second from the search.
  for (const secret of known) masked = masked.replaceAll(secret, "*".repeat(secret.length));
  for (const secret of known) masked = maskEnds(maskStarts(masked, secret), secret);
  return masked;
}

/** A copy of plain data, with every string masked. */
export function maskAll<T>(value: T): T {
  if (known.size === 0) return value;
  if (typeof value === "string") return mask(value) as T;
  if (Array.isArray(value)) return value.map(maskAll) as T;
  if (typeof value !== "object" || value === null || "toJSON" in value) return value;
  return Object.fromEntries(Object.entries(value).map(([name, inner]) => [mask(name), maskAll(inner)])) as T;
}

/** Masks text that arrives in pieces, by holding back an end that may be the start of a key. */
export class StreamMask {
  #held = "";

  /** Returns the text that is now safe to pass on. */
  add(piece: string): string {
    const text = this.#held + piece;
    const cut = unfinishedKeyAt(text);
    this.#held = text.slice(cut);
    return mask(text.slice(0, cut));
  }

  /** What to show for the held text if the stream ends here. */
  get rest(): string {
    return this.#held.length < SHORTEST_UNFINISHED ? this.#held : "*".repeat(this.#held.length);
  }
}

function isPlaceholder(value: string): boolean {
  return SHORT_OR_ONE_WORD.test(value) || value.split(/[-_.* ]/).every((word) => PLACEHOLDER_WORD.test(word));
}

/** Where the text ends with the start of a key, or else its length. It is never inside a whole key. */
function unfinishedKeyAt(text: string): number {
  const wholeEnds = [...known].filter((key) => text.includes(key)).map((key) => text.lastIndexOf(key) + key.length);
  let cut = text.length;
  for (const secret of known) {
    const first = secret.charAt(0);
    let at = text.indexOf(first, Math.max(text.length - secret.length + 1, ...wholeEnds));
    while (at >= 0 && !secret.startsWith(text.slice(at))) at = text.indexOf(first, at + 1);
    if (at >= 0) cut = Math.min(cut, at);
  }
  return cut;
}

function maskStarts(text: string, secret: string): string {
  const start = secret.slice(0, SHORTEST_START);
  let masked = text;
  for (let at = text.indexOf(start); at >= 0; at = text.indexOf(start, at + start.length)) {
    let length = start.length;
    while (length < secret.length && text[at + length] === secret[length]) length++;
    masked = withAsterisks(masked, at, at + length);
  }
  return masked;
}

function maskEnds(text: string, secret: string): string {
  const end = secret.slice(-SHORTEST_END);
  let masked = text;
  for (let at = text.indexOf(end); at >= 0; at = text.indexOf(end, at + end.length)) {
    const to = at + end.length;
    let length = end.length;
    while (length < secret.length && text[to - length - 1] === secret.at(-length - 1)) length++;
    // In JSON, the character after a backslash is part of an escape.
    if (text[to - length - 1] === "\\") length--;
    masked = withAsterisks(masked, to - length, to);
  }
  return masked;
}

function withAsterisks(text: string, from: number, to: number): string {
  return text.slice(0, from) + "*".repeat(to - from) + text.slice(to);
}
