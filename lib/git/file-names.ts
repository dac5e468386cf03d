// A file's name is bytes, which need not be UTF-8. As in Python, each byte of such a name becomes a lone surrogate in the
// string, so that the name can be turned back into the same bytes.
import { isUtf8 } from "node:buffer";
import { posix } from "node:path";

const ESCAPES = 0xdc00;

/** Decodes a path that git printed, given as Latin-1. */
export function decodePath(latin1: string): string {
  return latin1.replace(/[^/]*[\x80-\xff][^/]*/g, (name) => {
    const bytes = Buffer.from(name, "latin1");
    if (isUtf8(bytes)) return bytes.toString();
    return name.replace(/[\x80-\xff]/g, (byte) => String.fromCharCode(ESCAPES + byte.charCodeAt(0)));
  });
}

/** What to give the file system or git for text that may contain such paths. */
export function encodePath(text: string): string | Buffer {
  if (text.isWellFormed()) return text;
  const parts = text.split(/([\udc80-\udcff])/u);
  return Buffer.concat(parts.map((part, at) => (at % 2 ? Buffer.of(part.charCodeAt(0) - ESCAPES) : Buffer.from(part))));
}

/** The folders that contain a path, nearest first. */
export function foldersOf(path: string): string[] {
  const folder = posix.dirname(path);
  return folder === "." ? [] : [folder, ...foldersOf(folder)];
}
