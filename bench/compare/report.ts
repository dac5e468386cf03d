import { median, printTable, rounded, spread } from "../support/figures.ts";
import { CONTENDERS, type Contender, IN_PROCESS_PEER, PROCESS_PEER, THREAD } from "./contenders.ts";
import type { Survival } from "./fault-matrix.ts";

/** Every sample, by contender and then by figure. */
export type Samples = Record<string, Record<string, number[]>>;

interface Measure {
  figure: string;
  title: string;
  /** The most that thread workers may score: as a ratio to the peer if one is named, and otherwise outright. */
  target?: number;
  peer?: Contender;
  isCharted?: boolean;
}

export const MEASURES: Measure[] = [
  { figure: "startRatio", title: "Pi's start, × bare Pi", target: 1.15 },
  { figure: "firstLaunchMs", title: "First launch, ms" },
  { figure: "warmLaunchMs", title: "Warm launch, ms", target: 1, peer: IN_PROCESS_PEER, isCharted: true },
  {
    figure: "furnishedLaunchMs",
    title: "The same with 50 roles, 50 skills, 5 extensions",
    target: 1,
    peer: IN_PROCESS_PEER,
  },
  { figure: "warmMs", title: "16 runs, warm, ms", target: 1.1, peer: IN_PROCESS_PEER, isCharted: true },
  {
    figure: "typedMs",
    title: "16 runs, cold, typed at 2 a second, ms",
    target: 1.5,
    peer: IN_PROCESS_PEER,
    isCharted: true,
  },
  { figure: "coldMs", title: "16 runs, cold, all at once, ms", target: 0.2, peer: PROCESS_PEER, isCharted: true },
  { figure: "idleMb", title: "Memory before any run, MB" },
  { figure: "peakMb", title: "Peak memory in that cold round, MB", target: 0.33, peer: PROCESS_PEER },
  { figure: "fullMb", title: "Memory with all 16 in mid-run, MB", target: 0.33, peer: PROCESS_PEER, isCharted: true },
  {
    figure: "worstPauseMs",
    title: "Pi's worst pause, four busy children, ms",
    target: 0.05,
    peer: IN_PROCESS_PEER,
    isCharted: true,
  },
  { figure: "loopP99Ms", title: "Pi's event-loop delay, 16 streams, p99, ms", target: 16 },
  { figure: "contextGrowth", title: "A turn at 10 × the context, ×", target: 10 },
  { figure: "answerGrowth", title: "A turn at 10 × the answer, ×", target: 10 },
];

export function scoresOf(samples: Samples): { figure: string; score: number; target: number; isMet: boolean }[] {
  const middle = ({ name }: Contender, figure: string): number => median(samples[name]?.[figure] ?? []);
  return MEASURES.flatMap(({ figure, target, peer }) => {
    const score = middle(THREAD, figure) / (peer ? middle(peer, figure) : 1);
    return target && !Number.isNaN(score) ? [{ figure, score, target, isMet: score <= target }] : [];
  });
}

export function printSpeed(samples: Samples): void {
  const scores = scoresOf(samples);
  const rows = MEASURES.filter(({ figure }) => CONTENDERS.some(({ name }) => samples[name]?.[figure])).map(
    ({ figure, title, peer }) => {
      const cells = CONTENDERS.map(({ name }) => (samples[name]?.[figure] ? spread(samples[name][figure]) : "–"));
      const found = scores.find((score) => score.figure === figure);
      const verdict = found
        ? `${rounded(found.score)}${peer ? ` × ${peer.name}` : ""}; target ${found.target}${found.isMet ? "" : ", **missed**"}`
        : "";
      return [title, ...cells, verdict];
    },
  );
  if (rows.length > 0)
    printTable("Medians, with their ranges", [
      ["Measure", ...CONTENDERS.map(({ name }) => name), "Threads' score"],
      ...rows,
    ]);
}

export function printFaults(matrix: Record<string, Record<string, Survival>>): void {
  const cell = (found: Survival | undefined): string =>
    found
      ? `${found.outcome}${found.failedAfterMs === undefined ? "" : `, failed in ${Math.round(found.failedAfterMs)} ms`}`
      : "–";
  const rows = Object.entries(matrix).map(([kind, byName]) => [
    kind,
    ...CONTENDERS.map(({ name }) => cell(byName[name])),
  ]);
  const totals = CONTENDERS.map(
    ({ name }) => Object.values(matrix).filter((byName) => byName[name]?.outcome === "contained").length,
  );
  if (rows.length > 0)
    printTable("Faults", [
      ["Fault", ...CONTENDERS.map(({ name }) => name)],
      ...rows,
      [`Contained, of ${rows.length}`, ...totals],
    ]);
}
