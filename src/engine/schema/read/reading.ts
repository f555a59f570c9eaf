import { unique } from '../../../core/collections';
import type { Side } from '../../../core/error';
import { namingLockHolders } from '../../catalog/lockHolders';
import type { Sessions } from '../../connection/sessions';
import type { Schema } from '../model';
import { isSame } from '../sameness';
import { hasIndex } from '../tables';
import { type Abilities, BUILT_INS_QUERY, EXTENSIONS_QUERY, ROLES_QUERY, abilitiesOf } from './abilities';
import { Catalog, tableAddress } from './catalog';
import type { Memory } from './memory';
import { NOT_COMPARED_QUERY, type NotCompared } from './notCompared';
import { dependentRelationsQuery, indexedTablesQuery, sharedNeedsQuery } from './queries';

// Most tables are the same on both sides. So each server first reduces every table to a digest, and only those that
// differ, or that a change could reach, cross the network. That is four round trips a side at any size.

export interface ReadRequest {
  /** Qualified names; all tables if absent. */
  tables?: readonly string[];
  /** Tables to read in full even if they are equal. */
  inFull: readonly string[];
  /** Tables to read in full if they could break replication while equal. */
  published: readonly string[];
  privileges: boolean;
  memory?: Memory;
}

/** What the model needs and the catalogs' definitions do not show. Few schemas give cause to ask. */
export interface Probed {
  /** There are tables without a key, and the subscriber's release still compares their dropped and generated columns. */
  comparesDropped: boolean;
  /** On such a release, those that have one. */
  miscompared: ReadonlySet<string>;
  /** Columns that only the subscriber fills, in tables without a key, and that are not seen to be all NULL. */
  filled: ReadonlySet<string>;
  /** Those of the `bareNames` in functions that only a search_path would find. */
  unqualified: ReadonlySet<string>;
}

export interface Reading extends Record<Side, Schema> {
  versions: Record<Side, number>;
  /** Tables that are equal on both sides, and so were not read. */
  equalTables: string[];
  /** What the equal tables among those asked for depend on. */
  sharedNeeds: string[];
  abilities: Abilities;
  probed: Probed;
  notCompared: (NotCompared & { side: Side })[];
}

/** Where, on the subscriber, the objects are that the publisher has otherwise or not at all. */
function changedAddresses(publisher: Catalog, subscriber: Catalog, all: boolean): string[] {
  const wanted = publisher.outline();
  const own = subscriber.outline();
  // A new constraint can force its domain to be made again.
  const gaining = new Set(
    [...wanted].flatMap(([key, { object }]) =>
      object.kind === 'domain constraint' && !(own.has(key) && isSame(object, own.get(key)?.object ?? object))
        ? object.parent
        : [],
    ),
  );
  return [...own].flatMap(([key, { object, addresses }]) => {
    const other = wanted.get(key)?.object;
    const changed = other ? gaining.has(key) || !isSame(object, other) : all;
    return changed && object.kind !== 'schema' ? addresses : [];
  });
}

