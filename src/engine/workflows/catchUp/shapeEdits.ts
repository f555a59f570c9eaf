import { closure, unique } from '../../../core/collections';
import { quoteIdent, quoteLiteral } from '../../../core/names';
import type { Session } from '../../connection/session';
import { memberKey, relationKey, Schema, type SchemaObject } from '../../schema/model';
import {
  type Column,
  columnsOf,
  familyOf,
  fillsItself,
  identityOf,
  isKey,
  keysOf,
  parentLinks,
  partitionRoot,
  partOf,
  primaryKeyOf,
  type Table,
} from '../../schema/tables';
import { tidy } from '../../schema/tidy';
import type { Shape } from '../../stepping/backlog';

/** A column as a Relation message describes it, with its type spelled out. */
export interface SentColumn {
  name: string;
  type: string;
  key: boolean;
}

/** Type OIDs in the stream are the publisher's. A type that it has since dropped can only be held as text. */
export async function sentColumnsOf(
  publisher: Session,
  shapes: readonly Shape[],
): Promise<(shape: Shape) => SentColumn[]> {
  const types = unique(
    shapes.flatMap(({ relation }) => relation.columns.map(({ typeOid, typmod }) => `(${typeOid}::oid, ${typmod})`)),
  );
  const [rows = []] = await publisher.readBatch([
    'SET LOCAL quote_all_identifiers = on',
    `SELECT oid || ' ' || typmod AS id, nullif(format_type(oid, typmod), '???') AS name FROM (VALUES ${['(0::oid, 0)', ...types].join(', ')}) t(oid, typmod)`,
  ]);
  const names = new Map(
    (rows as { id: string; name: string | null }[]).map(({ id, name }) => [id, tidy(name ?? 'text')]),
  );
  return ({ relation }) =>
    relation.columns.map(({ name, key, typeOid, typmod }) => ({
      name,
      key,
      type: names.get(`${typeOid} ${typmod}`) ?? 'text',
    }));
}

/** Changes a model of the subscriber's schema, one stage of a catch-up at a time. */
export class ShapeEdits {
  private copy?: Map<string, SchemaObject>;

  constructor(
    readonly before: Schema,
    private readonly wanted: Schema,
  ) {}

  /** Most shapes fit as they are, so the schema is copied only for the first edit. */
  private get objects(): Map<string, SchemaObject> {
    return (this.copy ??= new Map([...this.before].map((object) => [object.key, object])));
  }

  get after(): Schema {
    return this.copy ? new Schema(this.copy.values()) : this.before;
  }

  private family(table: string): string[] {
    return familyOf(this.before, table);
  }

  /** The table that a column comes from, or will: it can only be changed there, and then changes in all of that table's heirs. */
  originOf(table: string, name: string): string {
    const from = parentLinks(this.before, table).find(
      ({ props, facts }) =>
        props.bound ?? [this.before, this.wanted].some((schema) => schema.has(memberKey('column', facts.parent, name))),
    );
    return from ? this.originOf(from.facts.parent, name) : table;
  }

  sharing(table: string, name: string): string[] {
    return this.family(this.originOf(table, name));
  }

  private put(object: SchemaObject): void {
    this.objects.set(object.key, { ...object, owner: undefined, grants: undefined });
  }

  /** For a table that came and went within the backlog: its rows still need somewhere to be ignored. */
  addTable(table: string): void {
    const props: Table['props'] = {
      partitionKey: null,
      unlogged: false,
      options: null,
      accessMethod: null,
      ofType: null,
      server: null,
      foreignOptions: null,
    };
    this.put({
      kind: 'table',
      key: relationKey(table),
      name: table,
      target: `TABLE ${table}`,
      relation: table,
      props,
      facts: {},
      needs: [],
    });
  }

  /** `finalName` is what the publisher calls the column today. Its old rows show there what ours must get. */
  addColumn(table: string, { name, type }: SentColumn, finalName: string): void {
    const root = this.originOf(table, name);
    for (const relation of this.family(root).filter((each) => !this.before.has(memberKey('column', each, name)))) {
      const today = this.wanted.get<Column>(memberKey('column', table, finalName));
      const sameType = today?.props.type === type ? today : undefined;
      const missingValue = today?.facts.missingValue ?? null;
      const column: Column = {
        kind: 'column',
        key: memberKey('column', relation, name),
        name: `${relation}.${quoteIdent(name)}`,
        target: `COLUMN ${relation}.${quoteIdent(name)}`,
        parent: relationKey(relation),
        relation,
        needs: [relationKey(relation)],
        props: {
          type,
          collation: sameType?.props.collation ?? null,
          generated: null,
          expression: null,
          storage: null,
          compression: null,
          statistics: null,
          options: null,
          foreignOptions: null,
        },
        facts: {
          column: name,
          position: today?.facts.position ?? 2000,
          local: relation === root,
          baseType: sameType?.facts.baseType ?? type,
          defaultStorage: 'PLAIN',
          missingValue,
        },
      };
      this.put(column);
      if (missingValue === null) continue;
      // Rows of the old shape in the same transaction must get it too, so it stays the default until the end.
      const facts = { column: name, volatile: false };
      this.put({
        ...column,
        kind: 'default',
        key: memberKey('default', relation, name),
        parent: column.key,
        needs: [column.key],
        props: { expression: quoteLiteral(missingValue) },
        facts,
      });
    }
  }

