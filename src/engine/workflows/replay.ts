import { LensError } from '../../core/error';
import { formatLsn, type Lsn } from '../../core/lsn';
import { quoteLiteral } from '../../core/names';
import type { Task } from '../../core/task';
import type { LinkRequest } from '../connection/endpoint';
import { withSessions } from '../connection/sessions';
import { makePlan, type Plan, type Step, subscriberStep } from '../plan/plan';
import { runSteps } from '../plan/run';
import type { Marker } from '../stepping/backlog';
import { type MarkerStatement, markerStatement } from '../stepping/markerStatement';
import { MARKERS_INSTALLED } from '../stepping/markerTrigger';
import { readPending } from '../stepping/pending';
import { withStepper } from '../stepping/stepper';
import { pausedJournal, planPause } from '../subscription/control';
import { writeJournal } from '../subscription/record';
import type { LinkView } from '../topology/link';
export interface PendingMarkers {
  view: LinkView;
  installed: boolean;
  markers: (Marker & { statement: MarkerStatement })[];
}

export function listMarkers(link: LinkRequest, { signal }: Task = {}): Promise<PendingMarkers> {
  return withSessions(link, { signal, direct: true }, async (sessions) => {
    const { view, backlog } = await readPending(sessions, link.subscription);
    const replayed = view.subscription.journal.stepping?.replayed ?? [];
    const markers: PendingMarkers['markers'] = [];
    for (const marker of backlog.markers.filter(({ lsn }) => !replayed.includes(formatLsn(lsn)))) {
      markers.push({ ...marker, statement: await markerStatement(marker, sessions.publisher.version) });
    }
    return { view, markers, installed: (await sessions.publisher.value<boolean>(MARKERS_INSTALLED)) ?? false };
  });
}

/** The operation is the LSN to stand at. */
export type ReplayPlan = Plan<Lsn> & { subscription: string; leftOut: string[] };

/** Runs to each chosen marker and replays its statement there. The subscription stays paused after the last. */
export function planReplay({ view, markers }: PendingMarkers, chosen?: readonly Lsn[]): ReplayPlan {
  const { subscription } = view;
  const { name, journal } = subscription;
  const unknown = chosen?.find((lsn) => !markers.some((marker) => marker.lsn === lsn));
  if (unknown !== undefined)
    throw new LensError(
      'input',
      `No pending marker lies at ${formatLsn(unknown)}; list the markers to see their LSNs.`,
    );
  const notes: string[] = [];
  const placed: {
    at: Lsn;
    marker: Marker;
    statements: string[];
    statement?: MarkerStatement & { replayable: true };
  }[] = [];
  for (const marker of markers.filter(({ lsn }) => chosen?.includes(lsn) ?? true)) {
    const { statement, transaction, changesBefore } = marker;
    if (!statement.replayable) {
      notes.push(`Left out ${marker.tag} at ${formatLsn(marker.lsn)}: ${statement.why}.`);
      continue;
    }
    // A transaction cannot be split. What its rows need goes before it; what they still carry goes after.
    const rowsFollow = changesBefore < transaction.changes;
    const needsItsTable = marker.emptyTable !== null || marker.tag === 'CREATE TABLE';
    const waits = placed.some((earlier) => earlier.at === transaction.endLsn);
    const after = !needsItsTable && (statement.drops ? changesBefore > 0 : !rowsFollow && (changesBefore > 0 || waits));
    if (after && rowsFollow && statement.relax.length)
      placed.push({ at: transaction.commitLsn, marker, statements: statement.relax });
    placed.push({
      at: after ? transaction.endLsn : transaction.commitLsn,
      marker,
      statements: [statement.sql],
      statement,
    });
  }

  const replayed = [...(journal.stepping?.replayed ?? [])];
  const { parallel } = pausedJournal(subscription).stepping;
  const steps = placed
    .sort((a, b) => Number(a.at - b.at))
    .map(({ at, marker, statements, statement }): Step<Lsn> => {
      if (statement) replayed.push(formatLsn(marker.lsn));
      const record = writeJournal(name, { ...journal, stepping: { parallel, replayed: [...replayed] } });
      const path = (value: string): string =>
        `SELECT pg_catalog.set_config('search_path', ${quoteLiteral(value)}, false)`;
      return subscriberStep<Lsn>(
        `Run to ${formatLsn(at)}, then ${statement ? 'replay' : 'prepare for'} ${marker.tag} by ${marker.user}`,
        [path(marker.searchPath), ...statements, path(''), record],
        {
          operation: at,
          transactional: !statement?.concurrent,
          hazards: [
            ...(statement?.drops
              ? [{ kind: 'data-loss', message: `Runs ${statement.sql.slice(0, 200)}` } as const]
              : []),
            ...(statement?.rewrites
              ? [
                  {
                    kind: 'rewrite',
                    message: 'May rewrite the table; if its USING is not deterministic, the table needs a resync.',
                  } as const,
                ]
              : []),
          ],
        },
      );
    });
  const review =
    'Any role on the publisher can write a marker, and these statements run with your rights: read them first.';
  const all = steps.length ? [...planPause(subscription).steps, ...steps] : [];
  return {
    ...makePlan<Lsn>(`Replay DDL on subscription ${name}`, all, { notes: [review, ...notes] }),
    subscription: name,
    leftOut: notes,
  };
}

export function runReplay(link: LinkRequest, plan: ReplayPlan, task: Task = {}): Promise<void> {
  return withStepper({ ...link, subscription: plan.subscription }, task, async (stepper) => {
    await stepper.pause(task);
    const steps = plan.steps.filter(({ operation }) => operation !== undefined);
    await runSteps({ ...plan, steps }, stepper.sessions, task, async (lsn) => {
      await stepper.reread();
      await stepper.standAt(lsn, task);
    });
  });
}
