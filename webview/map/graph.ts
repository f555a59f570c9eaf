import { Graph, layout } from '@dagrejs/dagre';
import type { Arrow, Picture, Place, Tone } from '../../src/protocol/overview';
import { html, svg } from '../dom';

const ROOMY = { place: { width: 116, height: 44 }, arrow: { width: 208, height: 58 }, gap: 12 };
/** One line for each, where there are many. */
const COMPACT = { place: { width: 116, height: 22 }, arrow: { width: 440, height: 22 }, gap: 4 };
const MOST_ROOMY = 10;
/** So that a state never rests on its colour alone. */
const GLYPHS: Record<Tone, string> = { good: '✓ ', warning: '▲ ', error: '✖ ', unknown: '' };
const DIRECTIONS: Partial<Record<string, [number, number]>> = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

interface Point {
  x: number;
  y: number;
}

type Box = Point & Record<'width' | 'height', number>;

function curve([first, ...rest]: readonly Point[]): string {
  const bend = ({ x, y }: Point, i: number): string => {
    const before = rest[i - 1] ?? first ?? { x, y };
    return `C${(before.x + x) / 2} ${before.y} ${(before.x + x) / 2} ${y} ${x} ${y}`;
  };
  return `M${first?.x} ${first?.y}${rest.map(bend).join('')}`;
}

/** Databases and links as buttons. Their places change only when one comes or goes, so the map stays still. */
export class MapView {
  private readonly canvas = html('div', { class: 'canvas' });
  readonly element = html(
    'div',
    { class: 'map', role: 'group', 'aria-label': 'Databases and links. The arrow keys move between them.' },
    this.canvas,
  );
  private readonly boxes = new Map<string, Point & { element: HTMLElement; line?: SVGElement }>();
  private structure = '';
  private selected?: string;

  constructor(private readonly onSelect: (id: string) => void) {}

  private moveFrom(id: string, event: KeyboardEvent): void {
    const [from, [dx, dy] = [0, 0]] = [this.boxes.get(id), DIRECTIONS[event.key]];
    if (!from || !(dx || dy)) return;
    event.preventDefault();
    const along = ({ x, y }: Point): number => (x - from.x) * dx + (y - from.y) * dy;
    const distance = (to: Point): number => along(to) + 3 * Math.abs((to.x - from.x) * dy + (to.y - from.y) * dx);
    const ahead = [...this.boxes].filter(([, box]) => along(box) > 1 && box.element.tagName === 'BUTTON');
    const [next] = ahead.sort(([, a], [, b]) => distance(a) - distance(b));
    next?.[1].element.focus();
    if (next) this.onSelect(next[0]);
  }

  private arrange({ places, arrows }: Picture): void {
    const sizes = arrows.length > MOST_ROOMY ? COMPACT : ROOMY;
    this.canvas.classList.toggle('compact', sizes === COMPACT);
    // A publisher in the middle of a long list would be out of sight.
    const align = sizes === COMPACT ? 'UL' : undefined;
    const graph = new Graph().setGraph({
      rankdir: 'LR',
      align,
      ranksep: 30,
      nodesep: sizes.gap,
      edgesep: 4,
      marginx: 4,
      marginy: 4,
    });
    for (const { id } of places) graph.setNode(id, { ...sizes.place });
    // A link is a node of its own, so that it has room for its words. The last to be added comes out on top.
    for (const { id, from, to } of arrows.toReversed())
      graph
        .setNode(id, { ...sizes.arrow })
        .setEdge(from, id, {})
        .setEdge(id, to, {});
    layout(graph);
    const { width = 0, height = 0 } = graph.graph() as { width?: number; height?: number };
    const lines = svg('svg', { width, height, 'aria-hidden': 'true' });
    const focused = [...this.boxes].find(([, { element }]) => element === document.activeElement)?.[0];
    this.boxes.clear();
    for (const shape of [...arrows, ...places]) {
      const { id } = shape;
      const { x, y, ...size } = graph.node(id) as Box;
      const element = html('isInView' in shape && !shape.isInView ? 'div' : 'button');
      Object.assign(element.style, {
        left: `${x - size.width / 2}px`,
        top: `${y - size.height / 2}px`,
        width: `${size.width}px`,
        height: `${size.height}px`,
      });
      if (element.tagName === 'BUTTON') element.addEventListener('click', () => this.onSelect(id));
      element.addEventListener('keydown', (event) => this.moveFrom(id, event));
      const line = 'from' in shape ? lines.appendChild(svg('g', {}, ...this.paths(graph, shape))) : undefined;
      this.boxes.set(id, { x, y, element, line });
    }
    Object.assign(this.canvas.style, { width: `${width}px`, height: `${height}px` });
    this.canvas.replaceChildren(lines, ...[...this.boxes.values()].map(({ element }) => element));
    this.boxes.get(focused ?? '')?.element.focus();
  }

