/** A key without a value means true. */
export type Setting = [key: string, value: string | undefined];

/** The text of a git configuration file with these settings, in their order. */
export function configText(settings: Setting[]): string {
  const quoted = (text: string): string => `"${text.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n")}"`;
  let text = "";
  let lastHeader = "";
  for (const [key, value] of settings) {
    const [, section, subsection, name] = /^([^.]+)\.(?:(.*)\.)?([^.]+)$/s.exec(key) ?? [];
    if (!section) continue;
    const header = subsection === undefined ? `[${section}]` : `[${section} ${quoted(subsection)}]`;
    if (header !== lastHeader) text += `${header}\n`;
    text += value === undefined ? `\t${name}\n` : `\t${name} = ${quoted(value)}\n`;
    lastHeader = header;
  }
  return text;
}
