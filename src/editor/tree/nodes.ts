import { groupBy } from '../../core/collections';
import { formatLsn, type Lsn } from '../../core/lsn';
import { qualify } from '../../core/names';
import { count, formatBytes, formatDuration } from '../../core/units';
import type { Finding } from '../../engine/diagnose/findings';
import { walLevelProblem } from '../../engine/topology/link';
import { isAtRisk, isLost } from '../../engine/topology/slots';
import {
  type Publication,
  RELATION_STATES,
  type Slot,
  type Snapshot,
  type SubscribedRelation,
} from '../../engine/topology/snapshot';
import {
  describePublication,
  describePublishedTable,
  describeRelation,
  describeSlot,
} from '../../engine/topology/wording';
import type { Fleet, Watched } from '../../engine/workflows/fleet';
import type { Profile } from '../connections/profiles';
import type { Target } from '../targets';

export type Tone = 'good' | 'warning' | 'error';

/** A row of the tree, derived from snapshots. It is also the target of the commands on its menu. */
export interface Node extends Target {
  /** Unique among its siblings, and stable, so that expansion survives a refresh. */
  key: string;
  label: string;
  description?: string;
  tooltip?: string;
  icon: string;
  tone?: Tone;
  /** Words that menus test for. */
  context?: string[];
  expanded?: boolean;
  children?: () => Node[];
}

/** Above this, a subscription's tables are grouped by state. */
const MANY_TABLES = 30;
const STALE_AFTER = 10_000;

const lsnText = (lsn: Lsn | undefined): string | undefined => (lsn === undefined ? undefined : formatLsn(lsn));
const toneOf = (findings: Finding[]): Tone | undefined =>
  findings.map(({ severity }) => severity).find((severity) => severity !== 'note');

function group(key: string, icon: string, nodes: Node[]): Node[] {
  return nodes.length ? [{ key, label: key, icon, expanded: true, children: () => nodes }] : [];
}

function relationNodes(watched: Watched, relations: SubscribedRelation[], stale: boolean): Node[] {
  const { connection, view, health } = watched;
  const others = view.subscriber.subscriptions.filter(({ oid }) => oid !== view.subscription.oid);
  const sources = groupBy(
    others.flatMap(({ name, relations: own }) => own.map(({ oid }) => ({ oid, name }))),
    ({ oid }) => oid,
  );
  const onward = groupBy(
    view.subscriber.publications.flatMap(({ name, tables }) => tables.map(({ oid }) => ({ oid, name }))),
    ({ oid }) => oid,
  );
  const names = (found: { name: string }[] | undefined, words: string): string | undefined =>
    found && `${words} ${found.map(({ name }) => name).join(', ')}`;
  return relations.map((relation) => {
    const stuck = health.stuckCopies.has(relation.oid);
    const ready = relation.state === 'r';
    const flowing = !stale && health.state === 'streaming';
    return {
      key: qualify(relation),
      label: qualify(relation),
      description: [
        describeRelation(relation, health) +
          (ready && (health.state === 'failing' || health.state === 'blocked') ? ', but receives nothing' : ''),
        names(sources.get(relation.oid), 'also fed by'),
        names(onward.get(relation.oid), 'republished in'),
      ]
        .filter(Boolean)
        .join('; '),
      icon: stuck ? 'error' : ready ? 'table' : 'sync',
      tone: stuck ? 'error' : ready && flowing ? 'good' : undefined,
      context: [relation.sequence ? 'sequence' : 'relation', 'named'],
      connection,
      subscription: view.subscription.name,
      table: qualify(relation),
    };
  });
}

/** The figures that change at every poll have a row of their own: while a row refreshes, commands on its children lose their target. */
function lagNode({ connection, view: { subscription }, health }: Watched): Node {
  const { lagBytes, state } = health;
  const lsn = lsnText(health.appliedLsn);
  const workers = state === 'failing' ? 'no lasting worker' : count(subscription.workers.length, 'worker');
  return {
    key: 'lag',
    label: lagBytes === undefined ? 'Lag not known' : `Lag ${formatBytes(lagBytes)}`,
    description: [workers, lsn && `applied up to ${lsn}`].filter(Boolean).join(', '),
    tooltip: subscription.workers.map(({ type, pid }) => `${type} worker, process ${pid}`).join('\n') || undefined,
    icon: 'pulse',
    context: lsn ? ['lsn'] : [],
    connection,
    subscription: subscription.name,
    lsn,
  };
}

