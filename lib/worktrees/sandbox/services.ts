// Local services that start programs outside the sandbox for whoever connects.

import { readdir, readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import { ignore } from "../../shared/errors.ts";

const OF_SYSTEM = [
  ...["/var/run/docker.sock", "/run/docker", "/run/podman", "/run/containerd", "/run/dbus", "/run/systemd/private"],
  ...["/mnt/wsl/docker-desktop/shared-sockets", "/mnt/wsl/rancher-desktop/run"],
];
const IN_RUNTIME = ["bus", "systemd", "docker.sock", "docker", "podman", "gnupg", "keyring"];
const IN_HOME = [
  ...[".docker/run", ".docker/desktop", "Library/Containers/com.docker.docker"],
  ...[".colima", ".config/colima", ".lima", ".orbstack/run", ".orbstack/ssh", ".local/share/containers/podman/machine"],
  ...[".rd/docker.sock", ".local/share/rancher-desktop", "Library/Application Support/rancher-desktop"],
];
const HOST_VARIABLES = ["DOCKER_HOST", "CONTAINER_HOST", "BUILDKIT_HOST"];

/** The services' sockets, or the folders that hold them. */
export async function serviceSockets(): Promise<string[]> {
  const { XDG_RUNTIME_DIR: runtime, TMUX, COLIMA_HOME, LIMA_HOME } = process.env;
  const addresses = [...HOST_VARIABLES.map((name) => process.env[name]), ...(await dockerContexts())];
  return [
    ...OF_SYSTEM,
    ...(runtime ? IN_RUNTIME.map((name) => join(runtime, name)) : []),
    ...IN_HOME.map((name) => join(homedir(), name)),
    ...[TMUX?.split(",")[0], COLIMA_HOME, LIMA_HOME].flatMap((path) => path || []),
    ...addresses.flatMap((address = "") => /unix:\/\/(\/[^"]+)/.exec(address)?.[1] ?? []),
  ];
}

/** The variables that name such a service on the network, where no rule can hide it. */
export function remoteServiceVariables(): string[] {
  return HOST_VARIABLES.filter((name) => !process.env[name]?.startsWith("unix://"));
}

/** The text of each context that Docker's command has stored. */
async function dockerContexts(): Promise<(string | undefined)[]> {
  const folder = join(process.env.DOCKER_CONFIG || join(homedir(), ".docker"), "contexts/meta");
  // What this process cannot read, Docker's command in the sandbox cannot either.
  const names = (await readdir(folder).catch(ignore)) ?? [];
  return Promise.all(names.map((name) => readFile(join(folder, name, "meta.json"), "utf8").catch(ignore)));
}
