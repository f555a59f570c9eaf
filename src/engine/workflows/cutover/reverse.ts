import { qualify, quoteIdent, withSuffix } from '../../../core/names';
import { foreseePublication } from '../../catalog/publications';
import { subscribedTables } from '../../catalog/snapshot';
import type { Conninfo } from '../../connection/conninfo';
import type { Sessions } from '../../connection/sessions';
import { replicationOf } from '../../model/route';
import { publisherStep, type Step, subscriberStep } from '../../plan/plan';
import { diffInScope } from '../../schema/diff';
import {
  addressOf,
  createSlot,
  shown,
  slotNameFor,
  slotPrivilegeProblem,
  type WithSource,
} from '../../subscription/subscribe';
import { describeShortage, shortages } from '../../topology/capacity';
import { type LinkView, tablesReceived, walLevelProblem } from '../../topology/link';
import { publishingProblems, refuseProblems, subscribingProblems } from '../setup/preflight';
import { publishableTables } from '../setup/subject';
export type ReverseWork = { kind: 'probe'; source: Conninfo } | ({ kind: 'subscribe' } & WithSource);

export const reverseName = (subscription: string): string => withSuffix(subscription, '_reverse');

async function requireReversible(sessions: Sessions, view: LinkView, name: string): Promise<void> {
  const { publisher, subscriber, subscription } = view;
  const own = new Set(subscribedTables(subscription).map(({ oid }) => oid));
  const tables = await publishableTables(sessions.subscriber);
  const chosen = tables.filter(({ oid }) => own.has(oid));
  const published = foreseePublication(name, tables, chosen, { viaPartitionRoot: subscriber.server.version >= 13 });
  const { differences, risks } = await diffInScope(
    { publisher: sessions.subscriber, subscriber: sessions.publisher },
    { scope: 'the way back', replication: replicationOf([...subscriber.publications, published], [name], false) },
    {},
  );
  const partial = tablesReceived(subscription, publisher).find((table) => table.columns ?? table.rowFilter);
  const taken = [subscriber.publications, subscriber.slots, publisher.subscriptions].some((list) =>
    list.some((each) => [name, slotNameFor(name)].includes(each.name)),
  );
  refuseProblems('The way back cannot be set up', [
    walLevelProblem(subscriber)?.replace('publisher', 'subscriber'),
    publisher.server.inRecovery && 'The publisher is a standby, and cannot subscribe.',
    taken && `A publication, slot or subscription named ${name} exists already.`,
    partial && `Only part of ${qualify(partial)} is published, so its rows cannot be sent back whole.`,
    ...[...differences, ...risks]
      .filter(({ verdict }) => verdict !== 'harmless')
      .map(({ relation, reason }) => `With the sides swapped, for ${relation}: ${reason}`),
    ...shortages({ publisher: subscriber, subscriber: publisher }, 'apply').map((shortage) =>
      describeShortage({ ...shortage, side: shortage.side === 'publisher' ? 'subscriber' : 'publisher' }),
    ),
    await slotPrivilegeProblem(sessions.subscriber),
    ...(await publishingProblems(sessions.subscriber, [...own])),
    ...(await subscribingProblems(sessions.publisher, true, [])),
  ]);
}

export interface Reverse extends Record<'checks' | 'steps', Step<ReverseWork>[]> {
  /** Commits with the switch, so that only the slot is left to make before the application comes. */
  publish: string[];
}

export const NO_REVERSE: Reverse = { checks: [], publish: [], steps: [] };

/** Takes back what a way back has made on the subscriber. */
export function undoReverse(subscription: string): string[] {
  const slot = slotNameFor(reverseName(subscription));
  return [
    `SELECT pg_catalog.pg_drop_replication_slot(slot_name) FROM pg_catalog.pg_replication_slots WHERE slot_name = '${slot}' AND database = current_database()`,
    `DROP PUBLICATION IF EXISTS ${quoteIdent(slot)}`,
  ];
}

/** Makes the old publisher a subscriber of the new one, without a copy. What an interrupted run made is kept. */
export async function planReverse(sessions: Sessions, view: LinkView, given: Conninfo | undefined): Promise<Reverse> {
  const { publisher, subscriber, subscription } = view;
  const name = reverseName(subscription.name);
  const slot = slotNameFor(name);
  if (!subscription.journal.cutover?.reverse) await requireReversible(sessions, view, name);
  if (publisher.subscriptions.some((each) => each.name === name)) return NO_REVERSE;
  const source = given ?? addressOf(sessions.subscriber);
  const statements = (connection: string): string[] => [
    `CREATE SUBSCRIPTION ${quoteIdent(name)} CONNECTION ${connection} PUBLICATION ${quoteIdent(slot)} WITH (copy_data = false, create_slot = false, slot_name = '${slot}')`,
  ];
  const tables = subscribedTables(subscription).map((table) => `ONLY ${qualify(table)}`);
  const viaRoot = subscriber.server.version >= 13 ? ' WITH (publish_via_partition_root = true)' : '';
  const steps: Step<ReverseWork>[] = [];
  // The publication takes the slot's plain name, since a worker cannot pass on every name that a subscription can have.
  const publish = [`CREATE PUBLICATION ${quoteIdent(slot)} FOR TABLE ${tables.join(', ')}${viaRoot}`];
  if (!subscriber.slots.some((each) => each.name === slot))
    steps.push(subscriberStep('Create the slot for the way back', createSlot(slot), { transactional: false }));
  const work = { kind: 'subscribe', source, statements } as const;
  steps.push(publisherStep('Subscribe to them, without a copy', [], { work, shows: shown(work) }));
  const probe = { kind: 'probe', source } as const;
  return {
    checks: [publisherStep('Check that the publisher can log in to the subscriber', [], { work: probe })],
    publish,
    steps,
  };
}
