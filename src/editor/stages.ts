import type { Task } from '../core/task';
import type { AnyPlan, Step } from '../engine/plan/plan';
import type { RunTask } from '../engine/plan/run';
import { Documents } from './documents';

const PLAIN_DDL = 'Create or change objects';
const stageOf = ({ title = PLAIN_DDL, objects }: Step<unknown>): string => (objects?.length ? PLAIN_DDL : title);

/** One document that shows a long operation's stages: which are done, how the present one is doing, and what comes next. */
export class Stages {
  private titles: string[] = [];
  private at = -1;
  private detail = '';
  private ending?: string[];

  /** `after` is what the user does once it has run, and `below` anything else that belongs on the page. */
  constructor(
    private readonly documents: Documents,
    private readonly page: { path: readonly string[]; heading: string; after: string; below?: () => string[] },
  ) {}

  async open({ steps }: AnyPlan): Promise<void> {
    this.titles = steps.map(stageOf).filter((title, i, all) => title !== all[i - 1]);
    [this.at, this.detail, this.ending] = [-1, '', undefined];
    await this.documents.show(this.page.path, this.lines());
  }

  following({ progress }: Task): Pick<RunTask, 'onStep' | 'progress'> {
    return {
      onStep: (step) => {
        const title = stageOf(step);
        // An operation may plan further steps as it goes.
        if (!this.titles.includes(title, Math.max(0, this.at))) this.titles.splice(this.at + 1, 0, title);
        [this.at, this.detail] = [this.titles.indexOf(title, Math.max(0, this.at)), ''];
        this.draw();
      },
      progress: (message) => {
        progress?.(message);
        this.detail = message;
        this.draw();
      },
    };
  }

  end(lines: readonly string[], isDone = true): void {
    if (isDone) this.at = this.titles.length;
    this.ending = [...lines, ...(isDone ? [`Next: ${this.page.after}`] : [])];
    this.draw();
  }

  private draw(): void {
    if (this.documents.isOpen(this.page.path)) void this.documents.put(this.page.path, this.lines());
  }

  private lines(): string[] {
    const { at, ending, titles, detail, page } = this;
    const stages = titles.flatMap((title, i) => [
      `${(i < at ? 'done' : i > at ? 'to do' : ending ? 'failed' : 'running').padEnd(8)} ${title}`,
      ...(i === at && detail && !ending ? [`${''.padEnd(11)}${detail}`] : []),
    ]);
    return [
      `-- ${page.heading}`,
      '',
      ...stages,
      '',
      ...(ending ?? [`Afterwards: ${page.after}`]),
      '',
      ...(page.below?.() ?? []),
    ];
  }
}
