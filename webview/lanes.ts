import { count } from '../src/core/units';
import { svg } from './dom';
import { spread } from './flags';
import type { Pending } from './pending';

const LABELS = 150;
const LANE = 22;
const TOP = 22;
const MOST_LANES = 6;
const BAR = 3;

/** Transactions along the LSN line, a lane for each table. They are summed by column of pixels, so the drawing stays small. */
export class Lanes {
  readonly element = svg('svg', { role: 'img' });
  private readonly bars = svg('g');
  private readonly marks = svg('g');
  private pending?: Pending;
  private width = 0;
  private height = 0;

  constructor(onPick: (row: number) => void) {
    this.element.append(this.bars, this.marks);
    this.element.addEventListener('click', ({ clientX }) => {
      const { pending } = this;
      const at = clientX - this.element.getBoundingClientRect().left;
      const row = pending?.shown.findIndex((index) => this.x(pending.data.ends[index] ?? 0) >= at - BAR);
      if (pending && row !== undefined) onPick(row < 0 ? pending.shown.length - 1 : row);
    });
  }

  private x(offset: number): number {
    return (
      LABELS + (this.width - LABELS - 10) * Math.min(1, Math.max(0, offset / (this.pending?.data.ends.at(-1) ?? 1)))
    );
  }

  draw(pending: Pending, width: number): void {
    Object.assign(this, { pending, width });
    const { ends, sizes, kinds, summaries } = pending.data;
    const uses = new Map<number, number>();
    for (const index of pending.shown) uses.set(kinds[index] ?? 0, (uses.get(kinds[index] ?? 0) ?? 0) + 1);
    const totals = new Map<string, number>();
    for (const [kind, times] of uses)
      for (const table of summaries[kind]?.tables ?? []) totals.set(table, (totals.get(table) ?? 0) + times);
    const tables = [...totals.keys()].sort((a, b) => (totals.get(b) ?? 0) - (totals.get(a) ?? 0));
    const names =
      tables.length > MOST_LANES
        ? [...tables.slice(0, MOST_LANES - 1), count(tables.length - MOST_LANES + 1, 'other table')]
        : tables;
    const laneOf = new Map(tables.map((table, i) => [table, Math.min(i, MOST_LANES - 1)]));
    const lanesOfKind = summaries.map((summary) => [...new Set(summary.tables.map((table) => laneOf.get(table) ?? 0))]);
    const columns = names.map(() => new Float64Array(Math.ceil(width / BAR) + 1));
    let most = 1;
    for (const index of pending.shown) {
      const column = Math.floor(this.x(ends[index] ?? 0) / BAR);
      for (const lane of lanesOfKind[kinds[index] ?? 0] ?? []) {
        const sums = columns[lane];
        if (sums) most = Math.max(most, (sums[column] = (sums[column] ?? 0) + (sizes[index] ?? 0)));
      }
    }
    this.bars.replaceChildren(
      ...names.flatMap((name, lane) => {
        const floor = TOP + LANE * (lane + 1);
        const height = (sum: number): number => 4 + ((LANE - 8) * Math.log1p(sum)) / Math.log1p(most);
        const path = [...(columns[lane] ?? [])]
          .map((sum, column) => (sum ? `M${column * BAR + 1} ${floor}v-${height(sum).toFixed(1)}` : ''))
          .join('');
        return [
          svg('text', { x: 0, y: floor - 5 }, name.length > 22 ? `…${name.slice(-21)}` : name, svg('title', {}, name)),
          svg('line', { class: 'axis', x1: LABELS, x2: width, y1: floor, y2: floor }),
          svg('path', { class: 'bars', d: path }),
        ];
      }),
    );
    this.height = names.length ? TOP + LANE * names.length + 4 : 0;
    this.element.setAttribute('width', String(width));
    this.element.setAttribute('height', String(this.height));
    this.element.setAttribute(
      'aria-label',
      `Pending transactions along the LSN line, by table: ${names.join(', ')}. The list below has the same.`,
    );
  }

  mark(selected: number | undefined): void {
    const { pending } = this;
    if (!pending) return;
    const { ends, marks } = pending.data;
    const flags = spread(
      [
        { x: this.x(pending.applied), kind: 'position', glyph: '▼', title: 'The subscriber stands here' },
        ...[...pending.breakpoints].map((offset) => ({
          x: this.x(offset),
          kind: 'breakpoint',
          glyph: '●',
          title: 'Breakpoint',
        })),
        ...marks
          .filter(({ index, kind }) => kind === 'schema' || !pending.isApplied(index))
          .map(({ index, kind, text }) => ({
            x: this.x(ends[index] ?? 0),
            kind,
            glyph: kind === 'schema' ? '◆' : '✖',
            title: text,
          })),
      ],
      this.width,
    );
    const chosen = selected === undefined ? undefined : this.x(ends[selected] ?? 0);
    this.marks.replaceChildren(
      ...flags.map(({ x, glyphX, kind, glyph, title }) =>
        svg(
          'g',
          { class: `mark ${kind}` },
          svg('path', { d: `M${glyphX} 13L${x} ${TOP}V${this.height}` }),
          svg('text', { x: glyphX, y: 11, 'text-anchor': 'middle' }, glyph),
          svg('title', {}, title),
        ),
      ),
      ...(chosen === undefined
        ? []
        : [svg('g', { class: 'mark selected' }, svg('path', { d: `M${chosen} ${TOP}V${this.height}` }))]),
    );
  }
}
