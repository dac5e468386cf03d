/**
 * Returns a copy of the value that can be sent to a worker, and a function that puts the omitted functions and signals
 * back into the worker's reply. Gemini's payload, for example, contains the request's abort signal.
 */
export function toCloneable(value: unknown): { sent: unknown; restore(answer: unknown): unknown } {
  const omitted: { path: string[]; part: unknown }[] = [];
  const strip = (part: unknown, path: string[]): unknown => {
    if (typeof part === "function" || part instanceof EventTarget) {
      omitted.push({ path, part });
      return undefined;
    }
    if (Array.isArray(part)) return part.map((item, at) => strip(item, [...path, String(at)]));
    if (!isObject(part) || Object.getPrototypeOf(part) !== Object.prototype) return part;
    return Object.fromEntries(Object.entries(part).map(([key, item]) => [key, strip(item, [...path, key])]));
  };
  return {
    sent: strip(value, []),
    restore(answer) {
      for (const { path, part } of omitted) {
        const holder = path.slice(0, -1).reduce((outer, key) => (isObject(outer) ? outer[key] : undefined), answer);
        if (isObject(holder)) holder[path.at(-1) as string] ??= part;
      }
      return answer;
    },
  };
}

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null;
}
