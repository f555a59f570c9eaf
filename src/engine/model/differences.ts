import { listSome, quoteLiteral } from '../../core/names';
import type { ReceivedTable } from '../catalog/publications';
import { convert } from '../schema/conversion';
import { Difference, Judgement, Verdict } from '../schema/difference';
import { DomainProps } from '../schema/kinds/domain';
import { EnumProps } from '../schema/kinds/enum';
import { IndexProps } from '../schema/kinds/index';
import { memberKey, Schema, SchemaObject } from '../schema/model';
import { changedAspects, sameDefinition } from '../schema/sameness';
import {
  Column,
  Constraint,
  familyOf,
  fillsItself,
  firesDuringApply,
  hasIndex,
  inheritedAs,
  isPartitioned,
  lineageOf,
  inheritedFrom,
  Inheritance,
  partOf,
  Table,
  Trigger,
  triggersAbove,
} from '../schema/tables';
import { hedged } from './arrival';

// What the apply worker does with each difference. test/postgres/verdicts.test.ts holds a real worker to every rule here.

export interface Setting {
  current: Schema;
  wanted: Schema;
  publisher: Schema;
  unsubscribed?: ReadonlySet<string>;
  /** The subscriber's. */
  version: number;
  binary: boolean;
  privileges: boolean;
  /** How rows reach a table, be it under its own name or an ancestor's; undefined if none do. */
  receives(relation: string | undefined): (Pick<ReceivedTable, 'operations'> & { under: string }) | undefined;
  /** Is a published column of this type? */
  carriesValues(type: string): boolean;
}

const judge = (verdict: Verdict, reason: string): Judgement => ({ verdict, reason });
const someRows = (reason: string): Judgement => judge('stops-on-some-rows', reason);
const silent = (reason: string): Judgement => judge('silently-changes-data', reason);

/** Its binary form is its text. */
function travelsAsText({ facts: { baseType } }: Column, schema: Schema): boolean {
  return (
    /^(text|bpchar|character( varying)?(\(\d+\))?|json|xml|name|.*\.citext)$/.test(baseType) ||
    schema.get(`type ${baseType}`)?.kind === 'enum'
  );
}

function judgeTypes(from: Column, to: Column, binary: boolean): Judgement | undefined {
  const [sent, stored] = [to.props.type, from.props.type];
  if (sent === stored) return undefined;
  const { rejects, alters } = convert(to.facts.baseType, from.facts.baseType, binary);
  const what = `The publisher sends ${sent}${binary ? ' in binary' : ''} and the subscriber has ${stored}`;
  if (rejects === 'all') return judge('stops-apply', `${what}, which cannot read it.`);
  if (rejects ?? stored !== from.facts.baseType)
    return someRows(`${what}, which cannot hold every value${alters ? ', and changes others without an error' : ''}.`);
  return alters
    ? silent(`${what}, so values are changed without an error.`)
    : judge('harmless', `${what}, which holds every value.`);
}

/** Defaults are those of the table that a row is sent to. From 17, a partition shares its parent's identity. */
function isFilled(column: Column, setting: Setting): boolean {
  const { current, version } = setting;
  const name = column.facts.column;
  const own = current.get<Column>(memberKey('column', setting.receives(column.relation)?.under ?? '', name)) ?? column;
  const hasIdentity = (each: Column | undefined): boolean =>
    each !== undefined &&
    (Boolean(partOf(current, each, 'identity')) ||
      inheritedFrom(current, each, name).some(
        ({ link, key }) => link.props.bound && hasIdentity(current.get<Column>(key)),
      ));
  return fillsItself(current, own) || (version >= 17 && hasIdentity(own));
}

function judgeColumn(from: Column | undefined, to: Column | undefined, setting: Setting): Judgement | undefined {
  const { current, binary } = setting;
  if (!from) {
    return to?.props.generated
      ? undefined
      : judge('stops-apply', 'The subscriber lacks this column, so the next change to the table fails.');
  }
  if (!to) {
    return partOf(current, from, 'not null') && !isFilled(from, setting)
      ? judge(
          'stops-apply',
          'Only the subscriber has this column, and it is NOT NULL with no default, so the next insert fails.',
        )
      : judge('harmless', 'Only the subscriber has this column; arriving rows get its default or NULL.');
  }
  if (from.props.generated && !to.props.generated) {
    return judge(
      'stops-apply',
      'The publisher sends this column, but the subscriber generates it, so the next change to the table fails.',
    );
  }
  if (to.props.generated && !from.props.generated) {
    return silent(
      'The publisher generates this column and does not send it, so the subscriber is left with NULL or its default.',
    );
  }
  if (from.props.expression !== to.props.expression)
    return silent('Each side computes this column by its own expression.');
  const isTextual = travelsAsText(from, current) && travelsAsText(to, setting.publisher);
  return judgeTypes(from, to, binary && !to.props.generated && !isTextual);
}

