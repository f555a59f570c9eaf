import { html } from './dom';
import type { Pending } from './pending';

const ROW = 22;

/** A list box that only makes the rows in view, so that its length does not matter. */
export class TransactionList {
  private readonly rows = html('div', { class: 'rows' });
  private readonly sizer = html('div', { class: 'sizer' }, this.rows);
  readonly element = html(
    'div',
    { class: 'list', role: 'listbox', tabindex: 0, 'aria-label': 'Pending transactions' },
    this.sizer,
  );
  private pending?: Pending;
  private row = -1;
  private selectedLsn?: string;

  constructor(
    private readonly onSelect: (index: number | undefined) => void,
    onActivate: () => void,
  ) {
    this.element.addEventListener('scroll', () => this.draw());
    // Rows are made anew at each poll, which would swallow a click between its press and its release.
    this.sizer.addEventListener('pointerdown', ({ clientY }) =>
      this.select(Math.floor((clientY - this.sizer.getBoundingClientRect().top) / ROW)),
    );
    this.element.addEventListener('keydown', (event) => {
      const page = Math.floor(this.element.clientHeight / ROW);
      const move = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, Home: -Infinity, End: Infinity }[
        event.key
      ];
      if (move !== undefined) this.select(this.row + move);
      else if (event.key === 'Enter') onActivate();
      else return;
      event.preventDefault();
    });
  }

  get selected(): number | undefined {
    return this.pending?.shown[this.row];
  }

  show(pending: Pending): void {
    // The selection outlasts a filter or a fresh reading that still has it.
    const offset = this.selectedLsn === undefined ? undefined : pending.offsetOf(this.selectedLsn);
    this.pending = pending;
    this.row = pending.shown.findIndex((index) => pending.data.ends[index] === offset);
    this.sizer.style.height = `${pending.shown.length * ROW}px`;
    this.draw();
    this.onSelect(this.selected);
  }

  select(row: number): void {
    this.row = Math.max(0, Math.min(row, (this.pending?.shown.length ?? 0) - 1));
    this.selectedLsn = this.pending?.endLsn(this.selected ?? 0);
    const { scrollTop, clientHeight } = this.element;
    this.element.scrollTop = Math.max((this.row + 1) * ROW - clientHeight, Math.min(scrollTop, this.row * ROW));
    this.draw();
    this.onSelect(this.selected);
  }

  draw(): void {
    const { pending, element } = this;
    if (!pending) return;
    const { ends, xids, kinds, summaries } = pending.data;
    const first = Math.max(0, Math.floor(element.scrollTop / ROW) - 5);
    const visible = pending.shown.slice(first, first + Math.ceil(element.clientHeight / ROW) + 10);
    this.rows.style.top = `${first * ROW}px`;
    this.rows.replaceChildren(
      ...visible.map((index, i) => {
        const applied = pending.isApplied(index);
        const attributes = {
          id: `row-${index}`,
          role: 'option',
          class: applied ? 'applied' : '',
          'aria-selected': String(first + i === this.row),
          'aria-posinset': first + i + 1,
          'aria-setsize': pending.shown.length,
        };
        const marks = (pending.marks.get(index) ?? []).filter(({ kind }) => kind === 'schema' || !applied);
        return html(
          'div',
          attributes,
          html('span', { class: 'lsn' }, pending.endLsn(index)),
          html('span', { class: 'xid' }, String(xids[index])),
          applied && html('span', { class: 'tag' }, pending.fateOf(index)),
          pending.breakpoints.has(ends[index] ?? 0) && html('span', { class: 'tag breakpoint' }, '● breakpoint'),
          ...marks.map(({ kind, text }) =>
            html('span', { class: `tag ${kind}`, title: text }, kind === 'schema' ? `◆ ${text}` : '✖ blocks apply'),
          ),
          html('span', { class: 'summary' }, summaries[kinds[index] ?? 0]?.text),
        );
      }),
    );
    element.setAttribute('aria-activedescendant', this.selected === undefined ? '' : `row-${this.selected}`);
  }
}
