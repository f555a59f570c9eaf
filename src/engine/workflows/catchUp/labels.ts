// Renaming an enum's label changes every row that has it, and sends none of them.
import { parseName, quoteIdent } from '../../../core/names';
import type { Sessions } from '../../connection/sessions';
import { typeNames } from '../../schema/kinds/type';

interface Enum {
  oid: number;
  name: string;
  labels: string[];
}

interface PublishedEnum extends Enum {
  /** The labels that were written since the slot's horizon. */
  recent: string[];
  renamed: string[];
}

export interface Relabelled {
  oid: number;
  key: string;
  /** Otherwise each side may just have added a label of its own. */
  isProven: boolean;
}

const labelsWith = (condition: string): string =>
  `coalesce(array_agg(enumlabel::text ORDER BY enumsortorder) FILTER (WHERE ${condition}), '{}')`;

const ENUM = `enumtypid AS oid, enumtypid::regtype::text AS name, ${labelsWith('true')} AS labels`;

/** A label keeps its OID through a rename. One that was only added has a higher OID than all that was written before it. */
const published = (horizon: string): string => `
  WITH written AS (SELECT *, max(oid) OVER (ORDER BY age DESC GROUPS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS highest
    FROM (SELECT oid, age(xmin), enumtypid, enumlabel, enumsortorder FROM pg_enum
      UNION ALL SELECT oid, age(xmin), NULL, NULL, NULL FROM pg_type) catalogs)
  SELECT ${ENUM}, ${labelsWith(`age <= (${horizon})`)} AS recent, ${labelsWith('oid < highest')} AS renamed
  FROM written WHERE enumtypid IS NOT NULL GROUP BY enumtypid`;

/** Versions differ in which words they quote. */
const keyOf = (name: string): string => typeNames(parseName(name).map(quoteIdent).join('.')).key;

/** The enums in which each side has a label that the other lacks, has elsewhere, or has only had since the slot's horizon. */
export async function relabelledEnums({ publisher, subscriber }: Sessions, horizon: string): Promise<Relabelled[]> {
  const [theirs, ours] = await Promise.all([
    publisher.read<PublishedEnum>(published(horizon)),
    subscriber.read<Enum>(`SELECT ${ENUM} FROM pg_enum GROUP BY enumtypid`),
  ]);
  const labelsOf = new Map(ours.map(({ name, labels }) => [keyOf(name), labels]));
  return theirs.flatMap(({ oid, name, labels, recent, renamed }) => {
    const key = keyOf(name);
    const own = labelsOf.get(key) ?? [];
    const shared = labels.filter((label) => own.includes(label) && !recent.includes(label));
    const unmoved = own.filter((label) => shared.includes(label)).filter((label, i) => shared[i] === label);
    if (unmoved.length === own.length || unmoved.length === labels.length) return [];
    return { oid, key, isProven: renamed.some((label) => !unmoved.includes(label)) };
  });
}

/** These types, and the arrays, domains, ranges and composite types that hold their values. */
export const typesHolding = (types: readonly Relabelled[]): string => `WITH RECURSIVE holder (oid) AS (
    SELECT unnest('{${types.map(({ oid }) => oid).join(',')}}'::oid[])
    UNION SELECT coalesce(reltype, objid) FROM holder
      JOIN pg_depend ON refclassid = 'pg_type'::regclass AND refobjid = holder.oid
      LEFT JOIN pg_class ON classid = 'pg_class'::regclass AND pg_class.oid = objid
      WHERE classid IN ('pg_type'::regclass, 'pg_class'::regclass))
  TABLE holder`;
