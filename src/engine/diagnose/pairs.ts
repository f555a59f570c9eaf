import { listSome } from '../../core/names';
import type { Cycle } from '../topology/cycles';
import { takesOnlyLocal } from '../topology/flow';
import { type Database, isReachable, type Link } from '../topology/graph';
import { slotProblem } from '../topology/link';
import { describeContradiction } from '../topology/pairing';
import { finding, type Finding, type Found, isProblem } from './finding';
import { slotFinding } from './publisher';

const names = (databases: readonly Database[]): string => listSome(databases.map(({ name }) => name));
const UNCHECKED = 'lag, the slot, the schemas and newly published tables are not checked';

export function aheadFinding(): Found {
  return finding(
    'subscriber-ahead',
    'error',
    'Ahead of its new publisher',
    'The publisher was promoted at an earlier point than the subscriber had reached. The subscriber holds rows that the promotion lost, and silently skips every commit until the new WAL passes its position; repoint it, which repairs the rows. This stays until they are verified.',
    { remedy: 'repoint' },
  );
}

/** How sure it is which publisher feeds the subscription. */
export function pairFindings({ publisher, standing, contradiction, candidates, view }: Link): Found[] {
  const { subscription } = view;
  if (!publisher) {
    const [open, unseen] = [candidates.filter(isReachable), candidates.filter((each) => !isReachable(each))];
    const message = [
      `Without its publisher, ${UNCHECKED}.`,
      open.length > 0 && `Nothing shows whether slot "${subscription.slotName}" on ${names(open)} is its own.`,
      unseen.length > 0 && `It may be ${names(unseen)}, which could not be looked at.`,
    ];
    const title = open.length ? 'Publisher not known' : 'Publisher not in view';
    return [finding('publisher-unknown', 'note', title, message.filter(Boolean).join(' '))];
  }
  if (contradiction) {
    const message = describeContradiction(subscription.name, publisher.name, contradiction);
    const title = contradiction.kind === 'taken' ? 'Another reader has its slot' : 'Not fed by this publisher';
    const problem = publisher.snapshot && slotProblem({ ...view, publisher: publisher.snapshot });
    const isAhead = contradiction.kind === 'ahead' && (publisher.snapshot?.server.timeline ?? 0) > 1;
    return [
      isAhead && aheadFinding(),
      finding('wrong-publisher', 'error', title, message),
      slotFinding(subscription, problem),
    ];
  }
  if (!isReachable(publisher))
    return [
      finding(
        'publisher-unreachable',
        'note',
        'Publisher not reachable',
        `While ${publisher.name} cannot be read, ${UNCHECKED}.`,
      ),
    ];
  const message = `The names on ${publisher.name} fit, but no change was seen to travel from there. That is usual while nothing is written; a plan seeks proof before it runs.`;
  return [standing === 'unproven' && finding('pair-unproven', 'note', 'Publisher not proven', message)];
}

export function standbyFinding(original: Link | undefined): Found {
  const fact = 'A standby runs no workers, and gets the rows from its primary';
  return original
    ? finding('subscriber-standby', 'note', 'On a standby', `${fact}, ${original.subscriber.name}.`)
    : finding('subscriber-standby', 'warning', 'On a standby, not checked', `${fact}; look at the subscription there.`);
}

export function cycleFinding(cycle: Cycle | undefined): Found {
  if (!cycle) return undefined;
  const { links, tables, endless, filtered } = cycle;
  const way = listSome(links.map(({ view }) => view.subscription.name));
  const open = listSome(links.filter((link) => !takesOnlyLocal(link)).map(({ view }) => view.subscription.name));
  const advice = links.every(
    ({ view }) => Math.min(view.subscriber.server.version, view.publisher?.server.version ?? 0) >= 16,
  )
    ? `set origin = none on ${open}`
    : 'origin = none would end that, but needs version 16 on every server, so publish each table in one direction only';
  const what = endless ? `goes round through ${way} for ever` : `can come back through ${way} to where it was made`;
  return finding(
    'changes-go-round',
    filtered ? 'note' : endless ? 'error' : 'warning',
    filtered ? 'Changes may go round' : endless ? 'Changes go round for ever' : 'Changes come back',
    `With origin = any, a change to ${listSome(tables)}${filtered ? ' that passes every row filter' : ''} ${what}, or collides with itself; ${advice}.`,
  );
}

/** `own` are the findings of a link whose changes this one passes on. */
export function upstreamFinding({ subscriber, view }: Link, own: readonly Finding[]): Found {
  const [worst] = own.filter(isProblem);
  const { name } = view.subscription;
  if (!worst && isReachable(subscriber)) return undefined;
  return finding(
    'upstream-trouble',
    worst?.severity ?? 'warning',
    `Upstream, ${name}: ${worst?.title ?? 'not known just now'}`,
    `These rows first pass through subscription "${name}" on ${subscriber.name}, so they may be missing or out of date here too; see to that one.`,
    { object: `upstream subscription ${name}`, brief: [name, 'trouble upstream'] },
  );
}
