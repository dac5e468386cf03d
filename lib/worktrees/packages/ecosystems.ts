// The package managers whose dependencies can be installed with no settings, and the files that they read.

import { parse as parseToml } from "smol-toml";

export interface Ecosystem {
  name: "javascript" | "uv" | "poetry" | "bundler" | "composer";
  /** Matches a file's name. */
  manifest: RegExp;
  lockfiles: string[];
  /** What an install writes in the project. Empty if the packages are kept elsewhere. */
  records: string[];
}

export const ECOSYSTEMS: Ecosystem[] = [
  {
    name: "javascript",
    manifest: /^(package\.json|pnpm-workspace\.yaml)$/,
    lockfiles: ["package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock", "bun.lockb"],
    records: [
      "node_modules/.package-lock.json",
      "node_modules/.modules.yaml",
      "node_modules/.yarn-integrity",
      ".yarn/install-state.gz",
      ".pnp.cjs",
    ],
  },
  { name: "uv", manifest: /^pyproject\.toml$/, lockfiles: ["uv.lock"], records: [".venv/{lib/*,Lib}/site-packages"] },
  { name: "poetry", manifest: /^pyproject\.toml$/, lockfiles: ["poetry.lock"], records: [] },
  { name: "bundler", manifest: /^Gemfile$|\.gemspec$/, lockfiles: ["Gemfile.lock"], records: [] },
  {
    name: "composer",
    manifest: /^composer\.json$/,
    lockfiles: ["composer.lock"],
    records: ["vendor/composer/installed.json"],
  },
];

/** The keys of a manifest, at any depth, that decide what is installed. */
const DEPENDENCY_KEY =
  /dependenc|^(overrides|resolutions|workspaces|pnpm|packageManager|catalogs?|uv|source|extras|require(-dev)?|repositories|replace|provide|conflict)$/i;

/** The part of a manifest or lockfile that decides what is installed. A project's own version and scripts do not. */
export function dependencyPart(name: string, text: string): string {
  try {
    if (name === "package.json" || name === "composer.json") return JSON.stringify(dependenciesIn(JSON.parse(text)));
    if (name === "pyproject.toml") return JSON.stringify(dependenciesIn(parseToml(text)));
    if (name === "package-lock.json" || name === "npm-shrinkwrap.json") return npmPackagesIn(text);
  } catch {
    // The package manager explains a file that cannot be parsed.
    return text;
  }
  if (name === "uv.lock") return text.replace(/^version = .*\r?\n(?=source = \{ (editable|virtual) )/gm, "");
  // Git may have converted the line endings in only one of the checkout and the worktree.
  return text.replaceAll("\r\n", "\n");
}

function dependenciesIn(table: object): unknown[] {
  return Object.entries(table).flatMap(([key, value]) => {
    if (DEPENDENCY_KEY.test(key)) return [[key, value]];
    const mayHoldMore = key !== "scripts" && value && typeof value === "object";
    return mayHoldMore ? dependenciesIn(value) : [];
  });
}

function npmPackagesIn(text: string): string {
  const { packages = {}, dependencies } = JSON.parse(text);
  return JSON.stringify([Object.entries(packages).filter(([path]) => path.includes("node_modules/")), dependencies]);
}
