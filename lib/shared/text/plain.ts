import { stripVTControlCharacters } from "node:util";

// biome-ignore-start lint/suspicious/noControlCharactersInRegex: these exist to remove control characters
/** Titles, hyperlinks, images and the like, with their payloads. */
const STRING_SEQUENCE = /\x1b[\]P^_X][^\x07\x1b\n]*(?:\x07|\x1b\\)?/g;
const CONTROL = /[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufff9-\ufffb]/g;
// biome-ignore-end lint/suspicious/noControlCharactersInRegex: as above

/** Text from a model, a tool or a file, made safe for a terminal. Only its line breaks survive. */
export function plain(text: string): string {
  const unescaped = stripVTControlCharacters(text.toWellFormed().replace(STRING_SEQUENCE, ""));
  return unescaped.replaceAll("\t", "  ").replace(CONTROL, "");
}

export function oneLine(text: string): string {
  return plain(text).replace(/\s+/g, " ").trim();
}
