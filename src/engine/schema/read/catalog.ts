import { closure, groupBy, unique } from '../../../core/collections';
import { required, type Side } from '../../../core/error';
import { qualify, quoteIdent } from '../../../core/names';
import { beginRead, type Session } from '../../connection/session';
import type { Kind, RelationName, Source } from '../kind';
import { KINDS } from '../kinds';
import { memberKey, relationKey, Schema, type SchemaObject } from '../model';
import { defaultGrants } from '../privileges';
import { tidy } from '../tidy';
import {
  digestQuery,
  EXTENSION_MEMBERS,
  objectQuery,
  type ObjectRow,
  oidArray,
  presenceQuery,
  type RelationRow,
  relationsQuery,
} from './queries';

const PG_CLASS = 1259;
const PG_TYPE = 1247;

/** The kinds that a view or materialized view is, or can have. */
const ON_VIEWS = /view|^(default|index|cluster|statistics|trigger|rule)$/;

export interface Relation extends RelationName, Omit<RelationRow, 'name' | 'schema'> {
  digest?: string;
}

interface Reader {
  kind: Kind;
  source: Source;
}

interface Entry {
  object: SchemaObject;
  kind: Kind;
  addresses: string[];
  references: string[];
  /** The object with its dependencies. */
  resolved?: SchemaObject;
}

function toEntry({ kind, source }: Reader, row: ObjectRow, relation: Relation | undefined): Entry {
  for (const field in source.deparsed) {
    const value = row[field];
    row[field] = typeof value === 'string' ? tidy(value) : Array.isArray(value) ? value.map(tidy) : value;
  }
  const built = kind.build(row as never, relation as Relation);
  const key = built.key ?? `${kind.name} ${built.name}`;
  const owning = relation && relationKey(relation.name);
  const object: SchemaObject = {
    kind: kind.name,
    key,
    name: built.name,
    target: built.target ?? `${kind.name.toUpperCase()} ${built.name}`,
    props: built.props,
    facts: built.facts,
    parent: built.parent ?? (owning === key ? undefined : owning),
    relation: relation?.name,
    needs: built.needs ?? [],
    slots: built.slots,
    comment: row.comment ?? undefined,
    owner: row.owner,
    grants: source.acl ? (row.grants ?? defaultGrants(kind)) : undefined,
  };
  return { object, kind, addresses: row.addresses ?? [], references: row.references ?? [] };
}

/** How a reading begins and ends, and how its queries are sent. */
export interface Access {
  begin: string;
  end: string;
  query: (sql: (relations: string) => string, relations?: readonly number[]) => string;
}

const READ_ONLY: Access = {
  begin: beginRead(),
  end: 'COMMIT',
  query: (sql, relations = []) => sql(oidArray(relations)),
};

/** One side's catalogs, read in a few rounds within one snapshot. Tables are only read in full on request. */
export class Catalog {
  readonly relations = new Map<string, Relation>();
  private readonly byOid = new Map<number, Relation>();
  private readonly entries: Entry[] = [];
  private readonly extensionOf = new Map<string, string>();
  private readonly keys = new Map<string, string>();
  private readers: Reader[];

  constructor(
    readonly session: Session,
    otherVersion: number,
    side: Side,
    private readonly access = READ_ONLY,
  ) {
    const versions = { version: session.version, common: Math.min(session.version, otherVersion) };
    this.readers = KINDS.filter(({ uncompared }) => !uncompared || side === 'subscriber').map((kind) => ({
      kind,
      source: kind.source(versions),
    }));
  }

  async begin(withNotable: boolean): Promise<void> {
    const [relations = [], members = [], presence = []] = await this.session.batch([
      this.access.begin,
      'SET LOCAL quote_all_identifiers = on',
      "SET LOCAL work_mem = '64MB'",
      ...[relationsQuery(withNotable), EXTENSION_MEMBERS, presenceQuery(this.readers.map(({ source }) => source))].map(
        (sql) => this.access.query(() => sql),
      ),
    ]);
    const [{ present }] = presence as [{ present: (boolean | null)[] }];
    this.readers = this.readers.filter((_reader, i) => present[i]);
    for (const row of relations as RelationRow[]) {
      const relation = { ...row, name: qualify(row), schema: quoteIdent(row.schema), bareName: row.name };
      this.relations.set(relation.name, relation);
      this.byOid.set(row.oid, relation);
      for (const type of row.types) this.keys.set(`${PG_TYPE}.${type}`, relationKey(relation.name));
      this.keys.set(`${PG_CLASS}.${row.oid}`, relationKey(relation.name));
    }
    for (const { address, extension } of members as { address: string; extension: string }[])
      this.extensionOf.set(address, extension);
  }

  tables(names: Iterable<string> = this.relations.keys()): Relation[] {
    return [...names].flatMap((name) => this.relations.get(name) ?? []).filter((relation) => relation.isTable);
  }

