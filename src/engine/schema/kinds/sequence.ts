import { dollarQuote, quoteIdent, quoteLiteral } from '../../../core/names';
import { words } from '../clauses';
import { columnName, isNotInternal, isUserObject, qualified } from '../fragments';
import { defineKind, type Migration, type Statements } from '../kind';
import { memberKey, relationKey, type SchemaObject } from '../model';

export interface SequenceOptions {
  start: string;
  increment: string;
  min: string;
  max: string;
  cache: string;
  cycle: boolean;
}

export const SEQUENCE_OPTIONS = {
  start: 'seqstart',
  increment: 'seqincrement',
  min: 'seqmin',
  max: 'seqmax',
  cache: 'seqcache',
  cycle: 'seqcycle',
};

export function pickOptions({ start, increment, min, max, cache, cycle }: SequenceOptions): SequenceOptions {
  return { start, increment, min, max, cache, cycle };
}

export function optionClauses(options: SequenceOptions): string[] {
  return [
    `START WITH ${options.start}`,
    `INCREMENT BY ${options.increment}`,
    `MINVALUE ${options.min}`,
    `MAXVALUE ${options.max}`,
    `CACHE ${options.cache}`,
    options.cycle ? 'CYCLE' : 'NO CYCLE',
  ];
}

/** New bounds must hold the current value, so a sequence that has not reached them moves forward to them first. */
export function enterBounds(name: string, from: SequenceOptions, to: SequenceOptions): Statements {
  const ascending = BigInt(to.increment) > 0n;
  if (ascending ? BigInt(to.min) <= BigInt(from.min) : BigInt(to.max) >= BigInt(from.max)) return [];
  const [bound, before] = ascending ? [to.min, '<'] : [to.max, '>'];
  const outside = BigInt(bound) > BigInt(from.max) || BigInt(bound) < BigInt(from.min);
  return [
    outside && `ALTER SEQUENCE ${name} ${ascending ? 'MAXVALUE' : 'MINVALUE'} ${bound}`,
    `DO ${dollarQuote(`BEGIN PERFORM pg_catalog.setval(${quoteLiteral(name)}, ${bound}, false) FROM ${name} WHERE last_value ${before} ${bound}; END`)}`,
  ];
}

interface SequenceProps extends SequenceOptions {
  type: string;
  unlogged: boolean;
}

const setPersistence = (name: string, { unlogged }: SequenceProps): string =>
  `ALTER SEQUENCE ${name} SET ${unlogged ? 'UNLOGGED' : 'LOGGED'}`;

/** From 15, a table that becomes logged or unlogged takes along the sequences that it owns. */
export const restorePersistence = (table: string, unlogged: boolean, migration: Migration): string[] =>
  (migration.version >= 15 ? migration.current.dependents(table) : []).flatMap(({ kind, parent = '' }) => {
    const owned = kind === 'sequence owner' ? migration.target.get<SchemaObject<SequenceProps>>(parent) : undefined;
    return owned && !migration.creating(parent) && owned.props.unlogged !== unlogged
      ? setPersistence(owned.name, owned.props)
      : [];
  });

export const sequence = defineKind<SequenceProps & { name: string }, SequenceProps>({
  name: 'sequence',
  section: 'pre-data',
  grantAs: 'SEQUENCE',
  source: ({ common }) => ({
    catalog: 'pg_class',
    from: "pg_sequence JOIN pg_class c ON c.oid = seqrelid AND c.relkind = 'S'",
    where: `${isUserObject('pg_class', 'c.oid', 'relnamespace')} AND ${isNotInternal('pg_class', 'c.oid')}`,
    oid: 'c.oid',
    deparsed: { name: qualified('relnamespace', 'relname'), type: 'format_type(seqtypid, NULL)' },
    // From 15 on, the sequence of an unlogged table is unlogged too.
    plain: { ...SEQUENCE_OPTIONS, unlogged: common >= 15 ? "relpersistence = 'u'" : 'false' },
    owner: 'relowner',
    acl: 'relacl',
  }),
  build: (row) => ({
    name: row.name,
    slots: [row.name],
    props: { ...pickOptions(row), type: row.type, unlogged: row.unlogged },
    facts: {},
  }),
  // The tie to its column is the sequence owner's.
  keepsNeed: (need) => need.startsWith('schema '),
  create: ({ name, props }) => [
    words('CREATE', props.unlogged && 'UNLOGGED', `SEQUENCE ${name} AS ${props.type}`, ...optionClauses(props)),
  ],
  alter: ({ props: from }, { name, props: to }) => [
    ...enterBounds(name, from, to),
    words(`ALTER SEQUENCE ${name} AS ${to.type}`, ...optionClauses(to)),
    from.unlogged !== to.unlogged && setPersistence(name, to),
  ],
  loses: (from, to) => (to ? undefined : `the value of sequence ${from.name}`),
});

export const sequenceOwner = defineKind<{ name: string; table: string; column: string }, { column: string }>({
  name: 'sequence owner',
  section: 'pre-data',
  source: () => ({
    catalog: 'pg_class',
    property: true,
    from: `pg_sequence JOIN pg_class c ON c.oid = seqrelid AND c.relkind = 'S',
      LATERAL (SELECT refobjid, refobjsubid FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = seqrelid
               AND refclassid = 'pg_class'::regclass AND deptype = 'a' LIMIT 1) d`,
    where: isUserObject('pg_class', 'c.oid', 'relnamespace'),
    oid: 'c.oid',
    deparsed: { name: qualified('relnamespace', 'relname'), table: 'refobjid::regclass::text' },
    plain: { column: columnName('refobjid', 'refobjsubid') },
  }),
  build: ({ name, table, column }) => ({
    name,
    parent: `sequence ${name}`,
    needs: [relationKey(table), memberKey('column', table, column)],
    props: { column: `${table}.${quoteIdent(column)}` },
    facts: {},
  }),
  create: ({ name, props, parent, needs }, { target }) => {
    // The two must have one owner, and a new sequence belongs to whoever runs the script.
    const owner = target.get(needs.find((need) => need.startsWith('relation ')))?.owner;
    return [
      owner && owner !== target.get(parent)?.owner && `ALTER SEQUENCE ${name} OWNER TO ${quoteIdent(owner)}`,
      `ALTER SEQUENCE ${name} OWNED BY ${props.column}`,
    ];
  },
  drop: ({ name }) => [`ALTER SEQUENCE ${name} OWNED BY NONE`],
});
