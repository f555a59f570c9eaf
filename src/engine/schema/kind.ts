import type { Hazard } from '../plan/plan';
import type { KindName, Schema, SchemaObject } from './model';

export type Section = 'pre-data' | 'post-data';

export interface Statement {
  sql: string;
  hazards?: Hazard[];
  /**
   * concurrently: outside a transaction, and allowed to wait, since its lock stalls nobody.
   * alone: committed before anything else runs. later: after the transaction that it would otherwise be part of.
   */
  mode?: 'concurrently' | 'alone' | 'later';
  /** For a concurrent one: the same without CONCURRENTLY. */
  plain?: string;
  /** For one that is written so only to run safely: what a reader is shown in its place, if anything. */
  shown?: string[];
  /** What it makes half-way, and would go on rejecting writes if the rest failed. `exists` is a query that says so. */
  leftover?: { exists: string; drop: string };
}

export type Statements = (Statement | string | false | null | undefined)[];

/** What the objects of a migration can know about each other. */
export interface Migration {
  current: Schema;
  target: Schema;
  /** The subscriber's major version. */
  version: number;
  /** True also for an object that is dropped and made again. */
  creating(key: string): boolean;
  dropping(key: string): boolean;
}

export interface Context extends Migration {
  /** Apply may be writing to the relation, and no transaction is open, so the gentle forms are both needed and possible. */
  live(relation: string | undefined): boolean;
}

export type Verb = 'create' | 'alter' | 'drop';

/** Order beyond what pg_depend says. `create` stands for alter too. */
export interface Order {
  afterCreating?: string[];
  afterDropping?: string[];
  /** It may name one of the object's own needs. */
  beforeCreating?: string[];
}

export interface Versions {
  version: number;
  /** The older of the two servers, for details that only count when both have them. */
  common: number;
}

/** Where a kind's objects are in the catalogs. The digest and the full read are both built from this. */
export interface Source {
  catalog: string;
  from: string;
  where?: string;
  /** A cheap FROM and WHERE that has a row whenever the kind has an object. */
  onlyIf?: string;
  oid: string;
  /** A column's number. */
  subid?: string;
  /** The relation that the object belongs to. */
  relation?: string;
  /** Other catalog entries that stand for the same object, as [catalog, oid]. */
  aliases?: [string, string][];
  /** Fields that hold SQL or quoted names. */
  deparsed?: Record<string, string>;
  plain?: Record<string, string>;
  /** Plain fields that do not count as a difference. */
  facts?: Record<string, string>;
  owner?: string;
  acl?: string;
  /** It is a property of another catalog entry, and so has no address, comment or dependencies of its own. */
  property?: boolean;
}

export interface RelationName {
  /** Qualified and quoted. */
  name: string;
  /** Quoted. */
  schema: string;
  /** Neither qualified nor quoted. */
  bareName: string;
  isTable: boolean;
}

type Built<Props, Facts> = Pick<SchemaObject<Props, Facts>, 'name' | 'props' | 'facts'> &
  Partial<Pick<SchemaObject, 'key' | 'target' | 'parent' | 'needs' | 'slots'>>;

export interface Kind<Row = never, Props = object, Facts = object, T = SchemaObject<Props, Facts>> {
  name: KindName;
  source(versions: Versions): Source;
  /** The key defaults to kind and name, the target to the kind in capitals and the name, the parent to the relation. */
  build(row: Row, relation: RelationName): Built<Props, Facts>;
  /** Chooses among the dependencies that pg_depend lists. */
  keepsNeed?(need: string, object: T): boolean;

  create(object: T, context: Context): Statements;
  /** Follows the creation, also when a carrier did that. */
  finish?(object: T, context: Context): Statements;
  /** The default is DROP and the target. */
  drop?(object: T, context: Context): Statements;
  /** Without this, or when `alterable` says no, a changed object is dropped and made again. */
  alter?(from: T, to: T, context: Context): Statements;
  alterable?(from: T, to: T, version: number): boolean;
  /** Does altering it convert stored values? If so, which dependents must be out of the way meanwhile? */
  converts?(from: T, to: T): boolean;
  disturbs?(from: T, to: T, dependent: SchemaObject): boolean;
  /**
   * The object whose statement does this one's work too, as CREATE TABLE does a column's. A part is dropped by its
   * parent's statement unless this gives the part's own key.
   */
  carrier?(object: T, verb: Verb, migration: Migration): string | undefined;
  order?(object: T, verb: Verb, migration: Migration): Order;

  /** `needed` is pre-data that copy and apply rely on; plain pre-data moves to post-data if it depends on that. */
  section: Section | 'needed' | ((object: T, migration: Migration) => Section | 'needed');
  /** What is lost by turning `from` into `to`, or by dropping it. */
  loses?(from: T, to: T | undefined, version: number): string | undefined;
  /** It can reject rows, so its removal belongs in pre-data. */
  restricts?(object: T): boolean;
  /** Columns may be of it, so when it is replaced it steps aside under another name until they are converted. */
  asideAs?: string;
  /** What comes with it under a name of its own, and so must step aside too. Each is an ALTER's target, with its bare name. */
  companions?(object: T): [string, string][];
  /** An object that must be made again for this one to be created or altered. */
  replaces?(object: T, from: T | undefined, migration: Migration): string | undefined;
  /** What the server drops with it, though pg_depend does not say so, and must be made again. */
  takesAlong?(object: T, migration: Migration): string[];
  /** The subscriber's own, and never a difference. It is read only so that DDL can get around it. */
  uncompared?: true;
  /** The oldest version that can have the object, and the feature that is the reason. */
  requires?(object: T, schema: Schema): [number, string] | false | undefined;
  roles?(object: T): string[];
  /** How GRANT names its kind, and what PUBLIC may do with a new one. */
  grantAs?: string;
  publicPrivilege?: string;
}

/** Checks a kind against its own row and property types, then lets it sit in one list with the others. */
export function defineKind<Row, Props extends object, Facts extends object = object>(
  kind: Kind<Row, Props, Facts>,
): Kind {
  return kind as unknown as Kind;
}
