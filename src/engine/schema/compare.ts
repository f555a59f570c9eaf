import { closure, compareText } from '../../core/collections';
import { qualify } from '../../core/names';
import { adviseIdentity, describeAdvice } from '../model/advice';
import { judgeDifference, type Setting } from '../model/differences';
import type { Replication } from '../model/route';
import { judgeRoutes } from '../model/rules';
import { words } from './clauses';
import { type Difference, type Risk, severity } from './difference';
import { kindOf, rankOf } from './kinds';
import { relationKey, Schema, type SchemaObject } from './model';
import { whyUnsupported } from './read/abilities';
import type { Reading } from './read/reading';
import { isSame, sameDefinition } from './sameness';
import { publishedPart, type Scoped, wholeDatabase, withoutNamesakes } from './scope';
import { type Column, columnsOf, isUnlogged, keysOf, parentLinks } from './tables';
export interface CompareRequest {
  wholeDatabase: boolean;
  /** Without it, every table that the publisher has is judged as if it were published. */
  replication?: Replication;
  privileges: boolean;
}

export interface Comparison extends Scoped {
  reading: Reading;
  request: CompareRequest;
  current: Schema;
  /** Worst first. The parts of a missing or extra object are not listed apart. */
  differences: Difference[];
  risks: Risk[];
  /** Wanted objects that the subscriber cannot have, with the reason. */
  unsupported: ReadonlyMap<string, string>;
}

function settingFor(reading: Reading, { wanted }: Scoped, { replication, privileges }: CompareRequest): Setting {
  const received = new Map(replication?.tables.map((table) => [qualify(table), table]));
  const receives: Setting['receives'] = (relation = '') => {
    if (!replication) {
      const table = reading.publisher.get(relationKey(relation));
      return table?.kind === 'table' ? { operations: ['insert', 'update', 'delete'], under: relation } : undefined;
    }
    const own = received.get(relation);
    if (own) return { operations: own.operations, under: relation };
    const link = parentLinks(reading.publisher, relation).find(({ props }) => props.bound);
    // An unlogged partition sends nothing.
    return link && !isUnlogged(reading.publisher, relation) ? receives(link.facts.parent) : undefined;
  };
  const columns = [...wanted].filter(({ kind, relation }) => kind === 'column' && receives(relation));
  const types = closure([...keysOf(columns), ...reading.sharedNeeds], (key) => wanted.get(key)?.needs ?? []);
  // Whole-database scope does not find out what the equal tables use.
  const carriesValues = (type: string): boolean =>
    types.has(type) || (!reading.sharedNeeds.length && reading.equalTables.length > 0);
  return {
    current: reading.subscriber,
    publisher: reading.publisher,
    unsubscribed: replication?.unsubscribed,
    version: reading.versions.subscriber,
    wanted,
    // An older publisher is not asked for it.
    binary: Boolean(replication?.binary) && reading.versions.publisher >= 14,
    privileges,
    receives,
    carriesValues,
  };
}

/** Columns of the same type that only the subscriber has. Which, if any, it was is for the user to say. */
function renameCandidates(column: Column, reading: Reading): string[] | undefined {
  const candidates = columnsOf(reading.subscriber, column.relation).filter(
    (other) => !reading.publisher.has(other.key) && other.props.type === column.props.type,
  );
  return candidates.length ? candidates.map(({ facts }) => facts.column) : undefined;
}

export function compare(reading: Reading, request: CompareRequest): Comparison {
  const comparable = (schema: Schema): Schema =>
    [...schema].some((object) => kindOf(object).uncompared)
      ? new Schema([...schema].filter((object) => !kindOf(object).uncompared))
      : schema;
  const sides = { ...reading, publisher: comparable(reading.publisher), subscriber: comparable(reading.subscriber) };
  const scoped = request.wholeDatabase ? wholeDatabase(sides) : publishedPart(sides, request.replication?.tables ?? []);
  const { wanted, compared } = scoped;
  const current = withoutNamesakes(reading.subscriber, scoped);
  const setting = settingFor(reading, scoped, request);
  const unsupported = new Map<string, string>();
  const found: [SchemaObject, Difference][] = [];
  const add = (change: Difference['change'], object: SchemaObject, from?: SchemaObject, to?: SchemaObject): void => {
    const destroys = from && !(to && sameDefinition(from, to));
    found.push([
      object,
      {
        id: object.key,
        kind: object.kind,
        name: object.name,
        relation: object.relation,
        change,
        ...judgeDifference(change, from, to, setting),
        loses: destroys
          ? kindOf(from).loses?.(from, to?.kind === from.kind ? to : undefined, reading.versions.subscriber)
          : undefined,
        unsupported: unsupported.get(object.key),
        possiblyRenamedFrom:
          !from && object.kind === 'column' ? renameCandidates(object as Column, reading) : undefined,
      },
    ]);
  };
  for (const to of wanted) {
    const from = current.get(to.key);
    if (from && isSame(from, to, request.privileges)) continue;
    const reason = whyUnsupported(to, wanted, reading.abilities, request.privileges);
    if (reason) unsupported.set(to.key, reason);
    if (from) add('changed', to, from, to);
    else if (reason ?? (!to.parent || current.has(to.parent))) add('missing', to, undefined, to);
  }
  for (const from of current) {
    const isExtra = (key = ''): boolean => compared.has(key) && !wanted.has(key);
    // A materialized view may be populated on the subscriber alone.
    if (isExtra(from.key) && !isExtra(from.parent) && from.kind !== 'materialized view data') add('extra', from, from);
  }

  const byId = new Map(found.map(([, difference]) => [difference.id, difference]));
  const risks: Risk[] = [];
  for (const { route, faults } of judgeRoutes(reading, request.replication)) {
    for (const { about = [], identityOf: unidentified, rule, ...judgement } of faults) {
      const blamed = about.map((key) => byId.get(key)).find(Boolean);
      if (blamed && (severity(judgement.verdict) >= severity(blamed.verdict) || blamed.kind === 'constraint'))
        Object.assign(blamed, judgement);
      if (blamed) continue;
      const advice = unidentified === undefined ? undefined : adviseIdentity(route, unidentified);
      risks.push({
        ...judgement,
        reason: words(judgement.reason, unidentified && describeAdvice(advice, route)),
        relation: route.name,
        unidentified: rule === 'no identity' ? unidentified : undefined,
        advice,
      });
    }
  }
  found.sort(
    ([a, x], [b, y]) =>
      severity(y.verdict) - severity(x.verdict) ||
      compareText(a.relation ?? '', b.relation ?? '') ||
      rankOf(a) - rankOf(b) ||
      compareText(a.key, b.key),
  );
  risks.sort((a, b) => severity(b.verdict) - severity(a.verdict));
  return {
    ...scoped,
    reading,
    request,
    current,
    differences: found.map(([, difference]) => difference),
    risks,
    unsupported,
  };
}
