import type { FromPage, Positions, ToPage } from '../src/protocol/timeline';
import { html } from './dom';
import { Lanes } from './lanes';
import { TransactionList } from './list';
import { figures, lagChart, lsnLine } from './overview';
import { Pending } from './pending';
import { button, textField } from './toolkit';

declare function acquireVsCodeApi(): { postMessage(message: FromPage): void; setState(state: unknown): void };

const DETAIL_DELAY = 150;

const host = acquireVsCodeApi();
host.setState(JSON.parse(decodeURIComponent(document.body.dataset.subject ?? '')));

let positions: Positions | undefined;
let pending: Pending | undefined;
let failure: string | undefined;
let filterText = '';
let detailTimer: number | undefined;

const command = (name: (FromPage & { type: 'command' })['command']) => (): void =>
  host.postMessage({ type: 'command', command: name });
const [pause, resume, why] = [
  button('Pause', command('pause')),
  button('Resume', command('resume')),
  button('Why Is It Stuck?', command('whyStuck'), true),
];
const runHere = button('Run to Here', runToSelected, true);
const title = html('h1');
const state = html('span', { class: 'state', role: 'status' });
const problems = html('ul', { class: 'problems' });
const numbers = html('dl');
const [line, chart] = [html('div', { id: 'line' }), html('div', { id: 'lag' })];
const extent = html('span', { class: 'quiet', id: 'extent', role: 'status' }, 'reading…');
const detail = html('pre', { id: 'detail', tabindex: 0, 'aria-label': 'The selected transaction' });
const list = new TransactionList(selectionChanged, runToSelected);
const lanes = new Lanes((row) => list.select(row));
const headings = html(
  'div',
  { class: 'headings quiet', 'aria-hidden': 'true' },
  html('span', { class: 'lsn' }, 'End LSN'),
  html('span', { class: 'xid' }, 'xid'),
  html('span', {}, 'Changes'),
  html('span', { class: 'legend' }, '▼ subscriber\u2003◆ schema change\u2003✖ blocker\u2003● breakpoint'),
);
const backlog = html('div', { hidden: '' }, lanes.element, headings, list.element, detail);

function runToSelected(): void {
  const index = list.selected;
  if (pending && index !== undefined && !pending.isApplied(index))
    host.postMessage({ type: 'runTo', endLsn: pending.endLsn(index) });
}

function drawSelection(): void {
  const index = list.selected;
  runHere.toggleAttribute('disabled', index === undefined || (pending?.isApplied(index) ?? true));
  lanes.mark(index);
}

function selectionChanged(index: number | undefined): void {
  clearTimeout(detailTimer);
  drawSelection();
  const endLsn = index === undefined ? undefined : pending?.endLsn(index);
  detail.textContent = endLsn ? 'Reading…' : 'Select a transaction to see its rows.';
  // Each detail costs the publisher a pass over its WAL, so a key held down asks only once.
  if (endLsn) detailTimer = setTimeout(() => host.postMessage({ type: 'detail', endLsn }), DETAIL_DELAY);
}

function drawPositions(): void {
  if (!positions) return;
  const isRunning = positions.state !== 'paused' && positions.state !== 'disabled';
  title.textContent = positions.title;
  if (state.textContent !== positions.state) state.textContent = state.dataset.state = positions.state;
  [pause.hidden, resume.hidden, why.hidden] = [!isRunning, isRunning, positions.state !== 'failing'];
  const notices = [
    ...(positions.stale ? [{ severity: 'error', text: `These figures are out of date. ${positions.stale}` }] : []),
    ...positions.problems,
  ];
  problems.replaceChildren(...notices.map(({ severity, text }) => html('li', { class: severity }, text)));
  numbers.replaceChildren(...figures(positions));
  line.replaceChildren(lsnLine(positions, line.clientWidth));
  chart.replaceChildren(lagChart(positions, chart.clientWidth));
  if (!pending) return;
  pending.applied = positions.appliedLsn ? pending.offsetOf(positions.appliedLsn) : 0;
  pending.breakpoints = new Set(positions.breakpoints.map((lsn) => pending?.offsetOf(lsn) ?? 0));
  pending.skipped = new Set(positions.skipped.map((lsn) => pending?.offsetOf(lsn) ?? 0));
  list.draw();
  drawSelection();
  const summary = failure ?? pending.summarise();
  if (extent.textContent !== summary) extent.textContent = summary;
}

function drawPending(): void {
  if (!pending) return;
  pending.filter(filterText);
  backlog.hidden = !pending.data.ends.length;
  lanes.draw(pending, backlog.clientWidth);
  list.show(pending);
  drawPositions();
}

function receive(message: ToPage): void {
  switch (message.type) {
    case 'positions':
      positions = message;
      return drawPositions();
    case 'transactions':
      [pending, failure] = [new Pending(message), undefined];
      return drawPending();
    case 'detail':
      if (list.selected !== undefined && pending?.endLsn(list.selected) === message.endLsn)
        detail.textContent = message.lines.join('\n');
      return;
    case 'failure':
      extent.textContent = failure = message.message;
  }
}

const filter = textField('Filter by table, operation, xid or LSN', (text) => {
  filterText = text;
  drawPending();
});
runHere.toggleAttribute('disabled', true);
document.body.append(
  html(
    'header',
    {},
    title,
    state,
    html(
      'span',
      { class: 'actions' },
      why,
      pause,
      resume,
      button('Step', command('step')),
      button('Debug', command('debugCatchUp')),
    ),
  ),
  problems,
  numbers,
  html(
    'div',
    { class: 'charts' },
    html('section', {}, html('h2', {}, 'Positions'), line),
    html('section', {}, html('h2', {}, 'Lag over time'), chart),
  ),
  html(
    'header',
    {},
    html('h2', {}, 'Pending'),
    extent,
    html(
      'span',
      { class: 'actions' },
      filter,
      button('Read Again', () => host.postMessage({ type: 'reload' })),
      runHere,
    ),
  ),
  backlog,
);
window.addEventListener('message', ({ data }: MessageEvent<ToPage>) => receive(data));
window.addEventListener('resize', () => {
  if (pending) lanes.draw(pending, backlog.clientWidth);
  drawPositions();
});
host.postMessage({ type: 'ready' });
