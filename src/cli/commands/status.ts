import { bytesBetween } from '../../core/lsn';
import { qualify, quoteIdent } from '../../core/names';
import { RELATION_STATES, type Snapshot } from '../../engine/catalog/snapshot';
import {
  describePublication,
  describePublishedTable,
  describeRelation,
  describeSlot,
  describeSubscription,
} from '../../engine/diagnose/wording';
import { readStatus, type Status, statusHasProblems } from '../../engine/workflows/status';
import { type CliCommand, findingJson, sidesOf } from '../command';
const heading = (side: string, { server }: Snapshot): string =>
  `${side} ${quoteIdent(server.database)}, PostgreSQL ${server.version}`;

function publisherLines(publisher: Snapshot): string[] {
  return [
    heading('Publisher', publisher),
    ...publisher.publications.flatMap((publication) => [
      `  publication ${quoteIdent(publication.name)}: ${describePublication(publication)}`,
      ...publication.tables.map((table) => `    ${qualify(table)} ${describePublishedTable(table)}`.trimEnd()),
    ]),
    ...publisher.slots.map((slot) => `  slot ${slot.name}: ${describeSlot(slot, publisher.server)}`),
  ];
}

function subscriptionLines({ view: { subscription }, health, findings }: Status['subscriptions'][number]): string[] {
  return [
    `  subscription ${quoteIdent(subscription.name)}: ${describeSubscription(subscription, health)}`,
    ...findings.map(({ severity, title, message }) => `    ${severity}: ${title}. ${message}`),
    ...subscription.relations.map((relation) => `    ${qualify(relation)}: ${describeRelation(relation, health)}`),
  ];
}

function toJson({ publisher, subscriber, subscriptions }: Status): Record<string, unknown> {
  const server = (snapshot: Snapshot | undefined): object | undefined =>
    snapshot && { database: snapshot.server.database, version: snapshot.server.version, lsn: snapshot.server.lsn };
  return {
    publisher: server(publisher),
    subscriber: server(subscriber),
    publications: publisher?.publications.map(({ name, operations, allTables, schemas, viaPartitionRoot, tables }) => ({
      ...{ name, operations, allTables, schemas, viaPartitionRoot },
      tables: tables.map((table) => ({
        table: qualify(table),
        columns: table.columns,
        rowFilter: table.rowFilter,
        rowFilterLocked: table.rowFilterLocked,
      })),
    })),
    slots: publisher?.slots.map(({ name, type, database, active, walStatus, restartLsn, confirmedFlushLsn }) => ({
      ...{ name, type, database, active, walStatus, restartLsn, confirmedFlushLsn },
      retainedBytes: bytesBetween(restartLsn, publisher.server.lsn),
    })),
    subscriptions: subscriptions.map(
      ({ view: { subscription }, health: { state, appliedLsn, lagBytes }, findings }) => {
        const { name, enabled, slotName, publications, workers, relations } = subscription;
        return {
          ...{ name, enabled, state, slotName, publications, appliedLsn, lagBytes },
          findings: findings.map(findingJson),
          workers: workers.map(({ pid, type }) => ({ pid, type })),
          relations: relations.map((relation) => ({
            table: qualify(relation),
            state: RELATION_STATES[relation.state],
            rowsCopied: relation.rowsCopied,
          })),
        };
      },
    ),
  };
}

export const status: CliCommand = {
  name: 'status',
  summary: "show publications, slots, subscriptions, each relation's state, and lag",
  async run(options, task) {
    const result = await readStatus(sidesOf(options), options.subscription, task);
    const { publisher, subscriber, subscriptions } = result;
    return {
      problems: statusHasProblems(result),
      text: [
        ...(publisher ? publisherLines(publisher) : []),
        ...(subscriber
          ? [
              heading('Subscriber', subscriber),
              ...(subscriptions.length ? subscriptions.flatMap(subscriptionLines) : ['  no subscription']),
            ]
          : []),
      ],
      json: toJson(result),
    };
  },
};
