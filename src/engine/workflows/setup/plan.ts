import { chunked } from '../../../core/collections';
import { qualify, quoteIdent } from '../../../core/names';
import { count } from '../../../core/units';
import { readSnapshot } from '../../catalog/read';
import { slotOf } from '../../catalog/snapshot';
import type { Conninfo } from '../../connection/conninfo';
import type { Sessions } from '../../connection/sessions';
import { makePlan, type Plan, publisherStep, type Step, subscriberStep, type Undo } from '../../plan/plan';
import { DDL_SETTINGS, withoutSettings } from '../../schema/migration/migrate';
import { alterSubscription, planResume } from '../../subscription/control';
import {
  type LateAttached,
  lateAttached,
  lateAttachedHazards,
  touchPublication,
} from '../../subscription/lateAttached';
import { writeJournal } from '../../subscription/record';
import { replicationRole } from '../../subscription/source';
import {
  addressOf,
  createSlot,
  LOGGED_PASSWORD,
  shown,
  withoutRowSecurity,
  type WithSource,
} from '../../subscription/subscribe';
import { refreshDelta } from '../../topology/link';
import { emptyExtensionTables } from './extensionTables';
import { preflight, refuseAtOnce } from './preflight';
import { rehearse } from './rehearsal';
import { type IndexBuild, readSchemaWork, type SchemaWork } from './schemaWork';
import { readFingerprints, readSubject, type SetupRequest, type Subject } from './subject';

export type SetupWork =
  | { kind: 'probe'; source: Conninfo }
  | ({ kind: 'subscribe' } & WithSource)
  | { kind: 'copy'; indexes: IndexBuild[] }
  | { kind: 'verify' | 'sequences' | 'compare' };

export interface SetupPlan extends Plan<SetupWork> {
  subject: Subject;
  /** The DDL that it brings across. */
  ddl: string[];
  fingerprints: Map<string, string>;
}

const step = subscriberStep<SetupWork>;

export function ddlOf({ beforeCopy, indexes, afterCopy }: SchemaWork): string[] {
  return [...beforeCopy, ...indexes.flatMap(({ steps }) => steps), ...afterCopy].flatMap(
    ({ statements }) => statements,
  );
}

/** A heading for steps that have none of their own. */
const under = (title: string, steps: Step[]): Step[] => steps.map((each, i) => (i ? each : { ...each, title }));

/** Until the subscription has the record, nothing would say whose publication it is. */
function unpublishing({ name, entry }: Subject): Undo {
  return {
    title: `drop publication ${entry.publication}`,
    async run(sessionOn) {
      const { subscriptions } = await readSnapshot(await sessionOn('subscriber'));
      if (subscriptions.some((each) => each.name === name)) return false;
      await (await sessionOn()).query(`DROP PUBLICATION IF EXISTS ${quoteIdent(entry.publication)}`);
      return true;
    },
  };
}

/** A touch also ends the warning, which must stay for any consumer that may have lost rows already. */
function mayTouch(
  { tables, publication }: LateAttached,
  { publisher, slot, subscription, unsubscribed }: Subject,
): boolean {
  const copied = new Set(unsubscribed.map(qualify));
  const isNew = !subscription?.relations.length;
  const isAlone = publisher.slots.every(
    ({ database, name }) => database !== publisher.server.database || name === slot,
  );
  return publication.isOwned && isAlone && (isNew || tables.every((table) => copied.has(table)));
}

function subscribing(
  subject: Subject,
  source: Conninfo | undefined,
  needsSlot: boolean,
  mayWrite: boolean,
): Step<SetupWork>[] {
  const { name, slot, subscription, entry, publish, publisher, subscriber, unsubscribed } = subject;
  const publication = quoteIdent(entry.publication);
  const record = writeJournal(name, { comment: '', ...subscription?.journal, setup: entry });
  const statements = (connection: string): string[] => [
    subscription
      ? alterSubscription(name, `CONNECTION ${connection}`)
      : `CREATE SUBSCRIPTION ${quoteIdent(name)} CONNECTION ${connection} PUBLICATION ${publication} WITH (connect = false, slot_name = '${slot}')`,
    record,
  ];
  const steps: Step<SetupWork>[] = [];
  // Decoding sees the catalogs as they were, so a slot that is older than its publication never finds it.
  if (publish)
    steps.push(
      publisherStep('Publish the tables', [`CREATE PUBLICATION ${publication} ${publish.clause}`], {
        undo: unpublishing(subject),
      }),
    );
  if (source) {
    const work = { kind: 'subscribe', source, statements } as const;
    const title = subscription ? "Set the subscription's address" : 'Create the subscription, not yet running';
    steps.push(step(title, [], { work, shows: shown(work) }));
  } else steps.push(step('Record the set-up', [record]));
  if (needsSlot) {
    const message = 'From here on the publisher keeps WAL for the slot, until the set-up is finished or abandoned.';
    steps.push(
      publisherStep('Create the slot', createSlot(slot), {
        transactional: false,
        hazards: [{ kind: 'holds-wal', message }],
      }),
    );
  }
  if (!subscription?.enabled) {
    const resume =
      subscription &&
      planResume({ subscriber, subscription: { ...subscription, journal: { ...subscription.journal, setup: entry } } });
    steps.push(...(resume?.steps ?? [step('Enable the subscription', [alterSubscription(name, 'ENABLE')])]));
  }
  const gone = subscription && !entry.tables ? refreshDelta({ publisher, subscriber, subscription }).unpublished : [];
  if (unsubscribed.length || gone.length) {
    const title = `Start the copy of ${count(unsubscribed.length, 'table')}`;
    const late = lateAttached({ publisher, subscription: subscription ?? { publications: [entry.publication] } });
    const touches = late && mayWrite && mayTouch(late, subject);
    if (touches)
      steps.push(
        publisherStep('Have the walsenders notice the attached partitions', [touchPublication(late.publication)]),
      );
    const hazards = touches ? [] : lateAttachedHazards(late);
    steps.push(step(title, [alterSubscription(name, 'REFRESH PUBLICATION')], { transactional: false, hazards }));
  }
  return steps;
}

