import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { extension } from "./extension.ts";
import { type HostModules, provideHostModules } from "./host-modules.ts";

export function startHosted(pi: ExtensionAPI, modules: HostModules): void {
  provideHostModules(modules);
  extension(pi);
}
