// Pi's bundle builds much at its top level that a worker rarely uses: an HTTP client, validators for the user's own
// files, and what it takes to draw text. These edits, made in memory, put that off until its first use.
import { closeSync, fstatSync, openSync, readFileSync, readSync } from "node:fs";

/** The edited chunks, by URL. Their bytes are shared, so that a pool's threads need only one copy. */
export type EditedChunks = Map<string, Uint8Array>;

/** The global that the edits call, with a function that makes an object, for a stand-in for that object. */
export const LATER = "pi-subagent-pool.later";

/** Each is an object that Pi only reads and does not export, made with no effect that Pi relies on. */
const DEFERRED = {
  undici: "__toESM(require_undici(),1)",
  import_yaml: "__toESM(require_dist(),1)",
  import_semver: "__toESM(require_semver2(),1)",
  import_semver2: "__toESM(require_semver2(),1)",
  import_hosted_git_info: "__toESM(require_lib(),1)",
  validateModelsConfig: "Compile(ModelsConfigSchema)",
  validateKeybindingValue: "Compile(KeybindingValueSchema)",
  compiledThemeSchema: "Compile(ThemeJsonSchema)",
  compatModels: "builtinModels()",
  rgiEmojiRegex: 'new RegExp("^\\\\p{RGI_Emoji}$","v")',
  segmenter: 'new Intl.Segmenter("en",{granularity:"grapheme"})',
  graphemeSegmenter: 'new Intl.Segmenter(void 0,{granularity:"grapheme"})',
  wordSegmenter: 'new Intl.Segmenter(void 0,{granularity:"word"})',
};
const HIGHLIGHTERS =
  "for(let[name,language]of Object.entries(eagerLanguages))import_core.default.registerLanguage(name,language);";

const later = (body: string): string => `globalThis[Symbol.for("${LATER}")](()=>${body})`;

/** Only this exact text is replaced. What another Pi words differently stays as it is, and is built at once. */
export const EDITS: [from: string, to: string][] = [
  ...Object.entries(DEFERRED).map(([name, value]): [string, string] => [`${name}=${value}`, `${name}=${later(value)}`]),
  [HIGHLIGHTERS, `import_core=(import_core=>${later(`{${HIGHLIGHTERS}return import_core}`)})(import_core);`],
];

const GROWTH = EDITS.reduce((sum, [from, to]) => sum + to.length - from.length, 0);

/** The chunks that this entry imports. Empty for one that is no bundle, or cannot be read. */
export function editChunks(entry: string): EditedChunks {
  try {
    const paths = readFileSync(new URL(entry), "utf8").match(/\.\/chunks\/[\w-]+\.js/g) ?? [];
    return new Map(paths.map((path) => new URL(path, entry)).map((url) => [url.href, edited(url)]));
  } catch {
    // The import will meet the same trouble, and can report it.
    return new Map();
  }
}

/** In place, since copies of these megabytes would stay for as long as the pool's idle thread collects no garbage. */
function edited(chunk: URL): Uint8Array {
  const file = openSync(chunk, "r");
  try {
    let { size } = fstatSync(file);
    const bytes = Buffer.from(new SharedArrayBuffer(size + GROWTH));
    if (readSync(file, bytes) !== size) throw new Error(`${chunk} changed while it was read.`);
    for (const [from, to] of EDITS) {
      const at = bytes.indexOf(from);
      if (at < 0) continue;
      bytes.copyWithin(at + to.length, at + from.length, size).write(to, at);
      size += to.length - from.length;
    }
    return bytes.subarray(0, size);
  } finally {
    closeSync(file);
  }
}