/** With `rehearses`, the servers try the DDL first. That takes locks, and so is no part of a preview. */
export async function planSetup(sessions: Sessions, request: SetupRequest, rehearses = false): Promise<SetupPlan> {
  const subject = await readSubject(sessions, request);
  const { name, subscription, entry, own, publisher, subscriber } = subject;
  const title = entry.tables ? `Add new tables to subscription ${name}` : `Set up replica ${name}`;
  const fingerprints = await readFingerprints(sessions.publisher, own);
  if (entry.tables && !own.length && !subscription?.journal.setup) {
    const notes = [`Subscription ${name} already has every published table.`];
    return { ...makePlan(title, [], { notes }), subject, ddl: [], fingerprints };
  }
  refuseAtOnce(subject);
  // Once a table has been subscribed, a new slot would miss changes to it.
  const needsSlot =
    !subscription || (!entry.tables && !subscription.relations.length && !slotOf(subscription, publisher));
  const given = subscription
    ? entry.tables
      ? undefined
      : request.source
    : (request.source ?? addressOf(sessions.publisher));
  const source = given && withoutRowSecurity(given);
  const role =
    source?.user ?? (subscription && (await replicationRole(sessions, { publisher, subscriber, subscription })));
  const work = await readSchemaWork(sessions, subject, request);
  const emptying = await emptyExtensionTables(sessions, subject);
  // Once a table has its rows, building its indexes for a trial would hold up apply.
  const isFresh = subject.unsubscribed.length === own.length;
  const more = async (): Promise<string[]> => [
    ...emptying.problems,
    ...(rehearses && isFresh ? await rehearse(sessions, subject, work) : []),
  ];
  const notes = await preflight(sessions, subject, work, { role, needsSlot, ignored: request.ignored, more });
  const steps: Step<SetupWork>[] = [
    ...(source
      ? [step('Check that the subscriber can log in to the publisher', [], { work: { kind: 'probe', source } })]
      : []),
    ...under('Pre-data: what the copy and apply need', work.beforeCopy),
    ...emptying.steps,
    ...subscribing(subject, source, needsSlot, !sessions.publisher.endpoint.isReadOnly?.()),
    step("Wait for the copy, and build each table's indexes once it is ready", [], {
      work: { kind: 'copy', indexes: work.indexes },
      shows: work.indexes.flatMap((build) => build.steps.flatMap(withoutSettings)),
      transactional: false,
      hazards: work.indexes.flatMap((build) => build.steps.flatMap(({ hazards }) => hazards)),
    }),
    step('Verify the rows, and fetch again any that DDL on the publisher has changed', [], {
      work: { kind: 'verify' },
      hazards: request.drop
        ? [{ kind: 'data-loss', message: 'Deletes rows of the new tables that the publisher does not have.' }]
        : [],
    }),
    ...under('Post-data: what needs all tables', work.afterCopy),
    step("Move the sequences up to the publisher's", [], { work: { kind: 'sequences' } }),
    ...chunked(own.map(qualify), 50).map((part) =>
      step('Gather statistics', [`ANALYZE ${part.join(', ')}`], { transactional: false }),
    ),
    step('Compare the schemas a last time', [], { work: { kind: 'compare' } }),
    step('Record that it is finished', [
      writeJournal(name, { comment: '', ...subscription?.journal, stepping: undefined, setup: undefined }),
    ]),
  ];
  // The verification sees to what these warn of.
  for (const each of steps)
    each.hazards = each.hazards.filter(({ kind }) => !['needs-resync', 'order', 'may-fail'].includes(kind));
  if (source?.password && !subscriber.server.superuser) notes.push(LOGGED_PASSWORD);
  if (!entry.privileges) notes.push('Owners and grants are not brought across unless that is asked for.');
  const plan = makePlan(title, steps, { settings: DDL_SETTINGS, notes: [...notes, ...work.notes] });
  return { ...plan, subject, ddl: ddlOf(work), fingerprints };
}
