// Renaming an enum's label changes every row that has it, and sends none of them. No catalog tells that from a label
// added on each side, so it is a reason to compare rows, and none to overwrite them.
import { isDeepStrictEqual } from 'node:util';
import { oidArray, parseName, quoteIdent } from '../../../core/names';
import type { Sessions } from '../../connection/sessions';
import { typeNames } from '../../schema/kinds/type';

interface Enum {
  oid: number;
  name: string;
  labels: string[];
  /** Those that were written since the slot's horizon. */
  recent: string[];
}

const enums = (isRecent: string): string => `SELECT enumtypid AS oid, enumtypid::regtype::text AS name,
    array_agg(enumlabel::text ORDER BY enumsortorder) AS labels,
    coalesce(array_agg(enumlabel::text) FILTER (WHERE ${isRecent}), '{}') AS recent
  FROM pg_enum GROUP BY enumtypid`;

/** Versions differ in which words they quote. */
const keyOf = ({ name }: Enum): string => typeNames(parseName(name).map(quoteIdent).join('.')).key;

/** Has each side a label that the other lacks, has elsewhere, or has only had since the slot's horizon? */
function mayBeRelabelled({ labels, recent }: Enum, own: readonly string[]): boolean {
  const shared = labels.filter((label) => own.includes(label) && !recent.includes(label));
  const unmoved = own.filter((label) => shared.includes(label)).filter((label, i) => shared[i] === label);
  return unmoved.length < Math.min(own.length, labels.length) && !isDeepStrictEqual(own, labels);
}

/** The publisher's OIDs of the enums in which a label may have been renamed. */
export async function relabelledEnums(
  { publisher, subscriber }: Sessions,
  horizon: string,
  shunned: readonly string[],
): Promise<number[]> {
  const [theirs, ours] = await Promise.all([
    publisher.read<Enum>(enums(`age(xmin) <= (${horizon})`)),
    subscriber.read<Enum>(enums('false')),
  ]);
  const labelsOf = new Map(ours.map((own) => [keyOf(own), own.labels]));
  return theirs
    .filter((each) => !shunned.includes(keyOf(each)) && mayBeRelabelled(each, labelsOf.get(keyOf(each)) ?? []))
    .map(({ oid }) => oid);
}

/** These types, and the arrays, domains, ranges and composite types that hold their values. */
export const typesHolding = (types: readonly number[]): string => `WITH RECURSIVE holder (oid) AS (
    SELECT unnest(${oidArray(types)})
    UNION SELECT coalesce(reltype, objid) FROM holder
      JOIN pg_depend ON refclassid = 'pg_type'::regclass AND refobjid = holder.oid
      LEFT JOIN pg_class ON classid = 'pg_class'::regclass AND pg_class.oid = objid
      WHERE classid IN ('pg_type'::regclass, 'pg_class'::regclass))
  TABLE holder`;
