import type { Side } from '../../core/error';
import { bytesBetween } from '../../core/lsn';
import { qualify, quoteIdent } from '../../core/names';
import { capitalise } from '../../core/text';
import { formatDuration } from '../../core/units';
import { isLost, slotsOfInterest } from '../../engine/catalog/slots';
import { RELATION_STATES, type Snapshot } from '../../engine/catalog/snapshot';
import type { Finding } from '../../engine/diagnose/finding';
import { diagnose } from '../../engine/diagnose/findings';
import { LITTLE, type SlotFlow } from '../../engine/diagnose/slotFlow';
import { describeDelay, describeGrowth, slotFacts } from '../../engine/diagnose/slotGrowth';
import {
  describePublication,
  describePublishedTable,
  describeRelation,
  describeSlot,
  describeSource,
  describeSubscription,
} from '../../engine/diagnose/wording';
import type { Database, Link } from '../../engine/topology/graph';
import { flowFor, readStatus, roleFindings, type Status, statusHasProblems } from '../../engine/workflows/status';
import { type CliCommand, findingJson, membersOf } from '../command';
type FindingsOf = (link: Link) => Finding[];

const publishes = ({ endpoint, snapshot }: Database): boolean =>
  endpoint.side
    ? endpoint.side === 'publisher'
    : Boolean(snapshot && snapshot.publications.length + slotsOfInterest(snapshot).length);

function rolesOf(database: Database): Side[] {
  const { endpoint, snapshot } = database;
  const subscribes = endpoint.side ? endpoint.side === 'subscriber' : Boolean(snapshot?.subscriptions.length);
  return [...(publishes(database) ? ['publisher' as const] : []), ...(subscribes ? ['subscriber' as const] : [])];
}

function flowLines(flow: SlotFlow): string[] {
  const { slot, link, growth, unconfirmedBytes = 0, retainedBytes = 0 } = flow;
  const grows =
    !['keeping up', 'unknown'].includes(growth.kind) && (!link || Math.max(unconfirmedBytes, retainedBytes) >= LITTLE);
  return isLost(slot)
    ? []
    : [...slotFacts(flow).map(([name, value]) => `${name}: ${value}`), ...(grows ? [describeGrowth(flow)] : [])];
}

function publisherLines({ publications, slots, server }: Snapshot, flows: readonly SlotFlow[]): string[] {
  return [
    ...publications.flatMap((publication) => [
      `  publication ${quoteIdent(publication.name)}: ${describePublication(publication)}`,
      ...publication.tables.map((table) => `    ${qualify(table)} ${describePublishedTable(table)}`.trimEnd()),
    ]),
    ...slots.flatMap((slot) => [
      `  slot ${slot.name}: ${describeSlot(slot, server)}`,
      ...flows.flatMap((flow) => (flow.slot === slot ? flowLines(flow) : [])).map((line) => `    ${line}`),
    ]),
  ];
}

const findingLine = ({ severity, title, message }: Finding): string => `    ${severity}: ${title}. ${message}`;

function subscriptionLines(link: Link, findings: Finding[], flow?: SlotFlow): string[] {
  const {
    view: { subscription },
    health,
  } = link;
  const facts = [
    describeSubscription(subscription, health),
    flow?.lag && flow.lag.seconds >= 1 && `${describeDelay(flow)} behind`,
    flow?.doneIn !== undefined && `caught up in about ${formatDuration(1000 * flow.doneIn)}`,
    describeSource(link),
  ]
    .filter(Boolean)
    .join(', ');
  return [
    `  subscription ${quoteIdent(subscription.name)}: ${facts}`,
    ...findings.map(findingLine),
    ...subscription.relations.map((relation) => `    ${qualify(relation)}: ${describeRelation(relation, health)}`),
  ];
}

function databaseLines(status: Status, database: Database, findingsOf: FindingsOf): string[] {
  const { name, snapshot, error } = database;
  if (!snapshot) return [`Database ${name}`, `  error: Not reachable. ${error?.message}`];
  const { server } = snapshot;
  const roles = capitalise(rolesOf(database).join(' and ') || 'database');
  return [
    `${roles} ${quoteIdent(server.database)}, PostgreSQL ${server.version}${server.inRecovery ? ', standby' : ''}, at ${name}`,
    ...(publishes(database) ? publisherLines(snapshot, status.flows) : []),
    ...status.links
      .filter(({ subscriber }) => subscriber === database)
      .flatMap((link) => subscriptionLines(link, findingsOf(link), flowFor(status, link))),
    ...roleFindings(status, database).map((finding) => findingLine(finding).slice(2)),
  ];
}

