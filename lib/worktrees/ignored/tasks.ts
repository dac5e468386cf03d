// What the file helper can be asked to do. Arguments and results are plain data.

export { findProjects } from "../packages/projects.ts";
export { refreshPython } from "../packages/python.ts";
export { saveBuild } from "./built.ts";
export { redirectLinks } from "./copy/links.ts";
export { refreshFiles } from "./copy/refresh.ts";
export { searchIgnored } from "./inside-ignored.ts";
export { saveInstalledFiles } from "./installed.ts";
export { keepIgnoredFiles, restoreIgnoredFiles } from "./keep.ts";
export { findKeys, maskFile } from "./keys.ts";
export { findCopies, findUnchangedCopies } from "./manifest.ts";
export { emptyDirectory, emptySlot, removeSlot, removeTree } from "./remove.ts";
export { removePath } from "./walk.ts";
