/** The warm-up loads this, so that Pi's extension loader is ready for the user's extensions. */
export default function empty(): void {}
