// Tools outside the checkout that run its code: a virtual environment with an editable install, and linked programs.

import { type Dirent, existsSync, globSync, mkdirSync, readdirSync, readFileSync } from "node:fs";
import { delimiter, dirname, isAbsolute, join } from "node:path";
import type { WorktreeSetup } from "../../../domain/options.ts";
import { realPath } from "../../../shared/paths.ts";
import type { Redirects } from "../../redirects.ts";
import { removePath } from "../walk.ts";
import { link } from "./copy.ts";

export interface ShellVariables {
  PATH?: string;
  VIRTUAL_ENV?: string;
}

/** The shell's active virtual environment, if it lies outside the checkout and imports from it, or may be installed into. */
export function findExternalVenv(
  { PATH, VIRTUAL_ENV }: ShellVariables,
  redirects: Redirects,
  { install, command }: WorktreeSetup,
): string | undefined {
  const venv = [VIRTUAL_ENV, ...foldersIn(PATH).map(dirname)].find(
    (directory) => directory && existsSync(join(directory, "pyvenv.cfg")),
  );
  if (!venv || redirects.path(venv)) return undefined;
  if (/\b(pip|python|poetry|uv)[\d.]*\b/.test(`${install} ${command}`)) return venv;
  const pathFiles = globSync("{lib/*,Lib}/site-packages/{*.pth,*.egg-link,*editable*.py}", { cwd: venv });
  const texts = pathFiles.map((file) => readFileSync(join(venv, file), "utf8"));
  return texts.some((text) => redirects.text(text) !== text) ? venv : undefined;
}

/** Shadows programs on the PATH that link to the checkout (`npm link`) with links to the worktree in `bin`. */
export function shadowLinkedPrograms({ PATH }: ShellVariables, redirects: Redirects, bin: string): void {
  removePath(bin);
  const seen = new Set<string>();
  for (const folder of new Set(foldersIn(PATH))) {
    for (const entry of entriesIn(folder)) {
      const isFirst = !seen.has(entry.name);
      seen.add(entry.name);
      const mayLeadBack = isFirst && entry.isSymbolicLink() && !redirects.path(folder);
      if (!mayLeadBack) continue;
      const target = redirects.path(realPath(join(folder, entry.name)));
      if (!target) continue;
      mkdirSync(bin, { recursive: true });
      link(target, join(bin, entry.name));
    }
  }
}

function foldersIn(path = ""): string[] {
  return path.split(delimiter).filter(isAbsolute);
}

function entriesIn(folder: string): Dirent[] {
  try {
    return readdirSync(folder, { withFileTypes: true });
  } catch {
    // A PATH often names folders that are missing or unreadable. The shell finds no program there either.
    return [];
  }
}
