import uPlot from 'uplot';
import { formatBytes } from '../../src/core/units';
import type { Detail } from '../../src/protocol/overview';
import { html } from '../dom';

const HEIGHT = 150;
/** A canvas cannot use the theme's variables, so it asks for them each time that it draws. */
const colour = (name: string) => (): string => getComputedStyle(document.body).getPropertyValue(`--vscode-${name}`);
const bytes = (value: number | null): string => (value === null ? '' : formatBytes(value));
const POWERS = Array.from({ length: 50 }, (_, i) => 2 ** i);

/** Lag and retained WAL over time. */
export class LagChart {
  readonly element = html('div', { class: 'chart', role: 'img' });
  private plot?: uPlot;

  show(data: Detail['chart']): void {
    this.element.hidden = !data;
    if (!data) return;
    const size = { width: this.element.clientWidth, height: HEIGHT };
    const axis = {
      stroke: colour('descriptionForeground'),
      grid: { show: false },
      ticks: { stroke: colour('descriptionForeground'), width: 1, size: 4 },
    };
    this.plot ??= new uPlot(
      {
        ...size,
        legend: { live: false, markers: { dash: (_plot, series) => (series === 2 ? 'dashed' : 'solid') } },
        cursor: { show: false },
        scales: { y: { range: (_plot, _least, most) => [0, Math.max(1024, 1.1 * most)] } },
        axes: [
          {
            ...axis,
            size: 24,
            space: 90,
            incrs: [1, 5, 15, 30, 60, 300, 900, 3600],
            values: (_plot, times) => times.map((time) => new Date(1000 * time).toTimeString().slice(0, 8)),
          },
          { ...axis, size: 64, incrs: POWERS, values: (_plot, values) => values.map(bytes) },
        ],
        series: [
          {},
          { label: 'Lag', stroke: colour('charts-blue'), width: 2, points: { show: false } },
          { label: 'WAL held', stroke: colour('charts-purple'), width: 2, dash: [5, 4], points: { show: false } },
        ],
      },
      data,
      this.element,
    );
    this.plot.setSize(size);
    this.plot.setData(data);
    const [, lag, retained] = data;
    this.element.setAttribute(
      'aria-label',
      `Lag over time: now ${bytes(lag.at(-1) ?? 0)}, at most ${bytes(Math.max(0, ...lag))}. WAL held: ${bytes(retained.at(-1) ?? 0)}`,
    );
  }
}
