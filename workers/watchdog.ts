// A thread beside a process worker's session, which keeps running while the session spins.
// It reports the process's memory on descriptor 3, and a broken pipe there proves that Pi has died.
import { writeSync } from "node:fs";

const REPORT_FD = 3;
const INTERVAL_MS = 100;

setInterval(() => {
  try {
    writeSync(REPORT_FD, `${process.memoryUsage.rss()}\n`);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "EAGAIN") return;
    // Wait briefly first, so that a responsive session has time to end its own commands.
    setTimeout(() => process.kill(process.platform === "win32" ? process.pid : -process.pid, "SIGKILL"), INTERVAL_MS);
  }
}, INTERVAL_MS);
