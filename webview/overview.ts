import { parseLsn } from '../src/core/lsn';
import { formatBytes, formatDuration } from '../src/core/units';
import type { Positions } from '../src/protocol/timeline';
import { html, svg } from './dom';

const bytes = (value: number | undefined): string => (value === undefined ? 'not known' : formatBytes(value));

export function figures({ lagBytes, rate, timeLeft, retainedBytes, safeWalSize }: Positions): HTMLElement[] {
  const catchUp =
    timeLeft === undefined
      ? rate === undefined
        ? 'not known'
        : 'not gaining'
      : timeLeft === 0
        ? 'caught up'
        : formatDuration(timeLeft);
  const all = {
    Lag: bytes(lagBytes),
    'Apply rate': rate === undefined ? 'not known' : `${formatBytes(rate)}/s`,
    'Time to catch up': catchUp,
    'WAL held': bytes(retainedBytes),
    ...(safeWalSize !== undefined && { 'Slot is lost after': `${formatBytes(Math.max(0, safeWalSize))} more` }),
  };
  return Object.entries(all).map(([name, value]) => html('div', {}, html('dt', {}, name), html('dd', {}, value)));
}

/** Each label has a row of its own, since the points often coincide. */
export function lsnLine(
  { restartLsn, confirmedFlushLsn, appliedLsn, publisherLsn }: Positions,
  width: number,
): SVGElement {
  const points = Object.entries({
    'Slot restart': restartLsn,
    'Slot confirmed': confirmedFlushLsn,
    Subscriber: appliedLsn,
    Publisher: publisherLsn,
  }).flatMap(([name, text]) => (text ? [{ name, text, lsn: parseLsn(text) }] : []));
  const lsns = points.map(({ lsn }) => lsn).sort((a, b) => Number(a - b));
  const [first = 0n, last = 0n] = [lsns[0], lsns.at(-1)];
  const x = (lsn: bigint): number =>
    8 + (width - 16) * (last === first ? 1 : Number(lsn - first) / Number(last - first));
  const axis = 88;
  const span = (from: string | undefined, to: string | undefined, kind: string): SVGElement | undefined =>
    from && to
      ? svg('line', { class: kind, x1: x(parseLsn(from)), x2: x(parseLsn(to)), y1: axis, y2: axis })
      : undefined;
  return svg(
    'svg',
    { width, height: 100, role: 'img', 'aria-label': points.map(({ name, text }) => `${name} at ${text}`).join(', ') },
    svg('line', { class: 'axis', x1: 0, x2: width, y1: axis, y2: axis }),
    span(restartLsn, appliedLsn, 'span applied'),
    span(appliedLsn, publisherLsn, 'span pending'),
    ...points.flatMap(({ lsn }, row) =>
      svg('line', { class: 'stem', x1: x(lsn), x2: x(lsn), y1: 4 + 18 * row, y2: axis }),
    ),
    ...points.flatMap(({ name, text, lsn }, row) => {
      const onLeft = x(lsn) > width / 2;
      return [
        svg('circle', { class: 'point', cx: x(lsn), cy: axis, r: 4 }),
        svg(
          'text',
          { class: 'halo', x: x(lsn) + (onLeft ? -6 : 6), y: 14 + 18 * row, 'text-anchor': onLeft ? 'end' : 'start' },
          `${name} ${text}`,
        ),
      ];
    }),
  );
}

export function lagChart({ history }: Positions, width: number): SVGElement {
  const [start = 0] = history[0] ?? [];
  const [end = 0, latest = 0] = history.at(-1) ?? [];
  const most = Math.max(1024, ...history.map(([, lag]) => lag));
  const [top, bottom] = [18, 82];
  const line = history
    .map(([time, lag]) => `${(width * (time - start)) / (end - start || 1)},${bottom - ((bottom - top) * lag) / most}`)
    .join(' ');
  const span = formatDuration(end - start);
  return svg(
    'svg',
    {
      width,
      height: 100,
      role: 'img',
      'aria-label': `Lag over the last ${span}: now ${formatBytes(latest)}, at most ${formatBytes(most)}`,
    },
    history.length > 1 && svg('polygon', { class: 'area', points: `0,${bottom} ${line} ${width},${bottom}` }),
    history.length > 1 && svg('polyline', { class: 'lag', points: line }),
    svg('line', { class: 'axis', x1: 0, x2: width, y1: bottom, y2: bottom }),
    svg('text', { class: 'quiet', x: 0, y: 12 }, history.length > 1 ? formatBytes(most) : 'Waiting for samples'),
    svg('text', { class: 'quiet', x: 0, y: 97 }, `${span} ago`),
    svg('text', { class: 'quiet', x: width, y: 97, 'text-anchor': 'end' }, 'now'),
  );
}
