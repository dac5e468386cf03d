// Classifies files by their names.

/** Directories of third-party packages. */
const DEPENDENCIES = /^(node_modules|bower_components|\.pnpm-store|\.yarn|\.?venv|site-packages|vendor|target|Pods)$/;

const CACHE =
  /^(__pycache__|\.([\w-]*cache|gradle|hypothesis|next|nox|nuxt|nyc_output|svelte-kit|terraform|tox|turbo|vite|DS_Store))$|\.(egg-info|pyc|tsbuildinfo)$/;

const AGENT_CONFIGURATION =
  /^(\.(pi|agents|claude|codex|cursor|gemini|opencode)|\.mcp\.json|opencode\.jsonc?|(AGENTS|CLAUDE|GEMINI)(\..+)?\.md)$/;

const SECRET_DIRECTORY = /^(\.?secrets?|\.?credentials|\.aws|\.azure|\.gnupg|\.kube|\.ssh)$/i;
const SECRET_FILE = new RegExp(
  [
    /^\.env([._-].*)?$|^\.envrc(\..*)?$|^\.dev\.vars(\..*)?$/,
    /^\.(npmrc|pypirc|netrc|pgpass|git-credentials|htpasswd)$|^id_(rsa|dsa|ecdsa|ed25519)$|^(auth\.json|kubeconfig)$/,
    /^\.?(secrets?|credentials?)(\.\w+)?\.(json|ya?ml|toml|ini|txt)$|^\.?(secrets?|credentials)$/,
    /^(service[-_]?account|client_secret).*\.json$/,
    /\.(env|secrets?|pem|key|p12|pfx|jks|keystore|tfvars|tfstate(\.backup)?)$/,
  ]
    .map(({ source }) => source)
    .join("|"),
  "i",
);
const EXAMPLE = /\.(example|sample|template|dist)$/i;

/** Lockfiles, and the manifests of tools that may have none. */
const LOCKFILE =
  /(^|\/)([^/]+\.lock(b|file)?|[^/]+[-.]lock\.(json|yaml)|npm-shrinkwrap\.json|package\.json|pyproject\.toml|pylock[^/]*\.toml|requirements[^/]*\.txt|requirements\/[^/]+\.txt|go\.sum|pom\.xml|Package\.resolved)$/;

/** Where Python and package managers record the path of a project. Poetry deletes the files that a RECORD names. */
const INSTALL_RECORD =
  /(^|\/)(site-packages\/([^/]+\.(pth|egg-link)|[^/]*editable[^/]*\.py|[^/]+\/(direct_url\.json|RECORD))|(node_modules\/\.bin|\.?v?env\/bin)\/[^/]+|node_modules\/\.(modules\.yaml|pnpm-workspace-state[^/]*)|pyvenv\.cfg|CMakeCache\.txt)$/;
const BUILD_FILE = /(^|\/)((GNUm|[Mm])akefile(\.am|\.in)?|CMakeLists\.txt|meson\.build|build\.ninja)$/;
const SCRIPT_OR_BUILD_FILE = /(^|\/)((bin|Scripts)\/[^/]+|Makefile2?|config\.status|[^/]+\.(cmake|make|ninja|d|pc))$/;

const LOG_OR_DATA = /(^|\/)logs?\/|\.(log(\.\d+)?|out|err|jsonl?|ndjson|[ct]sv|html|pid|sw[op]|(db|sqlite3?)(-\w+)?)$/;

const OBJECT_FILE = /\.(o|lo|rlib|rmeta|class|[gp]ch)$|(^|\/)CMakeFiles\//;
const BUILD_FOLDER = /(^|\/)([._]?build|cmake-build-[^/]+|dist|target|bin|obj)\//;
const BUILT_CODE = /\.([cm]?js|d\.[cm]?ts|css|map|wasm|[jw]ar|a|so(\.\d+)*|dylib|dll|lib|exe|pdb|obj|d)$/;

/** Whether a file is code that a build makes again from the sources. A report or data in a build's folder is not. */
export function isBuildProduct(path: string, isExecutable: boolean): boolean {
  const isProgram = isExecutable && !/\.[^/]*$/.test(path);
  return OBJECT_FILE.test(path) || (BUILD_FOLDER.test(path) && (isProgram || BUILT_CODE.test(path)));
}

/** Whether the tracked files are a project whose build tool decides what to compile by comparing file times. */
export function isCompiledProject(tracked: string[]): boolean {
  const has = (pattern: RegExp): boolean => tracked.some((path) => pattern.test(path));
  return has(/(^|\/)Cargo\.toml$/) || (has(BUILD_FILE) && tracked.some(isCompiledSource));
}

export function isCompiledSource(path: string): boolean {
  return /\.(c|cc|cpp|cxx|cu|m|mm|f|f90|s)$/i.test(path);
}

export function isHeader(path: string): boolean {
  return /\.(h|hh|hpp|hxx|cuh|inc|inl|ipp|tpp|def)$/i.test(path);
}

export function isMakefile(path: string): boolean {
  return /(^|\/)(GNUm|[Mm])akefile[^/]*$|\.(mk|mak)$/.test(path);
}

export function isCompilerOutput(path: string): boolean {
  return /\.(o|obj|rlib|rmeta)$|(^|\/)\.fingerprint$/.test(path);
}

/** Whether a build tool lists in this file the headers that a source includes. */
export function isDependencyRecord(path: string): boolean {
  return /\.(d|Po|ninja_deps)$/.test(path);
}

/** Logs, results and other files that programs keep writing while a batch runs. */
export function isLogOrData(path: string): boolean {
  return LOG_OR_DATA.test(path) || path.split("/").some(isCache);
}

export function isInstallRecord(path: string): boolean {
  return INSTALL_RECORD.test(path);
}

/**
 * Whether the checkout's path, if it appears in this ignored file, refers to the checkout and should be rewritten. It
 * does not in third-party code. In build output, a short path such as /app is left alone, since it may be a URL's path.
 */
export function mayNameCheckout(path: string, checkout: string): boolean {
  if (isInstallRecord(path)) return true;
  // A permission rule that names a path in the checkout must go on meaning that path.
  if (/(^|\/)(node_modules|site-packages)\//.test(path) || isAgentConfiguration(path)) return false;
  return SCRIPT_OR_BUILD_FILE.test(path) || checkout.split(/[\\/]/).length > 2;
}

export function isDependencyDirectory(name: string): boolean {
  return DEPENDENCIES.test(name);
}

export function isCache(name: string): boolean {
  return CACHE.test(name);
}

export function isAgentConfiguration(path: string): boolean {
  return path.split("/").some((name) => AGENT_CONFIGURATION.test(name));
}

/**
 * Whether a permission check may read this path: agent configuration, or a top-level or hidden file that is not among
 * dependencies or caches.
 */
export function mayHoldPolicy(path: string, isDirectory: boolean): boolean {
  const names = path.split("/");
  if (names.some((name) => isDependencyDirectory(name) || isCache(name))) return isAgentConfiguration(path);
  return (
    isAgentConfiguration(path) || names.some((name) => name.startsWith(".")) || (names.length === 1 && !isDirectory)
  );
}

export function isSecret(name: string, isDirectory: boolean): boolean {
  return isDirectory ? SECRET_DIRECTORY.test(name) : SECRET_FILE.test(name) && !EXAMPLE.test(name);
}

export function isLockfile(path: string): boolean {
  return LOCKFILE.test(path);
}
