// Renaming an enum's label changes every row that has it, and sends none of them.
import { textArray } from '../../../core/names';
import type { Sessions } from '../../connection/sessions';

interface Enum {
  name: string;
  labels: string[];
}

const enums = (isSettled: string): string => `SELECT enumtypid::regtype::text AS name,
    coalesce(array_agg(enumlabel::text ORDER BY enumsortorder) FILTER (WHERE ${isSettled}), '{}') AS labels
  FROM pg_enum GROUP BY enumtypid`;

/** The enums with a label on the subscriber that the publisher lacks, has elsewhere, or has only had since the slot's horizon. */
export async function relabelledEnums({ publisher, subscriber }: Sessions, horizon: string): Promise<string[]> {
  const [theirs, ours] = await Promise.all([
    publisher.read<Enum>(enums(`(age(xmin) <= (${horizon})) IS NOT true`)),
    subscriber.read<Enum>(enums('true')),
  ]);
  const settled = new Map(theirs.map(({ name, labels }) => [name, labels]));
  return ours.flatMap(({ name, labels }) => {
    const kept = settled.get(name)?.filter((label) => labels.includes(label));
    return kept && labels.some((label, i) => kept[i] !== label) ? name : [];
  });
}

/** These types, and the arrays, domains, ranges and composite types that hold their values. */
export const typesHolding = (types: readonly string[]): string => `WITH RECURSIVE holder (oid) AS (
    SELECT unnest(${textArray(types)}::regtype[])::oid
    UNION SELECT coalesce(reltype, objid) FROM holder
      JOIN pg_depend ON refclassid = 'pg_type'::regclass AND refobjid = holder.oid
      LEFT JOIN pg_class ON classid = 'pg_class'::regclass AND pg_class.oid = objid
      WHERE classid IN ('pg_type'::regclass, 'pg_class'::regclass))
  TABLE holder`;
