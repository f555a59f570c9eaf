import * as vscode from 'vscode';
import { unique } from '../core/collections';
import { LensError } from '../core/error';
import type { Task } from '../core/task';
import { oneLine } from '../core/text';
import { describeEndpoint, type Endpoint, type Pair } from '../engine/connection/endpoint';
import { type AnyPlan, hazardsOf, type Plan, sidesChanged } from '../engine/plan/plan';
import { renderPlan, wrappedComment } from '../engine/plan/render';
import { refuseReadOnly, runPlan } from '../engine/plan/run';
import type { Documents } from './documents';
import { answered, type Feedback, requireTrust } from './feedback';
import type { Monitor } from './monitor';
import { Owner } from './owner';

/** A plan that is ready to run, once the user agrees. */
export interface Proposal {
  plan: AnyPlan;
  pair: Partial<Pair>;
  /** The databases that it changes, where the plan's sides do not say. */
  changes?: Endpoint[];
  /** What to show as its document, where that is more than the plan. */
  script?: string;
  /** What the confirmation must say besides the hazards. */
  summary?: string[];
  /** The list of differences is read again after it. */
  changesSchema?: boolean;
  /** The button's label. */
  verb: string;
  /** Runs it, and reports the result. */
  run: (task: Task) => Promise<void>;
}

const MOST_HAZARDS = 8;

function changedBy({ plan, pair, changes }: Proposal): Endpoint[] {
  return changes ? unique(changes) : sidesChanged(plan).flatMap((side) => (pair[side] ? { ...pair[side], side } : []));
}

function confirmationDetail(proposal: Proposal): string {
  const { plan, summary = [] } = proposal;
  const servers = changedBy(proposal).map(
    (each) => `This changes ${each.side ? `the ${each.side}, ` : ''}${describeEndpoint(each)}.`,
  );
  const hazards = hazardsOf(plan);
  const losses = unique(hazards.filter(({ kind }) => kind === 'data-loss').map(({ message }) => message));
  const others = unique(hazards.map(({ message }) => message)).filter((message) => !losses.includes(message));
  // All that destroys data is named; the rest is in the plan.
  const listed = [...losses, ...others.slice(0, MOST_HAZARDS)];
  const more = others.length > MOST_HAZARDS ? [`The plan lists ${others.length - MOST_HAZARDS} more hazards.`] : [];
  return [...servers, ...summary.slice(0, MOST_HAZARDS), ...listed, ...more].map(oneLine).join('\n\n');
}

/** The one way in which the editor changes a server: preview, confirm, run, report. */
export class Plans extends Owner {
  private readonly shown = new Map<string, Proposal>();

  constructor(
    private readonly documents: Documents,
    private readonly feedback: Feedback,
    private readonly monitor: Monitor,
  ) {
    super();
    this.own(vscode.workspace.onDidCloseTextDocument(({ uri }) => this.shown.delete(uri.toString())));
  }

  /** Opens the plan as a document with an Apply button. */
  async preview(proposal: Proposal, name = proposal.plan.title): Promise<vscode.Uri> {
    const { plan, pair } = proposal;
    const uri = await this.documents.show(
      ['plans', (pair.subscriber ?? pair.publisher)?.name ?? '', `${name}.sql`],
      proposal.script ?? renderPlan(plan, wrappedComment),
    );
    this.shown.set(uri.toString(), proposal);
    return uri;
  }

  /** For a plan that must be read before it is agreed to. */
  async review(proposal: Proposal, name?: string): Promise<void> {
    const uri = await this.preview(proposal, name);
    this.feedback.tell('Read the plan. Nothing runs until you apply it.', {
      actions: { Apply: ['apply', uri] },
    });
  }

  async applyShown(uri: vscode.Uri | undefined): Promise<void> {
    const proposal = this.shown.get(uri?.toString() ?? '');
    if (!proposal)
      throw new LensError('input', 'This document is not a plan that can still be applied; generate it again.');
    if (!proposal.plan.steps.length) return this.feedback.tell('There is nothing to apply.');
    await this.confirm(proposal, false);
    await this.run(proposal);
    // The run may have put the next plan in the same document.
    if (this.shown.get(uri?.toString() ?? '') === proposal) this.shown.delete(uri?.toString() ?? '');
  }

  /** Gives false if the user chose to read the plan first. */
  async confirm(proposal: Proposal, offerPreview = true): Promise<boolean> {
    const { plan, verb } = proposal;
    requireTrust('Servers cannot be changed');
    changedBy(proposal).forEach(refuseReadOnly);
    const buttons = offerPreview ? [verb, 'Show Plan'] : [verb];
    const choice = await answered(
      vscode.window.showWarningMessage(
        `${oneLine(plan.title)}?`,
        { modal: true, detail: confirmationDetail(proposal) },
        ...buttons,
      ),
    );
    if (choice !== verb) await this.review(proposal);
    return choice === verb;
  }

  async run({ plan, run, changesSchema }: Proposal): Promise<void> {
    requireTrust('Servers cannot be changed');
    try {
      await this.feedback.progress(plan.title, run);
    } finally {
      void this.monitor.reinspect();
      if (changesSchema) void vscode.commands.executeCommand('replicaLens.diffAgain');
    }
  }

  async propose(proposal: Proposal): Promise<void> {
    if (await this.confirm(proposal)) await this.run(proposal);
  }

  /** For a plan that is plain SQL. */
  ofSql(plan: Plan, pair: Partial<Pair>, verb: string, done: string): Proposal {
    return { plan, pair, verb, run: (task) => runPlan(plan, pair, task).then(() => this.feedback.tell(done)) };
  }
}