/** For an object that the subscriber has and the publisher has not, or not in this form. */
function judgeRestriction(from: SchemaObject, to: SchemaObject | undefined, setting: Setting): Judgement | undefined {
  switch (from.kind) {
    case 'not null': {
      const column = setting.current.get<Column>(from.parent);
      if (to || (column && !setting.wanted.has(column.key) && isFilled(column, setting))) return undefined;
      return setting.wanted.has(from.parent ?? '')
        ? someRows('The column is NOT NULL only on the subscriber, so a row with NULL fails, whatever the default.')
        : judge(
            'stops-apply',
            'The column is not published, and is NOT NULL with no default, so the next insert fails.',
          );
    }
    case 'constraint':
      return (from as Constraint).props.definition === (to as Constraint | undefined)?.props.definition
        ? undefined
        : someRows('The subscriber enforces a rule that the publisher does not, so a row that breaks it fails.');
    case 'index':
      return (from.props as IndexProps).unique
        ? someRows('The subscriber enforces uniqueness that the publisher does not, so a duplicate fails.')
        : undefined;
    case 'foreign key':
      return judge(
        'harmless',
        'Apply does not enforce foreign keys, though this one fails a replicated TRUNCATE of the table that it points at.',
      );
    case 'inheritance':
      return to && (to as Inheritance).props.bound
        ? someRows('The partition has other bounds on the subscriber, so a row outside them fails.')
        : undefined;
    case 'trigger':
      return firesDuringApply(from as Trigger)
        ? silent('This trigger fires during apply, so it can change or drop arriving rows.')
        : judge('harmless', 'Ordinary triggers do not fire during apply.');
    default:
      return undefined;
  }
}

function judgeType(from: SchemaObject, to: SchemaObject | undefined): Judgement | undefined {
  if (from.kind === 'enum' && to?.kind === 'enum') {
    const missing = (to.props as EnumProps).labels.filter((label) => !(from.props as EnumProps).labels.includes(label));
    return missing.length
      ? someRows(`The subscriber lacks ${listSome(missing.map(quoteLiteral))}, so a row with such a label fails.`)
      : undefined;
  }
  if (from.kind === 'domain constraint')
    return someRows(
      'The domain has a rule on the subscriber that it lacks on the publisher, so a value that breaks it fails.',
    );
  if (!to) return undefined;
  const aspects = changedAspects(from, to, false).filter(
    (aspect) => !['comment', 'comments', 'expression', 'collation'].includes(aspect),
  );
  if (!aspects.length) return undefined;
  if (from.kind === 'domain' && to.kind === 'domain') {
    const [own, sent] = [from.props, to.props] as [DomainProps, DomainProps];
    const { rejects, alters } = convert(sent.type, own.type);
    if (!rejects && (!own.notNull || sent.notNull))
      return alters
        ? silent(`The domain is ${own.type} on the subscriber, so values are changed without an error.`)
        : undefined;
  }
  return someRows('The type is defined differently, so a value may not be readable on the subscriber.');
}

/** The tables whose rows meet the object. */
function tablesMeeting(object: SchemaObject, current: Schema): string[] {
  const { kind, relation = '' } = object;
  // Rows also pass the triggers of partitions that only the subscriber has.
  if (kind === 'trigger') return lineageOf(current, relation);
  // A parent's rule binds its partitions and children, and they cannot lose it alone.
  if (hasIndex(object) && isPartitioned(current, relation)) return familyOf(current, relation);
  const name = inheritedAs(object);
  if (name === undefined) return [relation];
  return familyOf(current, relation).filter((table) => current.has(memberKey(kind, table, name)));
}

function judgeEffect(
  from: SchemaObject | undefined,
  to: SchemaObject | undefined,
  setting: Setting,
): Judgement | undefined {
  const object = to ?? from;
  if (!object || (from && to && sameDefinition(from, to))) return undefined;
  const type = object.kind === 'domain constraint' ? (object.parent ?? '') : object.key;
  if (type.startsWith('type ')) return from && setting.carriesValues(type) ? judgeType(from, to) : undefined;
  const arrival = tablesMeeting(object, setting.current)
    .map((table) => setting.receives(table))
    .find(Boolean);
  if (!arrival?.operations.length) return undefined;
  if (to?.kind === 'table' && from?.kind !== 'table') {
    if (arrival.under !== to.name)
      return (to as Table).props.partitionKey || !setting.wanted.on(to.name, 'inheritance').length
        ? undefined
        : someRows('The subscriber lacks this partition, so a row that belongs in it fails.');
    return judge('stops-apply', 'The subscriber lacks this table, so the next change to it fails.');
  }
  if (from?.kind === 'table' && (from as Table).props.unlogged && !(to as Table | undefined)?.props.unlogged) {
    return silent('The table is unlogged on the subscriber, so a crash there empties it without an error.');
  }
  if (object.kind === 'column') return judgeColumn(from as Column | undefined, to as Column | undefined, setting);
  // Where the publisher's clone fires in its own way, the subscriber's fires as its parent does.
  const own = from ?? (object.kind === 'trigger' ? triggersAbove(setting.current, object as Trigger)[0] : undefined);
  return own && judgeRestriction(own, to, setting);
}

export function judgeDifference(
  change: Difference['change'],
  from: SchemaObject | undefined,
  to: SchemaObject | undefined,
  setting: Setting,
): Judgement {
  const what =
    from && to
      ? `The two sides differ in ${changedAspects(from, to, setting.privileges).join(', ')}`
      : `Only the ${change === 'missing' ? 'publisher' : 'subscriber'} has it`;
  const effect = judgeEffect(from, to, setting);
  const name = setting.receives((to ?? from)?.relation)?.under ?? '';
  const failsOnOpening =
    to !== undefined &&
    (!from || (from.kind === 'column' && Boolean((from as Column).props.generated)) || to.kind === 'table');
  return effect
    ? hedged(effect, { ...setting, name }, failsOnOpening)
    : judge('harmless', `${what}; apply is not affected.`);
}