function serverJson({ server }: Snapshot): object {
  return { database: server.database, version: server.version, lsn: server.lsn };
}

function flowJson(flow: SlotFlow | undefined): object | undefined {
  if (!flow) return undefined;
  const { slot, unconfirmedBytes, lag, walRate, doneIn, lostIn, growth, silentFor } = flow;
  const { application, user, address } = slot.consumer ?? {};
  return {
    plugin: slot.plugin,
    consumer: slot.active ? { pid: slot.activePid, application, user, address, silentSeconds: silentFor } : undefined,
    ...{ unconfirmedBytes, lagSeconds: lag?.seconds, lagIsAtLeast: lag?.isAtLeast, walBytesPerSecond: walRate },
    ...{ secondsToCatchUp: doneIn, secondsUntilLost: lostIn?.seconds, lostBy: lostIn?.setting },
    growth: { cause: growth.kind, message: describeGrowth(flow) },
  };
}

function publishingJson({ publications, slots, server }: Snapshot, flows: readonly SlotFlow[]): object {
  return {
    publications: publications.map(({ name, operations, allTables, schemas, viaPartitionRoot, tables }) => ({
      ...{ name, operations, allTables, schemas, viaPartitionRoot },
      tables: tables.map((table) => ({
        table: qualify(table),
        columns: table.columns,
        rowFilter: table.rowFilter,
        rowFilterLocked: table.rowFilterLocked,
      })),
    })),
    slots: slots.map(({ name, type, database, active, walStatus, restartLsn, confirmedFlushLsn }) => ({
      ...{ name, type, database, active, walStatus, restartLsn, confirmedFlushLsn },
      retainedBytes: bytesBetween(restartLsn, server.lsn),
      ...flowJson(flows.find(({ slot, database }) => slot.name === name && database.snapshot.server === server)),
    })),
  };
}

function subscriptionJson(link: Link, findings: Finding[], flow?: SlotFlow): object {
  const { name, enabled, slotName, publications, workers, relations } = link.view.subscription;
  const { state, appliedLsn, lagBytes } = link.health;
  return {
    ...{ name, enabled, state, slotName, publications, appliedLsn, lagBytes },
    ...{ lagSeconds: flow?.lag?.seconds, secondsToCatchUp: flow?.doneIn },
    ...{ subscriber: link.subscriber.name, publisher: link.publisher?.name, pair: link.standing },
    findings: findings.map(findingJson),
    workers: workers.map(({ pid, type }) => ({ pid, type })),
    relations: relations.map((relation) => ({
      table: qualify(relation),
      state: RELATION_STATES[relation.state],
      rowsCopied: relation.rowsCopied,
    })),
  };
}

function toJson(status: Status, findingsOf: FindingsOf): Record<string, unknown> {
  const [publisher, subscriber] = ['publisher', 'subscriber'].map(
    (side) => status.databases.findLast(({ endpoint }) => endpoint.side === side)?.snapshot,
  );
  return {
    publisher: publisher && serverJson(publisher),
    subscriber: subscriber && serverJson(subscriber),
    ...(publisher && publishingJson(publisher, status.flows)),
    databases: status.databases.map((database) => {
      const { name, snapshot, error } = database;
      return {
        name,
        roles: rolesOf(database),
        error: error && { code: error.code, message: error.message },
        ...(snapshot && { ...serverJson(snapshot), standby: snapshot.server.inRecovery }),
        // The publisher's stand at the top, and can be long.
        ...(snapshot && snapshot !== publisher && publishes(database) && publishingJson(snapshot, status.flows)),
        findings: roleFindings(status, database).map(findingJson),
      };
    }),
    subscriptions: status.links.map((link) => subscriptionJson(link, findingsOf(link), flowFor(status, link))),
  };
}

export const status: CliCommand = {
  name: 'status',
  summary: "show publications, slots, subscriptions, each relation's state, and lag",
  several: 'databases',
  async run(options, task) {
    const result = await readStatus(
      { members: membersOf(options), subscription: options.subscription, measures: true },
      task,
    );
    const findingsOf = diagnose(result.graph, (link) => ({ flow: flowFor(result, link), final: true }));
    return {
      problems: statusHasProblems(result, findingsOf),
      text: result.databases.flatMap((database) => databaseLines(result, database, findingsOf)),
      json: toJson(result, findingsOf),
    };
  },
};