  private paths(graph: Graph, { id, from, to }: Arrow): SVGElement[] {
    return [[from, id] as const, [id, to] as const].flatMap(([start, end]) => {
      const [a, b] = [start, end].map((each) => graph.node(each) as Box) as [Box, Box];
      const way = Math.sign(b.x - a.x);
      const between = (graph.edge(start, end) as { points: Point[] }).points.slice(2, -2);
      const tip = { x: b.x - (way * b.width) / 2, y: b.y };
      const stem = svg('path', {
        class: 'stem',
        d: curve([
          { x: a.x + (way * a.width) / 2, y: a.y },
          ...between,
          end === to ? { ...tip, x: tip.x - 7 * way } : tip,
        ]),
      });
      return end === to ? [stem, svg('path', { class: 'head', d: `M${tip.x} ${tip.y}l${-8 * way} -4.5v9z` })] : stem;
    });
  }

  private label(shape: Place | Arrow, names: ReadonlyMap<string, string>, isSelected: boolean): void {
    const { element, line } = this.boxes.get(shape.id) ?? {};
    if (!element) return;
    const isArrow = 'from' in shape;
    const rows = [
      shape.name,
      GLYPHS[shape.tone] + shape.state,
      ...(isArrow ? [shape.lag ? `lag ${shape.lag}` : 'lag not known'] : []),
    ];
    const isDoubtful = isArrow ? shape.isUnproven : !shape.isInView;
    const classes = `${shape.tone}${isDoubtful ? ' doubtful' : ''}`;
    const ends = isArrow ? `, from ${names.get(shape.from)} to ${names.get(shape.to)}` : '';
    element.className = `${isArrow ? 'arrow' : 'place'} ${classes}`;
    element.title = rows.join('\n');
    element.setAttribute('aria-label', [shape.name + ends, shape.state, ...rows.slice(2)].join(', '));
    element.setAttribute('aria-pressed', String(isSelected));
    line?.setAttribute('class', classes);
    for (const [i, text] of rows.entries()) {
      const row = element.children[i] ?? element.appendChild(html('span'));
      if (row.textContent !== text) row.textContent = text;
    }
  }

  show(picture: Picture): void {
    const { places, arrows, detail } = picture;
    const structure = JSON.stringify([places.map(({ id }) => id), arrows.map(({ id, from, to }) => [id, from, to])]);
    const isNew = structure !== this.structure;
    if (isNew) this.arrange(picture);
    this.structure = structure;
    const names = new Map(places.map(({ id, name }) => [id, name]));
    for (const shape of [...places, ...arrows]) this.label(shape, names, shape.id === detail?.id);
    if (isNew || detail?.id !== this.selected)
      this.boxes.get(detail?.id ?? '')?.element.scrollIntoView({ block: 'nearest', inline: 'nearest' });
    this.selected = detail?.id;
    // The map is one stop for the Tab key.
    const stop = detail?.id ?? (arrows[0] ?? places[0])?.id;
    for (const [id, { element }] of this.boxes) element.tabIndex = id === stop ? 0 : -1;
  }
}
