import { unique } from '../../core/collections';
import type { Task } from '../../core/task';
import { count } from '../../core/units';
import { slotOf } from '../catalog/snapshot';
import type { Pair } from '../connection/endpoint';
import { withSessions } from '../connection/sessions';
import { type Finding, finding, gather, worstFirst } from '../diagnose/finding';
import { findingsOnce, serverFindings } from '../diagnose/findings';
import { sqlOf } from '../plan/plan';
import type { Ignored } from '../schema/diff';
import { inspect } from './inspect';
import { readStatus, type Status } from './status';
export interface CheckedFinding extends Finding {
  subscription?: string;
}

export interface CheckRequest {
  subscription?: string;
  ignored?: readonly Ignored[];
  /** False leaves out the slots that this subscriber does not use, for a caller that knows more subscribers. */
  slots?: boolean;
}

async function subscriptionFindings(
  { publisher, subscriber }: Partial<Pair>,
  { view, health }: Status['subscriptions'][number],
  ignored: readonly Ignored[] | undefined,
  task: Task,
): Promise<CheckedFinding[]> {
  const { name } = view.subscription;
  const source = view.publisher;
  const inspection =
    publisher &&
    subscriber &&
    source &&
    (await withSessions({ publisher, subscriber }, task, (sessions) =>
      inspect(sessions, { ...view, publisher: source }, health, ignored),
    ));
  return findingsOnce(view, health, inspection).map((each) => ({
    ...each,
    subscription: name,
  }));
}

/** Every finding, worst first. Either side alone is enough, and what the other would show is then said to be unchecked. */
export async function check(sides: Partial<Pair>, request: CheckRequest, task: Task = {}): Promise<CheckedFinding[]> {
  const { publisher, subscriber, subscriptions } = await readStatus(sides, request.subscription, task);
  const findings: CheckedFinding[] = [];
  for (const each of subscriptions) findings.push(...(await subscriptionFindings(sides, each, request.ignored, task)));
  const readers = (subscriber?.subscriptions ?? [])
    .filter((subscription) => slotOf(subscription, publisher))
    .flatMap((subscription) => (subscriber ? { subscription, subscriber, publisher } : []));
  if (publisher)
    findings.push(...serverFindings(request.slots === false ? { ...publisher, slots: [] } : publisher, readers));
  if (subscriber) {
    const none =
      !subscriptions.length &&
      finding(
        'no-subscription',
        'error',
        'No subscription',
        'This database subscribes to nothing, so no change arrives; check the address, or set up a replica.',
      );
    // What it publishes in turn is another pair's business.
    findings.push(
      ...serverFindings({ ...subscriber, slots: [], publications: [] }, []),
      ...gather(`database ${subscriber.server.database}`, [none]),
    );
  }
  return worstFirst(findings);
}

export function summariseFindings(findings: readonly Finding[]): string {
  const totals = (['error', 'warning', 'note'] as const).map((wanted) =>
    count(findings.filter(({ severity }) => severity === wanted).length, wanted),
  );
  return totals.join(', ');
}

export function listFindings(findings: readonly CheckedFinding[]): string[] {
  return findings.flatMap(({ severity, code, title, object, message, detail, fix, subscription }) => [
    `${severity}: ${title} (${code})`,
    `    ${unique([object, subscription && `subscription ${subscription}`])
      .filter(Boolean)
      .join(', in ')}`,
    ...[message, detail].flatMap((text) => (text ? `    ${text}` : [])),
    ...(fix?.steps.flatMap((step) => sqlOf(step).map((sql) => `    On the ${step.side}: ${sql};`)) ?? []),
  ]);
}

export function reportFindings(findings: readonly CheckedFinding[]): string[] {
  return [...listFindings(findings), `${summariseFindings(findings)}. Rows were not compared; verify does that.`];
}