  nameOf(oid: number): string | undefined {
    return this.byOid.get(oid)?.name;
  }

  /** The tables joined to these by inheritance, at any distance. */
  family(names: Iterable<string>, only?: 'below'): string[] {
    const down = this.tables().flatMap(({ oid, parents }) => (parents ?? []).map((parent) => [parent, oid] as const));
    const edges = only ? down : [...down, ...down.map(([parent, child]) => [child, parent] as const)];
    const neighbours = groupBy(edges, ([from]) => from);
    const oids = closure(
      this.tables(names).map(({ oid }) => oid),
      (oid) => (neighbours.get(oid) ?? []).map(([, to]) => to),
    );
    return [...oids].flatMap((oid) => this.nameOf(oid) ?? []);
  }

  /** Reads all that is not part of a table, and a digest of each of `tables`. */
  async readOutline(tables: Relation[], privileges: boolean): Promise<void> {
    const views = [...this.relations.values()].filter((relation) => !relation.isTable);
    const readers = this.readers.filter(
      ({ kind, source }) => !source.relation || (views.length && ON_VIEWS.test(kind.name)),
    );
    const sources = this.tableReaders()
      .filter(({ kind }) => !kind.uncompared)
      .map(({ kind, source }) => ({ ...source, seed: KINDS.indexOf(kind) }));
    const digests = tables.length
      ? [
          digestQuery(
            sources,
            tables.map(({ oid }) => oid),
            privileges,
          ),
        ]
      : [];
    const [rows = []] = await this.readObjects(readers, views, digests);
    for (const { relation, digest } of rows as { relation: number; digest: string }[]) {
      required(this.byOid.get(relation), 'the table of a digest').digest = digest;
    }
  }

  /** Reads `tables` in full, runs `queries`, and ends the transaction. */
  finish(tables: Relation[], queries: string[]): Promise<unknown[][]> {
    return this.readObjects(tables.length ? this.tableReaders() : [], tables, [...queries, this.access.end]);
  }

  private tableReaders(): Reader[] {
    return this.readers.filter(({ kind, source }) => source.relation && !kind.name.includes('view'));
  }

  private async readObjects(readers: Reader[], relations: Relation[], more: string[]): Promise<unknown[][]> {
    const oids = relations.map(({ oid }) => oid);
    const results = await this.session.batch([
      ...readers.map(({ source }) => this.access.query((array) => objectQuery(source, array), oids)),
      ...more,
    ]);
    for (const [i, reader] of readers.entries()) {
      for (const row of results[i] as ObjectRow[]) this.add(toEntry(reader, row, this.byOid.get(row.relationOid ?? 0)));
    }
    return results.slice(readers.length);
  }

  /** Takes over what an earlier reading found, and need not be read again. */
  keep(earlier: Catalog, isCurrent: (object: SchemaObject) => boolean): void {
    for (const entry of earlier.entries.filter(({ object }) => isCurrent(object))) this.add(entry);
  }

  private add(entry: Entry): void {
    this.entries.push(entry);
    for (const address of entry.addresses) this.keys.set(address, entry.object.key);
  }

  /** The objects read so far, without their dependencies, each with where it is in this server's catalogs. */
  outline(): Map<string, Pick<Entry, 'object' | 'addresses'>> {
    return new Map(this.entries.map((entry) => [entry.object.key, entry]));
  }

  tableAddress({ oid }: Relation): string {
    return `${PG_CLASS}.${oid}`;
  }

  /** The keys that an address stands for. A column brings its table along, which may be all that was read. */
  resolve(reference: string): string[] {
    const [, address = '', oid, column] = /^(\d+\.(\d+))(?:\.(.*))?$/s.exec(reference) ?? [];
    const key = this.keys.get(this.extensionOf.get(address) ?? address);
    const relation = column === undefined ? undefined : this.byOid.get(Number(oid));
    return key === undefined ? [] : relation?.isTable ? [key, memberKey('column', relation.name, column ?? '')] : [key];
  }

  schema(): Schema {
    return new Schema(
      this.entries.map((entry) => {
        if (entry.resolved) return entry.resolved;
        const { object, kind, references } = entry;
        const listed = references
          .flatMap((reference) => this.resolve(reference))
          .filter((need) => kind.keepsNeed?.(need, object) ?? true);
        const needs = unique([...(object.parent ? [object.parent] : []), ...object.needs, ...listed]);
        return (entry.resolved = { ...object, needs: needs.filter((need) => need !== object.key).sort() });
      }),
    );
  }
}

/** Every object of a database, with every table in full. */
export function readWholeSchema(session: Session, otherVersion = session.version): Promise<Schema> {
  return session.rollingBack(async () => {
    const catalog = new Catalog(session, otherVersion, 'publisher');
    await catalog.begin(false);
    await catalog.readOutline([], false);
    await catalog.finish(catalog.tables(), []);
    return catalog.schema();
  });
}