  retype(table: string, { name, type }: SentColumn): void {
    const today = this.wanted.get<Column>(memberKey('column', table, name));
    const baseType = today?.props.type === type ? today.facts.baseType : type;
    for (const relation of this.sharing(table, name)) {
      const column = this.before.get<Column>(memberKey('column', relation, name));
      if (!column) continue;
      const collation = today?.props.type === type ? today.props.collation : null;
      this.objects.set(column.key, {
        ...column,
        props: { ...column.props, type, collation },
        facts: { ...column.facts, baseType },
      });
      // What uses the column is made again, and its old text may not fit the new type.
      for (const { key } of today?.props.type === type ? this.before.dependents(column.key) : []) {
        const [own, goal] = [this.before.get(key), this.wanted.get(key)];
        if (own && goal && own.kind !== 'not null' && goal.needs.every((need) => this.objects.has(need)))
          this.objects.set(key, { ...goal, owner: own.owner, grants: own.grants });
      }
    }
  }

  /** Lets in rows that bring their own value for a generated column. One that is emptied by this loses its NOT NULL. */
  dropExpression({ relation = '', facts }: Column, isEmptied: boolean): void {
    for (const table of this.sharing(relation, facts.column)) {
      if (isEmptied) this.remove(memberKey('not null', table, facts.column));
      const column = this.before.get<Column>(memberKey('column', table, facts.column));
      if (column)
        this.objects.set(column.key, { ...column, props: { ...column.props, generated: null, expression: null } });
    }
  }

  /** Lets rows that lack the column in. */
  relax(column: Column): void {
    if (fillsItself(this.before, column) || !partOf(this.before, column, 'not null')) return;
    for (const relation of this.sharing(column.relation ?? '', column.facts.column))
      this.remove(memberKey('not null', relation, column.facts.column));
  }

  /** Gives false, and leaves the column, while something outside its table still uses it. */
  drop(column: Column): boolean {
    const keys = this.sharing(column.relation ?? '', column.facts.column).map((relation) =>
      memberKey('column', relation, column.facts.column),
    );
    const users = [...closure(keys, (key) => keysOf(this.before.dependents(key)))].flatMap(
      (key) => this.before.get(key) ?? [],
    );
    if (users.some(({ kind }) => /view|function|trigger|policy|rule|published table/.test(kind))) return false;
    for (const key of keys) this.remove(key);
    return true;
  }

  private remove(key: string): void {
    for (const each of closure([key], (other) => keysOf(this.before.dependents(other)))) this.objects.delete(each);
  }

  /** Gives the subscriber the key that the rows are now identified by, if it cannot find them by its own. */
  rekey(table: string, sent: readonly SentColumn[], full: boolean): void {
    const keys = sent.filter(({ key }) => key).map(({ name }) => name);
    const identity = identityOf(this.after, table);
    const own = Array.isArray(identity) ? identity : primaryKeyOf(this.after, table);
    const goal = identityOf(this.wanted, table);
    const isSent = (columns: string[]): boolean =>
      columns.length === keys.length && columns.every((name) => keys.includes(name));
    if (full || !keys.length || (own && isSent(own)) || !Array.isArray(goal) || !isSent(goal)) return;
    // A key that the root has, or gets, is every partition's.
    const root = partitionRoot(this.before, table);
    const isShared = [this.before, this.wanted].some((schema) => primaryKeyOf(schema, root));
    for (const relation of this.family(isShared ? root : table)) {
      for (const { key } of this.before.on(relation).filter(isKey)) this.remove(key);
      const needed = closure(keysOf(this.wanted.on(relation).filter(isKey)), (key) => [
        ...(this.wanted.get(key)?.needs ?? []).filter((need) => !this.objects.has(need)),
        ...keysOf(this.wanted.children(key).filter(({ kind }) => kind === 'index attachment')),
      ]);
      for (const key of needed) {
        const object = this.wanted.get(key);
        if (object) this.put(object);
      }
    }
  }

  columns(table: string): Column[] {
    return columnsOf(this.before, table);
  }
}
