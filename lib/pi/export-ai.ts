// An extension that passes us Pi's own copy of pi-ai, which Pi's bundle exposes only to extensions.
import * as ai from "@earendil-works/pi-ai";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

export default function exportAi(pi: ExtensionAPI): void {
  pi.events.emit("pi-ai", ai);
}