export async function readSchemas(sessions: Sessions, request: ReadRequest): Promise<Omit<Reading, 'probed'>> {
  const versions = { publisher: sessions.publisher.version, subscriber: sessions.subscriber.version };
  const publisher = new Catalog(sessions.publisher, versions.subscriber, 'publisher');
  const subscriber = new Catalog(sessions.subscriber, versions.publisher, 'subscriber');
  const catalogs = [publisher, subscriber];
  const onBoth = <T>(read: (catalog: Catalog) => Promise<T>): Promise<T[]> =>
    Promise.all(
      catalogs.map((catalog) =>
        namingLockHolders(catalog.session, () => catalog.session.rollingBack(() => read(catalog))),
      ),
    );
  const families = (tables: readonly string[]): string[] =>
    unique(catalogs.flatMap((catalog) => catalog.family(tables)));

  const withNotable = request.published.length > 0;
  const terms = JSON.stringify([versions, request.privileges]);
  await onBoth<unknown>((catalog) => request.memory?.begin(catalog, withNotable, terms) ?? catalog.begin(withNotable));
  const asked = request.tables
    ? families(request.tables)
    : unique(catalogs.flatMap((catalog) => catalog.tables().map(({ name }) => name)));
  const inFull = new Set(request.inFull);
  for (const catalog of catalogs) {
    // Before 13, apply cannot write to a table that has partitions.
    for (const { name, notable, parents } of catalog.tables(catalog.family(request.published, 'below')))
      if (notable || (parents && versions.subscriber < 13)) inFull.add(name);
  }
  if (request.tables) for (const { name, usedAsType } of publisher.tables()) if (usedAsType) inFull.add(name);
  const digested = asked.filter(
    (name) => !inFull.has(name) && catalogs.every((catalog) => catalog.relations.get(name)?.isTable),
  );
  await onBoth((catalog) => catalog.readOutline(catalog.tables(digested), request.privileges));

  const equal = new Set(
    digested.filter((name) => publisher.relations.get(name)?.digest === subscriber.relations.get(name)?.digest),
  );
  const differing = families([...asked.filter((name) => !equal.has(name)), ...inFull]);
  const seeds = [
    ...subscriber.tables(differing).map(({ oid }) => tableAddress(oid)),
    ...changedAddresses(publisher, subscriber, !request.tables),
  ];
  const reached = seeds.length ? await subscriber.session.query<{ oid: number }>(dependentRelationsQuery(seeds)) : [];
  const fetched = families([...differing, ...reached.flatMap(({ oid }) => subscriber.nameOf(oid) ?? [])]);
  for (const name of fetched) equal.delete(name);

  const installed = subscriber.outline();
  const needsExtension = [...publisher.outline().values()].some(({ object }) => {
    const other = installed.get(object.key)?.object;
    return object.kind === 'extension' && (!other || !isSame(object, other));
  });
  const only = (wanted: boolean, query: string): string => (wanted ? query : 'SELECT 1 WHERE false');
  const builtIns = only(versions.subscriber < versions.publisher, BUILT_INS_QUERY);
  const sharing = publisher.tables(request.tables?.filter((name) => equal.has(name)) ?? []).map(({ oid }) => oid);
  const [[publisherOthers, newer, shared] = [], [subscriberOthers, older, roles, extensions = []] = []] = await onBoth(
    (catalog) =>
      catalog.finish(catalog.tables(fetched), [
        NOT_COMPARED_QUERY,
        builtIns,
        ...(catalog === publisher
          ? [only(sharing.length > 0, sharedNeedsQuery(sharing))]
          : [ROLES_QUERY, only(needsExtension, EXTENSIONS_QUERY)]),
      ]),
  );

  const schemas = { publisher: publisher.schema(), subscriber: subscriber.schema() };
  // A renamed table keeps the names of its indexes, which the subscriber may have on a table that was not asked for.
  const needed = [...schemas.publisher].flatMap((object) =>
    request.tables && hasIndex(object) && !schemas.subscriber.has(object.key) ? (object.slots?.[0] ?? []) : [],
  );
  const holders = needed.length ? await subscriber.session.read<{ oid: number }>(indexedTablesQuery(needed)) : [];
  const isRead = new Set([...fetched, ...inFull]);
  const unread = holders.flatMap(({ oid }) => subscriber.nameOf(oid) ?? []).filter((name) => !isRead.has(name));
  if (unread.length) return readSchemas(sessions, { ...request, inFull: [...request.inFull, ...unread] });

  const others = (side: Side, rows: unknown[] = []): Reading['notCompared'] =>
    (rows as NotCompared[]).map((row) => ({ ...row, side }));
  return {
    ...schemas,
    versions,
    equalTables: [...equal],
    sharedNeeds: (shared as { address: string }[]).flatMap(({ address }) => publisher.resolve(address)),
    abilities: abilitiesOf(versions.subscriber, [roles, extensions, older, newer]),
    notCompared: [...others('publisher', publisherOthers), ...others('subscriber', subscriberOthers)],
  };
}
