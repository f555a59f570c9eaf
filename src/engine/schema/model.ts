import { append } from '../../core/collections';
import { quoteIdent } from '../../core/names';

export type KindName =
  | 'schema'
  | 'extension'
  | 'collation'
  | 'enum'
  | 'domain'
  | 'domain constraint'
  | 'composite type'
  | 'range type'
  | 'function'
  | 'aggregate'
  | 'operator'
  | 'cast'
  | 'text search parser'
  | 'text search template'
  | 'text search dictionary'
  | 'text search configuration'
  | 'foreign data wrapper'
  | 'server'
  | 'user mapping'
  | 'published table'
  | 'sequence'
  | 'sequence owner'
  | 'table'
  | 'column'
  | 'default'
  | 'not null'
  | 'identity'
  | 'inheritance'
  | 'constraint'
  | 'foreign key'
  | 'index'
  | 'index attachment'
  | 'replica identity'
  | 'cluster'
  | 'statistics'
  | 'view'
  | 'materialized view'
  | 'materialized view data'
  | 'trigger'
  | 'rule'
  | 'policy'
  | 'row security'
  | 'event trigger';

export interface Grant {
  /** Null is PUBLIC. */
  grantee: string | null;
  privilege: string;
  grantable: boolean;
  column?: string | null;
}

/** One fact of a schema. Columns, defaults, constraints and the like are objects of their own, so each can move alone. */
export interface SchemaObject<Props = object, Facts = object> {
  kind: KindName;
  /** The same on both servers. It holds names, never OIDs. */
  key: string;
  name: string;
  /** How DROP, COMMENT ON and ALTER name it, such as `TRIGGER audit ON public.orders`. */
  target: string;
  /** What is compared. */
  props: Props;
  /** What is known but not compared. */
  facts: Facts;
  /** The object that it is part of, and is dropped with. */
  parent?: string;
  /** The qualified name of the table or view that it is, or hangs on. */
  relation?: string;
  needs: string[];
  /** Names that it cannot share with objects of other kinds. */
  slots?: string[];
  comment?: string;
  owner?: string;
  /** Other than the owner's. */
  grants?: Grant[];
}

export const relationKey = (relation: string): string => `relation ${relation}`;

/** The key of something that a relation has by name: a column, its default, a constraint. */
export const memberKey = (kind: KindName, relation: string, name: string): string =>
  `${kind} ${relation}.${quoteIdent(name)}`;

export class Schema {
  private readonly objects = new Map<string, SchemaObject>();
  private readonly byRelation = new Map<string, SchemaObject[]>();
  private readonly byParent = new Map<string, SchemaObject[]>();
  private byNeed?: Map<string, SchemaObject[]>;

  constructor(objects: Iterable<SchemaObject>) {
    for (const object of objects) {
      this.objects.set(object.key, object);
      if (object.relation) append(this.byRelation, object.relation, object);
      if (object.parent) append(this.byParent, object.parent, object);
    }
  }

  [Symbol.iterator](): Iterator<SchemaObject> {
    return this.objects.values();
  }

  has(key: string): boolean {
    return this.objects.has(key);
  }

  /** A key starts with its kind, which is what lets the caller name the type. */
  get<T extends SchemaObject = SchemaObject>(key: string | undefined): T | undefined {
    return this.objects.get(key ?? '') as T | undefined;
  }

  on<T extends SchemaObject = SchemaObject>(relation: string | undefined, kind?: KindName): T[] {
    return (this.byRelation.get(relation ?? '') ?? []).filter((object) => !kind || object.kind === kind) as T[];
  }

  children(key: string): SchemaObject[] {
    return this.byParent.get(key) ?? [];
  }

  dependents(key: string): SchemaObject[] {
    if (!this.byNeed) {
      this.byNeed = new Map();
      for (const object of this) for (const need of object.needs) append(this.byNeed, need, object);
    }
    return this.byNeed.get(key) ?? [];
  }
}
