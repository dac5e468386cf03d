// The git configuration of a run's repository: the settings that apply in the user's checkout, and the limits on pushing.

import { realpath, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import type { Worktree } from "../../domain/changes/worktree.ts";
import { isHiddenBy, withoutCredentials } from "../../git/config-credentials.ts";
import { configText, type Setting } from "../../git/config-text.ts";
import { Git } from "../../git/git.ts";
import { adminDirectoryAt, GLOBAL_CONFIG_FILE, REFUSE_PUSHES_FILE } from "../../git/layout.ts";
import { expandHome } from "../../shared/paths.ts";
import { Redirects } from "../redirects.ts";

/** These describe where and how the user's repository is stored, or name files whose settings are listed anyway. */
const NOT_COPIED =
  /^(core\.(repositoryformatversion|bare|worktree)|extensions\.(?!objectformat$|partialclone$).*|include(if)?\..*)$/;
/** The values of these keys add up across files. */
const LISTS = /^(remote|url|credential|http|safe|hook)\./;
const IDENTITY_KEYS = /^(user\.(name|email|signingkey)|git(hub|lab)\.user)$/;
/** Git shows this as the path of a repository that it could not find. */
const NO_PUSH =
  "/No push: it would publish the user's uncommitted files. Your work is saved to a branch that they can push. ";

interface Entry {
  scope: string;
  file: string;
  key: string;
  value: string | undefined;
}

export interface UsersConfig {
  root: string;
  /** It differs from the common directory if the user is in a linked worktree. */
  gitDir: string;
  lfsStore: string;
  /** From every file that git reads in the user's checkout, in order. */
  entries: Entry[];
  isOn(key: string): boolean;
}

export async function readUsersConfig(root: string, commonDir: string): Promise<UsersConfig> {
  const git = new Git(root);
  const [entries, gitDir] = await Promise.all([
    listEntries(git),
    join(root, ".git") === commonDir ? commonDir : git.run(["rev-parse", "--absolute-git-dir"]),
  ]);
  const last = (key: string): Entry | undefined => entries.findLast((entry) => entry.key === key);
  return {
    root,
    gitDir,
    entries,
    lfsStore: resolve(commonDir, last("lfs.storage")?.value || "lfs"),
    isOn: (key) => !!last(key) && /^(true|yes|on|1)$/i.test(last(key)?.value ?? "true"),
  };
}

/** Writes the agent's configuration, and the copy that our own commands read. */
export async function writeConfig(
  worktree: Worktree,
  given: UsersConfig,
  { isPrivate, ignoresCase }: { isPrivate: boolean; ignoresCase: boolean },
): Promise<void> {
  const users = withoutHiddenCredentials(given, worktree);
  const gitDir = join(worktree.path, ".git");
  const local = users.entries.filter((entry) => !isGlobal(entry));
  const overrides: Setting[] = [
    ["core.repositoryformatversion", "1"],
    ["core.bare", "false"],
    ["core.logallrefupdates", "true"],
    ["core.ignorecase", String(ignoresCase)],
    ["lfs.storage", join(gitDir, "lfs")],
    // The repository is short-lived, and maintenance would go on in the background while it is saved.
    ["gc.auto", "0"],
    ["maintenance.auto", "false"],
    // A worktree's paths are longer than the checkout's, and git on Windows stops at 260 characters by default.
    ["core.longpaths", "true"],
  ];
  const ours = [...overrides, ...(isPrivate ? noPushSettings(users) : [])];
  const lastFiles = new Map(users.entries.map(({ key, file }) => [key, file]));
  const isCopied = ({ key, file }: Entry): boolean => {
    if (NOT_COPIED.test(key) || (isPrivate && key.endsWith(".pushurl"))) return false;
    // `git config` refuses to change a key that one file sets twice, so only the value that wins is kept.
    const isOverridden = overrides.some(([ourKey]) => ourKey === key);
    return !isOverridden && (LISTS.test(key) || file === lastFiles.get(key));
  };
  const write = async (entries: Entry[]): Promise<void> => {
    const copied = entries
      .filter(isCopied)
      .map((entry): Setting => [entry.key, valueInWorktree(entry, users, worktree)]);
    const text = configText([...copied, ...ours]);
    await Promise.all([gitDir, adminDirectoryAt(worktree.path)].map((to) => writeFile(join(to, "config"), text)));
  };
  await Promise.all([write(local), writeGlobalConfig(worktree, users)]);
  // Git can say which global settings apply in the worktree only once that has a configuration.
  const conditional = await conditionalEntries(users, worktree);
  if (conditional.length > 0) await write([...conditional, ...local]);
}

function withoutHiddenCredentials(users: UsersConfig, { sandbox }: Worktree): UsersConfig {
  if (!sandbox) return users;
  const isHidden = (origin: string): boolean => isHiddenBy(sandbox, resolve(users.root, origin.replace(/^file:/, "")));
  const hidden = new Set([...new Set(users.entries.map(({ file }) => file))].filter(isHidden));
  const entries = users.entries.flatMap((entry) => (hidden.has(entry.file) ? withoutCredentials([entry]) : entry));
  return { ...users, entries };
}

async function listEntries(git: Git): Promise<Entry[]> {
  const listing = await git.run(["config", "-z", "--list", "--show-scope", "--show-origin"]);
  return [...listing.matchAll(/([^\0]+)\0([^\0]+)\0([^\0\n]+)(?:\n([^\0]*))?\0/g)]
    .map(([, scope = "", file = "", key = "", value]) => ({ scope, file, key, value }))
    .filter(({ scope }) => scope !== "command");
}

function isGlobal({ scope }: Entry): boolean {
  return scope !== "local" && scope !== "worktree";
}

/** The user's global settings that `includeIf` makes different in the worktree, such as an identity for one folder. */
async function conditionalEntries(users: UsersConfig, worktree: Worktree): Promise<Entry[]> {
  const wanted = users.entries.filter(isGlobal);
  if (!wanted.some(({ key }) => key.startsWith("includeif."))) return [];
  const found = (await listEntries(new Git(worktree.path))).filter(isGlobal);
  const valuesOf = (entries: Entry[], key: string): string =>
    JSON.stringify(entries.filter((entry) => entry.key === key).map(({ value }) => value));
  return wanted.filter(({ key }) => valuesOf(wanted, key) !== valuesOf(found, key));
}

function valueInWorktree({ key, value }: Entry, { root }: UsersConfig, worktree: Worktree): string | undefined {
  if (value === undefined) return value;
  if (/^remote\..+\.(push)?url$/.test(key) && value.startsWith("../")) return resolve(root, value);
  if (key !== "core.hookspath") return value;
  // An installer of hooks writes to this folder.
  const hooks = { from: join(worktree.commonDir, "hooks"), to: join(worktree.path, ".git/hooks") };
  const rest = { from: worktree.commonDir, to: worktree.commonDir };
  return new Redirects([hooks, rest, { from: root, to: worktree.path }]).path(value) ?? value;
}

/** Unlike a hook, these hold with `--no-verify`. The longest prefix wins, so each of the user's is repeated. */
function noPushSettings({ entries }: UsersConfig): Setting[] {
  const prefixes = entries.filter(({ key }) => key.endsWith(".pushinsteadof")).map(({ value }) => value);
  // `pushInsteadOf` ignores a push URL, and one in the user's global settings cannot be left out of the copy.
  const pushUrls = entries.filter((entry) => entry.key.endsWith(".pushurl") && entry.value && isGlobal(entry));
  return [
    ...["", ...prefixes].map((prefix): Setting => [`url.${NO_PUSH}.pushinsteadof`, prefix]),
    ...pushUrls.map(({ value }): Setting => [`url.${NO_PUSH}.insteadof`, value]),
  ];
}

/** `git config --global` writes to this file. Git also reads it at the receiving end of a push on this machine. */
async function writeGlobalConfig({ path, commonDir }: Worktree, { entries }: UsersConfig): Promise<void> {
  const { GIT_CONFIG_GLOBAL, XDG_CONFIG_HOME } = process.env;
  // Git expands `~` at each start, so a test suite that sets its own HOME gets its own files.
  const files = GIT_CONFIG_GLOBAL
    ? [GIT_CONFIG_GLOBAL]
    : [`${XDG_CONFIG_HOME || "~/.config"}/git/config`, "~/.gitconfig"];
  const pattern = (await realpath(commonDir)).replaceAll("\\", "/").replace(/[*?[]/g, "\\$&");
  // `git config --global` follows no include. Other settings are not repeated, as they would reach such a test suite.
  const identity = entries.filter(
    ({ key, file }) => IDENTITY_KEYS.test(key) && files.some((own) => file === `file:${expandHome(own)}`),
  );
  const settings: Setting[] = [
    ...new Map(identity.map(({ key, value }) => [key, value])),
    // Of two equal prefixes, the one whose replacement was named first wins. No URL starts with this one.
    [`url.${NO_PUSH}.pushinsteadof`, NO_PUSH],
    ...files.map((file): Setting => ["include.path", file]),
    // However a push spells the path of the user's repository, that repository then refuses it.
    ...[pattern, `${pattern}/`].map((gitDir): Setting => [`includeif.gitdir:${gitDir}.path`, REFUSE_PUSHES_FILE]),
  ];
  await writeFile(join(path, ".git", GLOBAL_CONFIG_FILE), configText(settings));
  await writeFile(join(path, ".git", REFUSE_PUSHES_FILE), configText([["receive.hiderefs", "refs"]]));
}
