export interface Flag {
  x: number;
  kind: string;
  glyph: string;
  title: string;
}

export const GLYPH = 16;

/** Gives each flag's glyph a place of its own. Neighbours of one kind share a flag, over as wide a stretch as it takes. */
export function spread(flags: readonly Flag[], width: number): (Flag & { glyphX: number })[] {
  const reach = GLYPH * Math.max(1, new Set(flags.map(({ kind }) => kind)).size);
  const placed: (Flag & { glyphX: number })[] = [];
  for (const flag of flags.toSorted((a, b) => a.x - b.x)) {
    const twin = placed.findLast(({ kind }) => kind === flag.kind);
    if (!twin || flag.x - twin.x >= reach)
      placed.push({ ...flag, glyphX: Math.max(flag.x, (placed.at(-1)?.glyphX ?? -Infinity) + GLYPH) });
    else if (!twin.title.includes(flag.title) && twin.title.length < 1000) twin.title += `\n${flag.title}`;
  }
  let limit = width - GLYPH / 2;
  for (const flag of placed.toReversed()) limit = (flag.glyphX = Math.min(flag.glyphX, limit)) - GLYPH;
  return placed;
}
