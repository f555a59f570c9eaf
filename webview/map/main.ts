import type { Action, Detail, FromMap, Picture } from '../../src/protocol/overview';
import { html } from '../dom';
import { button } from '../toolkit';
import { LagChart } from './chart';
import { MapView } from './graph';

declare function acquireVsCodeApi(): { postMessage(message: FromMap): void; setState(state: unknown): void };

const host = acquireVsCodeApi();
// Without a state the editor does not bring the panel back after a reload.
host.setState({});

const summary = html('span', { class: 'quiet', role: 'status' });
const map = new MapView((id) => host.postMessage({ type: 'select', id }));
const chart = new LagChart();
const [title, actions, facts] = [html('h2'), html('span', { class: 'actions' }), html('dl')];
const [findings, copy] = [html('ul', { class: 'findings' }), html('div', { class: 'copy' })];
const hint = html('p', { class: 'quiet' }, 'Select a link or a database to see its findings, lag and actions.');
const panel = html(
  'section',
  { class: 'detail', 'aria-label': 'The selection' },
  html('header', {}, title, actions),
  html('div', { class: 'columns' }, findings, html('div', {}, facts, copy, chart.element)),
);

const drawn = new Map<HTMLElement, string>();
/** What has not changed is left alone, and keeps the focus. */
function redraw<T>(element: HTMLElement, data: T, children: (data: T) => Node[]): void {
  const text = JSON.stringify([data]);
  if (drawn.get(element) !== text) element.replaceChildren(...children(data));
  drawn.set(element, text);
}

const buttons = (some: readonly Action[], isPrimary = false): Node[] =>
  some.map(({ id, label }) => button(label, () => host.postMessage({ type: 'act', id }), isPrimary));

function showFindings(all: Detail['findings']): void {
  // A message may hold a figure that changes at each reading.
  const rows = all.map(({ severity, title, actions }) => ({ severity, title, actions }));
  redraw(findings, rows, (some) =>
    some.length
      ? some.map((row) =>
          html(
            'li',
            { class: row.severity },
            html('b', {}, `${row.severity}: ${row.title}`),
            html('p'),
            ...buttons(row.actions, row.severity === 'error'),
          ),
        )
      : [html('li', { class: 'quiet' }, 'No findings. Only Verify Rows says that the rows are equal.')],
  );
  for (const [i, paragraph] of findings.querySelectorAll('p').entries())
    if (paragraph.textContent !== all[i]?.message) paragraph.textContent = all[i]?.message ?? '';
}

function show(picture: Picture): void {
  const { detail } = picture;
  redraw(summary, picture.summary, (text) => [new Text(text)]);
  map.show(picture);
  [panel.hidden, hint.hidden] = [!detail, Boolean(detail)];
  if (!detail) return;
  title.textContent = detail.title;
  redraw(actions, detail.actions, buttons);
  redraw(facts, detail.facts, (all) =>
    all.map(([name, value]) => html('div', {}, html('dt', {}, name), html('dd', {}, value))),
  );
  redraw(copy, detail.copy, (now) =>
    now ? [html('progress', { value: now.share, 'aria-label': 'The first copy' }), new Text(now.text)] : [],
  );
  showFindings(detail.findings);
  chart.show(detail.chart);
}

document.body.append(html('header', {}, html('h1', {}, 'Replication'), summary), map.element, hint, panel);
window.addEventListener('message', ({ data }: MessageEvent<Picture>) => show(data));
host.postMessage({ type: 'select' });
