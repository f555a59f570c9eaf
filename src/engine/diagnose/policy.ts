import { readFileSync, writeFileSync } from 'node:fs';
import * as v from 'valibot';
import { LensError, messageOf } from '../../core/error';
import { bytesIn, millisecondsIn, parseTime } from '../../core/units';
import type { Finding } from './finding';
import type { Thresholds } from './slotFlow';

// What a team counts as a problem. It is one file, so that the editor, the command line and CI agree.

export const POLICY_FILE = '.replica-lens.json';

export interface Acknowledgement {
  code: string;
  object: string;
  reason: string;
  /** Milliseconds since 1970. */
  until: number;
}

export interface Policy extends Thresholds {
  acknowledged?: readonly Acknowledgement[];
}

/** A time or a size. */
export function parseMaxLag(text: string): Thresholds {
  const [milliseconds, maxLagBytes] = [millisecondsIn(text), bytesIn(text)];
  if (milliseconds !== undefined) return { maxLagSeconds: milliseconds / 1000 };
  if (maxLagBytes !== undefined) return { maxLagBytes };
  throw new LensError(
    'input',
    `"${text.slice(0, 40)}" is not a lag; write a time or a size with its unit, such as 5min or 100MB.`,
  );
}

export function parseMaxRetained(text: string): Thresholds {
  const maxRetainedBytes = bytesIn(text);
  if (maxRetainedBytes !== undefined) return { maxRetainedBytes };
  throw new LensError('input', `"${text.slice(0, 40)}" is not a size; write one with its unit, such as 10GB.`);
}

const Text = v.pipe(v.string(), v.trim(), v.nonEmpty('it is empty'));
const File = v.strictObject({
  maxLag: v.optional(v.union([Text, v.array(Text)])),
  maxRetained: v.optional(Text),
  acknowledged: v.optional(
    v.array(v.strictObject({ code: v.pipe(Text, v.toLowerCase()), object: Text, reason: Text, until: Text })),
  ),
});
type File = v.InferOutput<typeof File>;

function parseFile(bytes: Uint8Array): File {
  const result = v.safeParse(File, JSON.parse(new TextDecoder().decode(bytes).trim() || '{}'));
  if (result.success) return result.output;
  const [issue] = result.issues;
  const isKey = issue.path?.at(-1)?.origin === 'key';
  const problem = isKey ? (issue.input === undefined ? 'it is missing' : 'there is no such field') : issue.message;
  throw new Error(`${v.getDotPath(issue) ?? 'its top level'}: ${problem}`);
}

function expiryOf(until: string): number {
  // A span would begin again at each reading, and so never end.
  if (millisecondsIn(until) !== undefined) throw new Error(`until is "${until}", where a date is needed`);
  return parseTime(until, 'ahead');
}

function toPolicy({ maxLag = [], maxRetained, acknowledged = [] }: File): Policy {
  const thresholds = [
    ...[maxLag].flat().map(parseMaxLag),
    maxRetained === undefined ? {} : parseMaxRetained(maxRetained),
  ];
  return Object.assign(
    { acknowledged: acknowledged.map((each) => ({ ...each, until: expiryOf(each.until) })) },
    ...thresholds,
  ) as Policy;
}

function reading<T>(path: string, mayBeAbsent: boolean, use: (file: File) => T): T {
  try {
    return use(parseFile(readFileSync(path)));
  } catch (error) {
    if (mayBeAbsent && (error as NodeJS.ErrnoException).code === 'ENOENT') return use({});
    throw new LensError('input', `${path} cannot be used (${messageOf(error).replace(/\.$/, '')}); correct that file.`);
  }
}

export function readPolicy(path: string, { mayBeAbsent = true } = {}): Policy {
  return reading(path, mayBeAbsent, toPolicy);
}

const isFor = (a: Pick<Finding, 'code' | 'object'>, b: Pick<Finding, 'code' | 'object'>): boolean =>
  a.code === b.code && a.object === b.object;

/** It takes the place of an earlier one for the same finding. */
export function writeAcknowledgement(path: string, given: Acknowledgement): void {
  const [code, object, reason] = [given.code.trim().toLowerCase(), given.object.trim(), given.reason.trim()];
  if (!code || !object || !reason)
    throw new LensError('input', 'An acknowledgement needs a code, an object and a reason.');
  if (given.until <= Date.now() || given.until >= Date.UTC(10_000, 0))
    throw new LensError('input', 'An acknowledgement must end in the future; give a later date, or a span such as 7d.');
  const file = reading(path, true, (each) => (toPolicy(each), each));
  const entry = { code, object, reason, until: new Date(given.until).toISOString() };
  const acknowledged = [...(file.acknowledged ?? []).filter((each) => !isFor(each, entry)), entry];
  try {
    writeFileSync(path, `${JSON.stringify({ ...file, acknowledged }, undefined, 2)}\n`);
  } catch (error) {
    throw new LensError('input', `${path} cannot be written (${messageOf(error)}); check its path.`);
  }
}

/** The findings stay as they are, but for the mark. */
export function markAcknowledged<T extends Finding>(findings: T[], { acknowledged = [] }: Policy = {}): T[] {
  const current = acknowledged.filter(({ until }) => until > Date.now());
  return current.length
    ? findings.map((finding) => {
        const entry = current.find((each) => isFor(each, finding));
        return entry
          ? { ...finding, acknowledged: { reason: entry.reason, until: new Date(entry.until).toISOString() } }
          : finding;
      })
    : findings;
}

export function describeAcknowledgement({ acknowledged }: Finding): string | undefined {
  return (
    acknowledged &&
    `Acknowledged until ${acknowledged.until.slice(0, 16).replace('T', ' ')} UTC: ${acknowledged.reason}`
  );
}