function subscriptionNode(watched: Watched, stale: boolean): Node {
  const { connection, view, health, findings, pairing } = watched;
  const { subscription } = view;
  const target = { connection, subscription: subscription.name };
  const tone = stale
    ? undefined
    : (toneOf(findings) ?? (health.state === 'streaming' && view.publisher ? 'good' : undefined));
  const source =
    pairing.state === 'paired'
      ? `from ${pairing.publisher}`
      : pairing.state === 'ambiguous'
        ? 'choose its publisher'
        : undefined;
  const children = (): Node[] => {
    const notices = findings.map(({ code, severity, title, message, remedy, tables }): Node => ({
      key: code,
      label: title,
      description: message,
      tooltip: message,
      icon: severity === 'note' ? 'info' : severity,
      tone: severity === 'note' ? undefined : severity,
      context: [`remedy-${code === 'publisher-unknown' ? 'pair' : (remedy?.replace(' ', '-') ?? 'none')}`],
      ...target,
      table: code === 'copy-failing' && tables?.length === 1 ? tables[0] : undefined,
    }));
    if (!stale) notices.push(lagNode(watched));
    if (subscription.relations.length <= MANY_TABLES)
      return [...notices, ...relationNodes(watched, subscription.relations, stale)];
    const states = groupBy(subscription.relations, ({ oid, state }): string =>
      health.stuckCopies.has(oid) ? 'copy failing' : RELATION_STATES[state],
    );
    const groups = ['copy failing', ...Object.values(RELATION_STATES)].flatMap((state): Node[] => {
      const relations = states.get(state);
      return relations
        ? [
            {
              key: state,
              label: state,
              description: count(relations.length, 'table'),
              icon: 'folder',
              children: () => relationNodes(watched, relations, stale),
            },
          ]
        : [];
    });
    return [...notices, ...groups];
  };
  return {
    key: subscription.name,
    label: subscription.name,
    description: [stale ? 'not known just now' : health.state, source].filter(Boolean).join(', '),
    tooltip: [
      `${subscription.enabled ? 'Enabled' : 'Disabled'}; publications: ${subscription.publications.join(', ')}; slot: ${subscription.slotName ?? 'none'}`,
      ...findings.map(({ title }) => title),
    ].join('\n'),
    icon: tone === 'error' || tone === 'warning' ? tone : 'arrow-circle-down',
    tone,
    context: [
      'subscription',
      'named',
      subscription.enabled ? 'enabled' : subscription.journal.stepping ? 'paused' : 'disabled',
      ...(health.appliedLsn ? ['lsn'] : []),
    ],
    expanded: true,
    children,
    ...target,
    lsn: lsnText(health.appliedLsn),
  };
}

function publicationNode(fleet: Fleet, connection: string, publication: Publication): Node {
  const target = { connection, publication: publication.name };
  const children = (): Node[] => [
    ...fleet
      .subscribersOf(connection, publication.name)
      .map(({ connection: subscriber, view: { subscription }, health, findings }): Node => ({
        key: `to ${subscriber} ${subscription.name}`,
        label: `to ${subscriber}`,
        description: `${subscription.name}: ${fleet.server(subscriber)?.error ? 'not known just now' : health.state}`,
        icon: 'arrow-right',
        tone: toneOf(findings),
      })),
    ...publication.tables.map((table): Node => ({
      key: qualify(table),
      label: qualify(table),
      description: describePublishedTable(table),
      icon: 'table',
      context: ['published', 'named'],
      ...target,
      table: qualify(table),
    })),
  ];
  return {
    key: publication.name,
    label: publication.name,
    description: describePublication(publication),
    icon: 'broadcast',
    context: ['publication', 'named'],
    children,
    ...target,
  };
}

function slotNode(connection: string, slot: Slot, { server }: Snapshot): Node {
  const lsn = lsnText(slot.confirmedFlushLsn ?? slot.restartLsn);
  const elsewhere = slot.database && slot.database !== server.database ? `, in database ${slot.database}` : '';
  return {
    key: slot.name,
    label: slot.name,
    description: describeSlot(slot, server) + elsewhere,
    tooltip: `restart_lsn: ${lsnText(slot.restartLsn) ?? 'none'}\nconfirmed_flush_lsn: ${lsnText(slot.confirmedFlushLsn) ?? 'none'}\nwal_status: ${slot.walStatus ?? 'not reported before version 13'}`,
    icon: 'bookmark',
    tone: isLost(slot) ? 'error' : isAtRisk(slot, server.lsn) ? 'warning' : undefined,
    context: ['named', ...(lsn ? ['lsn'] : [])],
    connection,
    slot: slot.name,
    lsn,
  };
}

export function connectionNode(fleet: Fleet, { name, readOnly }: Profile): Node {
  const { snapshot, error } = fleet.server(name) ?? {};
  const age = snapshot ? Date.now() - snapshot.takenAt : 0;
  const stale = error !== undefined || age > STALE_AFTER;
  const children = (): Node[] => {
    const notice = (key: string, label: string, tone?: Tone): Node => ({
      key,
      label,
      tooltip: label,
      icon: tone ?? 'info',
      tone,
    });
    const cause = error ? [notice('error', error.message, 'error')] : [];
    if (!snapshot) return cause;
    const { publications, slots } = snapshot;
    const walLevel = publications.length > 0 && walLevelProblem(snapshot);
    const groups = [
      ...group(
        'Subscriptions',
        'folder',
        fleet.subscriptions(name).map((watched) => subscriptionNode(watched, stale)),
      ),
      ...group(
        'Publications',
        'folder',
        publications.map((publication) => publicationNode(fleet, name, publication)),
      ),
      // Our own copies come and go within moments.
      ...group(
        'Slots',
        'folder',
        slots
          .filter((slot) => !slot.name.startsWith('replica_lens_peek_'))
          .map((slot) => slotNode(name, slot, snapshot)),
      ),
    ];
    return [
      ...cause,
      ...(walLevel ? [notice('wal_level', walLevel, 'error')] : []),
      ...(groups.length ? groups : [notice('empty', 'No publications, slots or subscriptions')]),
    ];
  };
  const facts = snapshot && [
    `PostgreSQL ${snapshot.server.version}`,
    snapshot.server.database,
    snapshot.server.inRecovery && 'standby',
    readOnly && 'read-only',
  ];
  const asOf = snapshot && stale && `as of ${formatDuration(age)} ago`;
  return {
    key: name,
    label: name,
    description: (error ? [asOf, error.message] : [...(facts ?? ['connecting']), asOf]).filter(Boolean).join(', '),
    tooltip: error?.message,
    icon: error ? 'debug-disconnect' : 'database',
    tone: error && 'error',
    context: ['connection', ...(snapshot ? ['lsn'] : [])],
    expanded: true,
    children,
    connection: name,
    lsn: lsnText(snapshot?.server.lsn),
  };
}
