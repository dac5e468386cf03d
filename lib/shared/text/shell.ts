/** Quotes a word, if a shell would otherwise read it as something else. */
export function quoteWord(word: string): string {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/** Words to paste into a POSIX shell. Printing and copying would change a tab or a line break, so `printf` makes those. */
export function pastable(words: string[]): string {
  return words.map(pastableWord).join(" ");
}

function pastableWord(word: string): string {
  if (!/\p{Cc}/u.test(word)) return quoteWord(word);
  // A command substitution drops the line breaks at its end, so those stay as they are.
  const body = word.replace(/(?<!\n)\n+$/, "");
  const ending = word.slice(body.length);
  const escaped = body.replaceAll("\\", "\\\\").replace(/\p{Cc}/gu, escapeOf);
  return `"$(printf %b ${quoteWord(escaped)})"${ending && quoteWord(ending)}`;
}

function escapeOf(character: string): string {
  if (character === "\n") return "\\n";
  return [...Buffer.from(character)].map((byte) => `\\0${byte.toString(8).padStart(3, "0")}`).join("");
}
