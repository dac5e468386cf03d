import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { chmod, lstat, mkdir, readdir, rm } from "node:fs/promises";
import { createConnection, createServer, type Socket } from "node:net";
import { dirname, join } from "node:path";
import { onAbort } from "../../shared/async.ts";
import { ignore, unlessMissing } from "../../shared/errors.ts";
import { type MethodsFor, Peer } from "./peer.ts";

/** macOS allows 104 bytes in a socket's path, and Linux 108. A longer path is silently truncated. */
const LONGEST_PATH = 100;

/** A process's one socket. Only this user can reach it, and it does not keep the process alive. */
export class RpcServer {
  readonly path: string;
  readonly peers = new Set<Peer>();
  readonly #server = createServer();
  readonly #methods: MethodsFor[] = [];
  #opening: Promise<void> | undefined;

  constructor(storageDir: string) {
    this.path = pathFor(storageDir);
    // `open` reports a failure to listen. A later error loses only the connection that was being accepted.
    this.#server.unref().on("error", ignore);
    this.#server.on("connection", (socket) => this.#accept(socket));
  }

  /** The methods are served to connections that are open already, too. */
  addMethods(methodsFor: MethodsFor): void {
    this.#methods.push(methodsFor);
  }

  open(): Promise<void> {
    this.#opening ??= this.#listen();
    return this.#opening;
  }

  async close(): Promise<void> {
    // The caller of `open` gets its error.
    await this.#opening?.catch(ignore);
    this.#server.close();
    for (const peer of this.peers) peer.close();
  }

  async #listen(): Promise<void> {
    // A named pipe on Windows has no file.
    if (process.platform === "win32") {
      await once(this.#server.listen(this.path), "listening");
      return;
    }
    const folder = dirname(this.path);
    await makePrivate(folder);
    await once(this.#server.listen(this.path), "listening");
    await chmod(this.path, 0o600);
    // A stale socket does no harm, and the next process tries again.
    removeStaleSockets(folder).catch(ignore);
  }

  #accept(socket: Socket): void {
    const peer = new Peer(socket.unref(), (caller) => Object.assign({}, ...this.#methods.map((of) => of(caller))));
    this.peers.add(peer);
    onAbort(peer.gone, () => this.peers.delete(peer));
  }
}

function pathFor(storageDir: string): string {
  if (process.platform === "win32") return `\\\\.\\pipe\\pi-subagents-${randomBytes(16).toString("hex")}`;
  const name = randomBytes(6).toString("hex");
  const [usualFolder, shortFolder] = socketFolders(storageDir);
  const path = join(usualFolder, name);
  return Buffer.byteLength(path) <= LONGEST_PATH ? path : join(shortFolder, name);
}

/** Where the sockets are. The second folder is for those whose path in the first would be too long. */
export function socketFolders(storageDir: string): [usual: string, short: string] {
  return [join(storageDir, "sockets"), `/tmp/pi-subagents-${process.getuid?.()}`];
}

/** Creates a folder that only this user can enter. Rejects if another user has made it first. */
export async function makePrivate(folder: string): Promise<void> {
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const stats = await lstat(folder);
  if (!stats.isDirectory() || stats.uid !== process.getuid?.()) throw new Error(`${folder} is not this user's folder`);
  await chmod(folder, 0o700);
}

/** Removes the sockets of processes that were killed. */
async function removeStaleSockets(folder: string): Promise<void> {
  for (const name of await readdir(folder)) {
    const path = join(folder, name);
    // A socket that was bound a moment ago may not be listening yet.
    const stats = await lstat(path).catch(unlessMissing);
    if (!stats || Date.now() - stats.ctimeMs < 1000) continue;
    const socket = createConnection(path, () => socket.destroy()).unref();
    socket.on("error", ({ code }: NodeJS.ErrnoException) => {
      // Another process may remove it first.
      if (code === "ECONNREFUSED") rm(path).catch(ignore);
    });
  }
}
